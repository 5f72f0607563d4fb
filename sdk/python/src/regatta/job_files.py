"""Reads job files and `.regatta.yaml`, so that their values mean what they mean to the server."""

import json
import os
import re
from pathlib import Path
from typing import Any

import yaml

from .connection import log
from .errors import Error

DEFAULTS_FILE = ".regatta.yaml"


class _Loader(yaml.SafeLoader):
    """Leaves a value as text unless JSON would write it the same way, so `3.10` and `no` stay as they are."""


def _number_or_text(_loader: yaml.SafeLoader, node: yaml.Node) -> Any:
    text = node.value
    try:
        number = json.loads(text)
    except ValueError:
        return text
    return number if json.dumps(number) == text else text


for _type in ("bool", "int", "float", "timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_type}", _number_or_text)


def read_jobs(path: Path) -> list[dict[str, Any]]:
    """Lists the jobs of a file, with the folders of their `code` resolved against the file's own."""
    try:
        with path.open("rb") as file:
            documents = list(yaml.load_all(file, _Loader))
    except yaml.YAMLError as error:
        raise Error(f"{path} is not valid YAML: {error}") from error
    jobs = []
    for document in documents:
        listed = document["jobs"] if isinstance(document, dict) and list(document) == ["jobs"] else document
        jobs += listed if isinstance(listed, list) else [listed]
    jobs = [job for job in jobs if job is not None]
    for job in jobs:
        if not isinstance(job, dict):
            raise Error(f"{path}: a job must be a map of fields, such as `image: python:3.12`")
        if folder := code_folder(job):
            job["code"] = path.absolute().parent / folder
    return jobs


def project_defaults() -> dict[str, Any]:
    """Reads the file of the current folder, or of the nearest one above it within its repository."""
    folders = [Path.cwd(), *Path.cwd().parents]
    depth = next((depth for depth, folder in enumerate(folders) if (folder / ".git").exists()), 0)
    for folder in folders[: depth + 1]:
        path = folder / DEFAULTS_FILE
        if path.is_file():
            log.info("using the defaults in %s", path)
            return next(iter(read_jobs(path)), {})
    return {}


def code_folder(job: dict[str, Any]) -> Path | None:
    """Returns the folder that a job's `code` names, unless it is a snapshot's id already."""
    code = job.get("code")
    if isinstance(code, str):
        return None if re.fullmatch("[0-9a-f]{64}", code) else Path(code)
    return Path(code) if isinstance(code, os.PathLike) else None
