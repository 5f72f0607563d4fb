"""Fills a database as a small lab would, and asks the server about all of it.

The tests know the users, queues and jobs by the names that they get here.
"""

import json
import time
from datetime import UTC, datetime
from typing import Any

from rig import API, CENTURY, NAMESPACE, ROOT_PASSWORD, Exchange, Rig, wait_until

IMAGE = "local/busybox:1"
PASSWORD = "a password for tests"
SMALL = {"cpu": "10m", "memory": "64Mi"}
PADDLEFLOW = "/api/paddleflow/v1"
REPEATED_JOB = {"name": "repeated", "queue": "bench", "image": IMAGE, "command": ["true"], "env": {"LR": "3e-4"}}
REPEATED_KEY = {"idempotency-key": "submitted before the upgrade"}
TRAINING = """\
for step in 1 2 3; do echo "step=$step loss=0.$((9 - step))"; done
mkdir out
echo weights > out/model.txt
echo 3 > "$REGATTA_CHECKPOINT_DIR/step"
"""


def submit(rig: Rig, owner: str, name: str, queue: str, command: str, **fields: Any) -> None:
    spec = {"name": name, "queue": queue, "image": IMAGE, "command": command, **fields}
    rig.jobs[name] = rig.call(owner, "POST", "/jobs", spec)["id"]


def add_queue(rig: Rig, name: str, **fields: Any) -> None:
    rig.call("root", "POST", "/queues", {"name": name, "clusters": ["east"], "defaults": SMALL, **fields})
    rig.call("root", "POST", "/grants", {"queue": name, "group": "lab", "role": "submit"})


def add_bot(rig: Rig, name: str, groups: list[str]) -> None:
    rig.call("root", "POST", "/users", {"name": name, "kind": "bot", "groups": groups})
    rig.tokens[name] = rig.call("root", "POST", "/tokens", {"name": "for tests", "user": name})["token"]


def log_in(rig: Rig, name: str, password: str) -> None:
    rig.tokens[name] = rig.call(None, "POST", "/login", {"username": name, "password": password})["token"]


def set_up(rig: Rig) -> None:
    log_in(rig, "root", ROOT_PASSWORD)
    rig.call("root", "POST", "/users", {"name": "ada", "password": PASSWORD, "groups": ["lab"]})
    log_in(rig, "ada", PASSWORD)
    rig.tokens["ada-api"] = rig.call("ada", "POST", "/tokens", {"name": "laptop", "expiresIn": CENTURY})["token"]
    rig.call("ada-api", "GET", "/me")
    revoked = rig.call("ada", "POST", "/tokens", {"name": "lost"})
    rig.tokens["revoked"] = revoked["token"]
    rig.call("ada", "DELETE", f"/tokens/{revoked['id']}")
    add_bot(rig, "viewer", [])

    cluster = {"name": "east", "namespace": NAMESPACE, "podDefaults": {"env": {"SITE": "east"}}}
    rig.tokens["executor"] = rig.call("root", "POST", "/clusters", cluster)["token"]
    tolerations = [{"key": "spot", "operator": "Exists"}]
    pool = {"name": "spot", "nodeSelector": {"kubernetes.io/os": "linux"}, "tolerations": tolerations}
    rig.call("root", "POST", "/pools", pool)
    rig.call("root", "POST", "/flavours", {"name": "tiny", "resources": {"cpu": "20m", "memory": "64Mi"}})
    rig.call("root", "POST", "/volumes", {"name": "datasets", "claim": "datasets", "readOnly": True})

    add_queue(rig, "vision", cohort="lab", quota={"cpu": "100m"}, maxPriority="high")
    add_queue(rig, "speech", cohort="lab", quota={"cpu": "100m"}, weight=2)
    add_queue(rig, "spot", state="held", pools=[{"pool": "spot", "quota": {"cpu": "1"}}])
    add_queue(rig, "misplaced", state="held", namespace=f"{NAMESPACE}-absent")
    # The jobs of this queue run only in the tests, as local processes.
    add_queue(rig, "bench", state="held", clusters=["default"])
    rig.call("root", "POST", "/grants", {"queue": "vision", "user": "viewer", "role": "view"})

    rig.call("ada", "POST", "/secrets", {"name": "own", "value": "secret of ada"})
    rig.call("root", "POST", "/secrets", {"name": "shared", "queue": "bench", "value": "secret of the queue"})
    webhook = {"url": f"{rig.proxy_url}/hook", "queue": "bench", "states": ["succeeded"]}
    rig.tokens["webhook-secret"] = rig.call("ada", "POST", "/webhooks", webhook)["secret"]


