"""Finds the paths of a folder's code: what git would commit, with `.regattaignore` on top."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from . import git
from .ignore_files import IgnoreFile, Verdict, judge

IGNORE_FILE = ".regattaignore"


@dataclass(frozen=True)
class _Rules:
    """The ignore files that hold in one folder, with the nearest last."""

    ours: list[IgnoreFile] = field(default_factory=list)
    of_git: list[IgnoreFile] = field(default_factory=list)

    def entering(self, folder: Path) -> "_Rules":
        of_git = self.of_git
        # A repository inside another has rules of its own.
        if (folder / ".git").exists():
            files = (git.global_ignore_file(folder), git.repository_ignore_file(folder))
            of_git = [IgnoreFile.read(file, folder) for file in files]
        return _Rules(
            ours=[*self.ours, IgnoreFile.read(folder / IGNORE_FILE, folder)],
            of_git=[*of_git, IgnoreFile.read(folder / ".gitignore", folder)],
        )


def code_paths(root: Path, tracked: set[Path]) -> list[Path]:
    """Lists all but folders."""
    leading_to_tracked = tracked | {folder for path in tracked for folder in path.parents}

    def walk(folder: Path, outer: _Rules, *, is_ignored_by_git: bool) -> Iterator[Path]:
        rules = outer.entering(folder)
        for path in _entries(folder):
            is_folder = _is_folder(path)
            ours = judge(rules.ours, path, is_folder=is_folder)
            verdict = ours or judge(rules.of_git, path, is_folder=is_folder)
            is_ignored = is_ignored_by_git or verdict is Verdict.IGNORE
            # Git's rules do not apply to what it tracks already, but ours do.
            if ours is Verdict.IGNORE or (is_ignored and path not in leading_to_tracked):
                continue
            yield from walk(path, rules, is_ignored_by_git=is_ignored) if is_folder else [path]

    rules = _Rules()
    if any((folder / ".git").exists() for folder in (root, *root.parents)):
        for folder in reversed(root.parents):
            rules = rules.entering(folder)
    return sorted({*walk(root, rules, is_ignored_by_git=False), *_brought_back(root)}, key=Path.as_posix)


def _brought_back(root: Path) -> Iterator[Path]:
    """Lists what a `!` line names by its path. Unlike git's, such a line reaches into an ignored folder."""
    file = IgnoreFile.read(root / IGNORE_FILE, root)

    def is_named(path: Path) -> bool:
        upwards = itertools.takewhile(lambda entry: entry != root, (path, *path.parents))
        verdicts = (judge([file], entry, is_folder=entry != path) for entry in upwards)
        return next(filter(None, verdicts), None) is Verdict.KEEP

    for rule in file.rules:
        steps = filter(None, rule.pattern.split("/"))
        literal = list(itertools.takewhile(lambda step: not set(step) & set("*?["), steps))
        start = root.joinpath(*literal)
        if rule.verdict is Verdict.KEEP and literal and ".." not in literal and start.exists():
            yield from filter(is_named, _all_below(start))


def _all_below(path: Path) -> Iterator[Path]:
    if not _is_folder(path):
        yield path
        return
    for entry in _entries(path):
        yield from _all_below(entry)


def _entries(folder: Path) -> Iterator[Path]:
    """Leaves out what is never code."""
    for path in folder.iterdir():
        is_environment = _is_folder(path) and any(os.path.lexists(path / mark) for mark in ("pyvenv.cfg", "conda-meta"))
        if path.name not in (".git", "__pycache__") and not is_environment:
            yield path


def _is_folder(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()
