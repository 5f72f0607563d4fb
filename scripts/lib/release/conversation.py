"""Records what real executors and the server say to each other, from the moment of the dump on."""

import json
import subprocess
from collections.abc import Callable
from typing import Any

from rig import API, NAMESPACE, Exchange, Rig, kubectl, wait_until

EXECUTOR = f"{API}/executor"


def latest(rig: Rig, route: str, matches: Callable[[Exchange], object]) -> Exchange:
    """Waits for a matching message on one of the executor's routes."""

    def found() -> list[Exchange]:
        return [each for each in rig.transcript or [] if each["path"] == f"{EXECUTOR}/{route}" and matches(each)]

    wait_until(f"an executor has sent the expected {route}", found)
    return found()[-1]


def latest_report(rig: Rig, name: str, progress: str) -> Exchange:
    def matches(exchange: Exchange) -> bool:
        reports = exchange["body"][1]
        return any(report["run"]["job"] == rig.jobs[name] and progress in report["progress"] for report in reports)

    return latest(rig, "report", matches)


def repeat(rig: Rig, exchange: Exchange) -> None:
    """Delivers a message again, as happens when its answer was lost."""
    rig.record("executor", "POST", exchange["path"], exchange["body"])


def start(rig: Rig, name: str) -> None:
    # Executors wait meanwhile. A replay waits at the second exchange, until the scheduler has admitted the job.
    with rig.turn:
        rig.record("ada", "POST", API + rig.job_route(name, "/resume"))
        rig.wait_for_state(name, "starting")
        rig.record("ada", "GET", API + rig.job_route(name, "/runs"))


def see_end(rig: Rig, name: str, state: str) -> None:
    rig.wait_for_state(name, state)
    for rest in ["", "/runs", "/tasks", "/logs"]:
        rig.record("ada", "GET", API + rig.job_route(name, rest))


def hand_over_a_running_job(rig: Rig, first: subprocess.Popen[bytes]) -> None:
    latest(rig, "claim", lambda exchange: exchange["answer"])
    old_lease = latest(rig, "lease", lambda exchange: exchange["body"][1]["held"])
    rig.start_executor("second-executor")
    latest(rig, "claim", lambda exchange: exchange["answer"] is None)
    first.terminate()
    first.wait()
    latest(rig, "lease", lambda exchange: exchange["answer"].get("leases"))
    old_fence = old_lease["body"][0]
    latest(rig, "lease", lambda exchange: exchange["body"][0] != old_fence and exchange["body"][1]["inventory"])
    repeat(rig, old_lease)

    pod = rig.call("ada", "GET", rig.job_route("running", "/tasks"))["items"][0]["pod"]
    kubectl("exec", "-n", NAMESPACE, pod, "--", "touch", "/dev/shm/go")
    see_end(rig, "running", "succeeded")
    repeat(rig, latest_report(rig, "running", "ended"))
    repeat(rig, latest(rig, "logs", lambda exchange: exchange["answer"] == "accepted"))


def cancel_a_running_job(rig: Rig) -> None:
    start(rig, "stopped")
    rig.wait_for_log("stopped", b"started")
    running = latest_report(rig, "stopped", "running")
    with rig.turn:
        rig.record("ada", "POST", API + rig.job_route("stopped", "/cancel"))
        repeat(rig, running)
    see_end(rig, "stopped", "cancelled")


def cancel_a_job_without_objects(rig: Rig) -> None:
    start(rig, "delayed")
    latest_report(rig, "delayed", "delayed")
    rig.record("ada", "POST", API + rig.job_route("delayed", "/cancel"))
    see_end(rig, "delayed", "cancelled")


def gist(exchange: Exchange) -> Any:
    """What is new in a claim or a lease. Executors send both all the time."""
    if exchange["path"] == f"{EXECUTOR}/claim":
        claim = exchange["body"]
        return [claim["executor"], claim["cluster"], exchange["status"], exchange["answer"] is None]
    fence, request = exchange["body"]
    return [fence, bool(request["inventory"]), bool(request["found"]), exchange["answer"]]


def without_idle_talk(transcript: list[Exchange]) -> list[Exchange]:
    kept = []
    seen = set()
    for exchange in transcript:
        if exchange["path"] in (f"{EXECUTOR}/claim", f"{EXECUTOR}/lease"):
            key = json.dumps(gist(exchange))
            if key in seen:
                continue
            seen.add(key)
        kept.append(exchange)
    return kept


def record(rig: Rig, first_executor: subprocess.Popen[bytes]) -> list[Exchange]:
    rig.transcript = []
    rig.executors_are_cut_off = False
    hand_over_a_running_job(rig, first_executor)

    checks = [{"failure": "Xid 79", "action": "retry"}]
    settings = {"podIssues": {"checks": checks}, "ingress": {"domain": "example.com"}, "leaseExpiry": "1h"}
    rig.record("root", "PATCH", f"{API}/clusters/east", settings)
    start(rig, "well-equipped")
    see_end(rig, "well-equipped", "failed")
    cancel_a_running_job(rig)
    cancel_a_job_without_objects(rig)

    claim = latest(rig, "claim", lambda exchange: exchange["answer"])
    with rig.turn:
        rig.executors_are_cut_off = True
        rig.record("root", "POST", f"{API}/clusters/east/token")
        repeat(rig, claim)
        return without_idle_talk(rig.transcript)
