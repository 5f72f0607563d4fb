"""Reads files in the format of `.gitignore`.

A rule is matched against one entry and not against the folders above it, which the caller has judged on its way down.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from wcmatch import glob


class Verdict(Enum):
    IGNORE = auto()
    KEEP = auto()


@dataclass(frozen=True)
class Rule:
    verdict: Verdict
    pattern: str
    is_for_folders_only: bool
    matches: Callable[[str], bool]

    @classmethod
    def parse(cls, line: str) -> "Rule":
        written = line.removeprefix("!")
        pattern = written.removesuffix("/")
        # A slash ties a pattern to the file's own folder. Without one, it matches at any depth.
        anchored = pattern.removeprefix("/") if "/" in pattern else f"**/{pattern}"
        matcher = glob.compile(anchored, flags=glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX)
        return cls(Verdict.KEEP if line != written else Verdict.IGNORE, pattern, written != pattern, matcher.match)


@dataclass(frozen=True)
class IgnoreFile:
    folder: Path
    """The patterns are relative to this folder."""
    rules: list[Rule]

    @classmethod
    def read(cls, path: Path, folder: Path) -> "IgnoreFile":
        text = os.fsdecode(path.read_bytes()).removeprefix("\ufeff") if path.is_file() else ""
        lines = (line if line.endswith("\\ ") else line.rstrip() for line in text.splitlines())
        return cls(folder, [Rule.parse(line) for line in lines if line.strip("!/") and not line.startswith("#")])


def judge(files: Sequence[IgnoreFile], path: Path, *, is_folder: bool) -> Verdict | None:
    """The last rule that matches decides, so a later file overrides an earlier one."""
    for file in reversed(files):
        relative = path.relative_to(file.folder).as_posix() if file.rules else ""
        for rule in reversed(file.rules):
            if (is_folder or not rule.is_for_folders_only) and rule.matches(relative):
                return rule.verdict
    return None
