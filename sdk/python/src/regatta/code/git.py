"""Asks git about a folder. Outside a repository, or without git, there is nothing to know."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from ..login import config_folder


@dataclass(frozen=True)
class GitState:
    commit: str | None
    branch: str | None
    dirty: bool
    remote: str | None


def state(folder: Path) -> GitState | None:
    changes = _ask(folder, "status", "--porcelain", ".")
    if changes is None:
        return None
    remote = _ask(folder, "remote", "get-url", "origin")
    return GitState(
        commit=_ask(folder, "rev-parse", "--verify", "HEAD"),
        branch=_ask(folder, "symbolic-ref", "--short", "HEAD"),
        dirty=bool(changes),
        remote=remote and _without_credentials(remote),
    )


def tracked(folder: Path) -> set[Path]:
    listed = _ask(folder, "ls-files", "-z", "--recurse-submodules") or ""
    return {folder / path for path in listed.split("\0") if path}


def global_ignore_file(folder: Path) -> Path:
    configured = _ask(folder, "config", "--path", "core.excludesFile")
    return folder / configured if configured else config_folder() / "git" / "ignore"


def repository_ignore_file(repository: Path) -> Path:
    """In a worktree or a submodule, the file is not below the repository's own folder."""
    return repository / (_ask(repository, "rev-parse", "--git-path", "info/exclude") or ".git/info/exclude")


def _ask(folder: Path, *arguments: str) -> str | None:
    try:
        git = subprocess.run(["git", "--no-optional-locks", *arguments], cwd=folder, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return os.fsdecode(git.stdout).rstrip("\n")


def _without_credentials(remote: str) -> str:
    url = urlsplit(remote)
    # A remote of the form `git@host:path` is no URL, and holds no secret.
    return url._replace(netloc=url.netloc.rpartition("@")[2], query="").geturl() if url.netloc else remote