def set_up_sharing(rig: Rig) -> None:
    budget = {"cpuHours": 1000, "period": "week"}
    rig.call("root", "POST", "/cohorts", {"name": "institute", "quota": {"cpu": "8"}})
    rig.call("root", "POST", "/cohorts", {"name": "desks", "parent": "institute", "usageHalfLife": "7d"})
    add_queue(rig, "desk", clusters=["default"], cohort="desks", quota={"cpu": "1"}, budget=budget)
    window = {"name": "drivers", "pool": "spot", "start": "2126-01-12T08:00:00Z", "end": "2126-01-12T12:00:00Z"}
    rig.call("root", "POST", "/windows", window)
    rig.call("viewer", "PATCH", "/me/notifications", {"slackUrl": f"{rig.proxy_url}/hook", "when": ["fail"]})


def store_files(rig: Rig) -> None:
    """Leaves code, an output, a checkpoint and a metric, and a schedule that has the same code."""
    project = rig.home / "project"
    project.mkdir()
    (project / "train.sh").write_text(TRAINING)
    flags = f"run -d -o json --image {IMAGE} --name trained -q desk --outputs out --checkpoints --metric loss".split()
    submitted = rig.run_command("ada", [*flags, "--code", str(project), "--", "sh", "train.sh"])
    if submitted.returncode != 0:
        raise RuntimeError(f"the job with code was refused: {submitted.stderr}")
    job = json.loads(submitted.stdout)
    rig.jobs["trained"] = job["id"]
    rig.wait_for_state("trained", "succeeded")

    nightly = {"queue": "desk", "image": IMAGE, "command": "sh train.sh", "code": job["spec"]["code"]}
    schedule = {"name": "nightly", "cron": "30 2 * * *", "timeZone": "Europe/Berlin", "paused": True, "job": nightly}
    rig.call("ada", "POST", "/schedules", schedule)


def run_jobs_to_their_end(rig: Rig) -> None:
    files = {"notes.txt": "from a file\n", "/etc/seed.bin": {"base64": "AAH/"}}
    bytes_of_all_kinds = r"cat notes.txt /etc/seed.bin; printf '\033[1mbold\033[0m caf\303\251\n'; printf unfinished"
    submit(rig, "ada", "succeeded", "vision", bytes_of_all_kinds, files=files, flavour="tiny", labels={"team": "eyes"})
    submit(rig, "ada", "failed", "vision", "echo attempt $REGATTA_ATTEMPT; exit 3", retry={"limit": 1})
    submit(rig, "ada", "never-started", "vision", "true", dependsOn=[rig.jobs["failed"]])
    submit(rig, "ada", "cancelled", "vision", "echo started; exec sleep 600", gracePeriod="1s")
    container = {"name": "main", "image": IMAGE, "command": ["echo", "from a manifest"], "resources": {"limits": SMALL}}
    template = {"spec": {"restartPolicy": "Never", "containers": [container]}}
    manifest = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "manifest"},
        "spec": {"template": template},
    }
    rig.jobs["manifest"] = rig.call("ada", "POST", "/jobs?queue=vision", manifest)["id"]
    rig.wait_for_log("cancelled", b"started")
    rig.call("ada", "POST", rig.job_route("cancelled", "/cancel"))
    for name in ["succeeded", "failed", "cancelled"]:
        rig.wait_for_state(name, name)
    rig.wait_for_state("never-started", "cancelled")
    rig.wait_for_state("manifest", "succeeded")


def preempt_across_queues(rig: Rig) -> None:
    slow_at_first = 'echo attempt $REGATTA_ATTEMPT; [ "$REGATTA_ATTEMPT" != 1 ] || exec sleep 600'
    submit(rig, "ada", "preempted", "speech", slow_at_first, resources={"cpu": "200m"}, gracePeriod="1s")
    rig.wait_for_log("preempted", b"attempt 1")
    submit(rig, "ada", "preemptor", "vision", "true", resources={"cpu": "100m"})
    rig.wait_for_state("preemptor", "succeeded")
    rig.wait_for_state("preempted", "succeeded")


