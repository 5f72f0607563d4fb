"""Sorts a folder's paths into the files and links that are sent, and what is left out with a notice."""

import itertools
import os
import stat
from dataclasses import dataclass, field
from pathlib import Path

from ..connection import log
from ..errors import CodeError
from . import git
from .walk import IGNORE_FILE, code_paths

# A private key in PEM or OpenSSH's form says so within this many bytes.
KEY_HEADER_BYTES = 64
# No key file is larger, so larger files need not be opened.
LARGEST_KEY_BYTES = 16 << 10


@dataclass(frozen=True)
class SelectedFile:
    path: str
    """Where the job finds the file."""
    source: Path
    size: int
    executable: bool = False


@dataclass(frozen=True)
class Link:
    path: str
    target: str


@dataclass(frozen=True)
class Selection:
    files: list[SelectedFile] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)


def select(root: Path) -> Selection:
    selection = Selection()
    tracked = git.tracked(root)
    for source in code_paths(root, tracked):
        path = source.relative_to(root).as_posix()
        try:
            path.encode()
        except UnicodeEncodeError:
            raise CodeError(f"the name {path!a} is not UTF-8; rename it, or name it in {IGNORE_FILE}") from None
        status = source.lstat()
        if stat.S_ISLNK(status.st_mode):
            if link := _link_inside(root, path):
                selection.links.append(link)
            else:
                log.warning("left out %s, a link that leads outside the folder", path)
        elif not stat.S_ISREG(status.st_mode):
            log.warning("left out %s, which is not a regular file", path)
        elif source not in tracked and _holds_secrets(source, status.st_size):
            log.warning("left out %s, which may hold secrets; see `regatta secret`", path)
        else:
            selection.files.append(SelectedFile(path, source, status.st_size, bool(status.st_mode & stat.S_IXUSR)))
    return selection


def _holds_secrets(path: Path, size: int) -> bool:
    is_sample = path.name.endswith((".example", ".sample", ".template"))
    if path.name == ".env" or (path.name.startswith(".env.") and not is_sample):
        return True
    if size > LARGEST_KEY_BYTES:
        return False
    with path.open("rb") as file:
        header = file.read(KEY_HEADER_BYTES)
    return header.startswith(b"-----BEGIN") and b"PRIVATE KEY" in header


def _link_inside(root: Path, path: str) -> Link | None:
    """Returns a link in a form that works in a copy of the folder, unless it leads outside."""
    as_written = Link(path, os.readlink(root / path))  # noqa: PTH115 (a Path would change how the target is spelt)
    if not (root / path).exists():
        # It leads to something that does not exist yet, such as a folder that the job will make.
        return as_written if _stays_inside(as_written) else None
    destination = (root / path).resolve()
    if not destination.is_relative_to(root):
        return None
    if _stays_inside(as_written):
        return as_written
    return Link(path, "./" + "../" * path.count("/") + "/".join(destination.relative_to(root).parts))


def _stays_inside(link: Link) -> bool:
    """A `..` counts only at the beginning, since after a name it could lead up from wherever another link points."""
    steps = [step for step in link.target.split("/") if step not in ("", ".")]
    ups = len(list(itertools.takewhile(lambda step: step == "..", steps)))
    return not link.target.startswith("/") and ups <= link.path.count("/") and ".." not in steps[ups:]
