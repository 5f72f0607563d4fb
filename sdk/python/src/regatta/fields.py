"""Makes a job's fields from keywords and defaults. The server checks them, so new fields need no change here."""

import json
import math
import os
import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from .jobs import Job

RESOURCES = ("cpu", "memory", "gpu")
# These manifests are no jobs, but go with the jobs beside them.
ATTACHED_KINDS = ("ConfigMap", "Service")


def from_keywords(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Turns `job_set` into `jobSet`, and puts `gpu` among the `resources`. None counts as not given."""
    given = {name: value for name, value in keywords.items() if value is not None}
    resources = {name: given.pop(name) for name in RESOURCES if name in given}
    fields = {re.sub("_([a-z])", lambda match: match[1].upper(), name): value for name, value in given.items()}
    return _merged(fields, {"resources": resources}) if resources else fields


def completed(job: Mapping[str, Any], defaults: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Lays a job over the project's defaults, and the changes over both."""
    if "kind" in job:
        # Beside a bare manifest, the changes would be taken for fields of Kubernetes.
        return {"manifest": job, **changes} if changes and job["kind"] not in ATTACHED_KINDS else dict(job)
    # A manifest describes its own pods, and would refuse an image or a command.
    is_manifest = "manifest" in job or "manifest" in changes
    return overlaid(job if is_manifest else overlaid(defaults, job), changes)


def overlaid(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Lays a job's fields over others, map by map."""
    kept = dict(base)
    # A flavour and resources would contradict each other.
    if over.get("flavour"):
        kept.pop("resources", None)
    if over.get("resources"):
        kept.pop("flavour", None)
    return _merged(kept, over)


def to_json(value: object) -> bytes:
    return json.dumps(value, default=_plain, allow_nan=False).encode()


def _merged(base: Mapping[str, Any], patch: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in patch.items():
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, Mapping) and isinstance(merged.get(name), Mapping):
            merged[name] = _merged(merged[name], value)
        else:
            merged[name] = value
    return merged


def _plain(value: object) -> object:
    if isinstance(value, Job):
        return value.id
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, timedelta):
        return math.ceil(value.total_seconds())
    if isinstance(value, datetime):
        return value.astimezone().isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, range):
        return list(value)
    # The arrays and numbers of NumPy and PyTorch have this method.
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a job's field cannot hold a value of the type {type(value).__name__}")