def reuse_names(rig: Rig) -> None:
    """Leaves a job of an earlier queue `remade`, and the usage of an earlier user `intern`."""
    add_queue(rig, "remade")
    add_bot(rig, "intern", ["lab"])
    submit(rig, "ada", "of-old-queue", "remade", "echo for the old team")
    submit(rig, "intern", "of-old-user", "speech", "true")
    rig.wait_for_state("of-old-queue", "succeeded")
    rig.wait_for_state("of-old-user", "succeeded")
    rig.call("root", "DELETE", f"/jobs/{rig.jobs.pop('of-old-user')}")
    rig.call("root", "DELETE", "/users/intern")
    rig.call("root", "DELETE", "/queues/remade")

    add_queue(rig, "remade")
    add_bot(rig, "intern", ["lab"])
    add_bot(rig, "newcomer", [])
    rig.call("root", "POST", "/grants", {"queue": "remade", "user": "newcomer", "role": "view"})
    submit(rig, "ada", "of-new-queue", "remade", "echo for the new team")
    rig.wait_for_state("of-new-queue", "succeeded")


def leave_jobs_unfinished(rig: Rig) -> None:
    secrets = [{"name": "own", "env": "OWN"}, {"name": "shared", "env": "SHARED"}]
    script = {"show.sh": {"text": '#!/bin/sh\necho "$OWN, $SHARED"\n', "executable": True}}
    submit(rig, "ada", "waiting", "bench", "./show.sh", secrets=secrets, files=script, priority="high")
    array = {"parameters": [{"LR": "0.1"}, {"LR": "0.2"}], "parallelism": 1}
    submit(rig, "ada", "array", "bench", "echo $LR", array=array, jobSet="sweep")
    submit(rig, "ada", "dependent", "bench", "true", dependsOn=[rig.jobs["waiting"], {"jobSet": "sweep"}])
    submit(rig, "ada", "suspended", "bench", "true")
    rig.call("ada", "POST", rig.job_route("suspended", "/suspend"))
    rig.jobs["repeated"] = rig.send("ada", "POST", f"{API}/jobs", REPEATED_JOB, REPEATED_KEY)["answer"]["id"]

    wait_for_file = "echo before; until [ -e /dev/shm/go ]; do sleep 1; done; echo after"
    submit(rig, "ada", "running", "vision", wait_for_file)
    rig.wait_for_log("running", b"before")
    rig.wait_for_state("running", "running")


def leave_jobs_for_executors(rig: Rig) -> None:
    """These run after the dump, one at a time. Since they are in it, a replay finds them under the same ids."""
    submit(
        rig,
        "ada",
        "well-equipped",
        "spot",
        "echo $OWN; cat notes.txt; sleep 3; exit 7",
        secrets=[{"name": "own", "env": "OWN"}],
        files={"notes.txt": "from a file\n"},
        ports=[{"port": 6006, "name": "board"}],
        initContainers=[{"name": "fetch", "command": "echo fetched"}],
        sidecars=[{"name": "watch", "command": "echo watching; exec sleep 600", "resources": SMALL}],
        topology={"required": "kubernetes.io/os"},
        timeout="1h",
        gracePeriod="1s",
    )
    submit(rig, "ada", "stopped", "spot", "echo started; exec sleep 600", gracePeriod="1s")
    submit(rig, "ada", "delayed", "misplaced", "true", volumes=[{"name": "datasets", "path": "/data"}])
    for name in ["well-equipped", "stopped", "delayed"]:
        rig.call("ada", "POST", rig.job_route(name, "/suspend"))
    for queue in ["spot", "misplaced"]:
        rig.call("root", "PATCH", f"/queues/{queue}", {"state": "open"})


def fill(rig: Rig) -> None:
    """Ends with the executor cut off, as in an upgrade, so that nothing changes any more."""
    wait_until("the cluster is healthy", lambda: rig.call("root", "GET", "/clusters/east")["healthy"])
    set_up_sharing(rig)
    store_files(rig)
    run_jobs_to_their_end(rig)
    preempt_across_queues(rig)
    reuse_names(rig)
    leave_jobs_for_executors(rig)
    leave_jobs_unfinished(rig)
    rig.executors_are_cut_off = True
    wait_until("the cluster is silent", lambda: not rig.call("root", "GET", "/clusters/east")["healthy"])
    # The scheduler gives the waiting jobs their last reasons in its next pass.
    time.sleep(5)


def answers(rig: Rig) -> list[Exchange]:
    """None of these requests changes anything, and no answer depends on the day."""
    span = f"since=2000-01-01T00:00:00Z&until={datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    of_root = ["/queues", "/pools", "/flavours", "/volumes", "/users", "/grants", "/clusters/east"]
    of_root += ["/clusters/east/nodes", "/queues/vision/status", "/secrets?queue=bench", "/audit?target=remade"]
    of_root += ["/audit?action=job.submit", "/jobs", f"/usage?{span}", f"/usage?{span}&groupBy=label:team"]
    of_root += ["/cohorts", "/windows"]
    of_ada = ["/me", "/tokens", "/secrets", "/webhooks", "/jobsets", "/jobs?label=team=eyes", f"/usage?{span}"]
    of_ada += [rig.job_route(name) for name in ["succeeded", "waiting", "of-old-queue"]]
    of_ada += [rig.job_route(name, "/logs") for name in ["manifest", "cancelled", "running", "of-old-queue"]]
    stored = ["/code", "/code/archive", "/outputs", "/outputs/content?path=out/model.txt", "/outputs?kind=checkpoint"]
    of_ada += ["/schedules/nightly", *(rig.job_route("trained", rest) for rest in [*stored, "/metrics", "/efficiency"])]
    for name in ["succeeded", "failed", "preempted", "running"]:
        of_ada += [rig.job_route(name, rest) for rest in ["/runs", "/tasks", "/events", "/logs?run=all"]]
    of_viewer = ["/me", "/me/notifications", rig.job_route("failed"), rig.job_route("preempted")]
    of_viewer += [rig.job_route("succeeded", "/logs")]
    routes = {
        "root": of_root,
        "ada": of_ada,
        "ada-api": ["/me"],
        "revoked": ["/me"],
        "viewer": of_viewer,
        "newcomer": [rig.job_route("of-new-queue", "/logs")],
    }
    exchanges = [rig.send(caller, "GET", API + route) for caller, own in routes.items() for route in own]
    records = API + rig.job_route("succeeded", "/logs")
    exchanges.append(rig.send("ada", "GET", records, headers={"accept": "application/json"}))
    exchanges.append(rig.send("ada", "POST", f"{API}/jobs", REPEATED_JOB, REPEATED_KEY))

    failed = rig.jobs["failed"]
    of_paddleflow = [f"/job/{failed}", "/job?status=failed", "/queue/vision", "/flavour", "/user", "/grant", "/fs"]
    return exchanges + [rig.send("root", "GET", PADDLEFLOW + route) for route in of_paddleflow]


def invocations(rig: Rig) -> list[dict[str, Any]]:
    """What flags mean, as far as the output for programs shows it. The last command adds a job, which stays queued."""
    failed = rig.jobs["failed"]
    waiting = rig.jobs["waiting"]
    lines = [
        "list -s failed,cancelled -q vision --owner ada -n 2 -o json",
        "list -l team=eyes --name ceed -o json",
        "list --job-set sweep --since 2000-01-01T00:00:00Z -o json",
        f"logs {failed}",
        f"logs {failed} --run 1 --task main -c main",
        f"logs {failed} --run all --search 1",
        f"logs {rig.jobs['running']} -n 1",
        f"logs {failed} -f",
        f"wait {failed} -o json",
        f"wait {waiting} --timeout 1s -o json",
        "jobset get sweep -o json",
        "queues get vision -o json",
        (
            f"run -d -o json --image {IMAGE} --name with-flags -q bench --job-set flags --after {waiting}"
            " -v datasets=/data -p 6006 -e LR=0.1 --secret OWN=own -l team=eyes --cpu 2 --memory 1Gi --gpu 1"
            " --priority -5 --timeout 90m --retries 2 --working-dir /srv -- echo --done"
        ),
    ]
    recorded = []
    for line in lines:
        arguments = line.split()
        ended = rig.run_command("ada", arguments)
        recorded.append({"arguments": arguments, "code": ended.returncode, "stdout": ended.stdout})
    return recorded
