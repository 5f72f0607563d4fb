"""Writes the fixtures of one release. Started by scripts/record-release, with the checkout and the binary."""

import base64
import contextlib
import hashlib
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import conversation
import history
from rig import SECRET_KEY, Exchange, Rig, output_of

# The statements that the search for jobs puts together at run time, which are therefore not in .sqlx/.
BUILT_STATEMENTS = [
    (
        "SELECT j.number, j.id FROM jobs j WHERE j.number < $1"
        " AND (j.owner = $2 OR (j.queue = ANY($3) AND is_of_present_queue(j.queue, j.finished_at)))"
        " AND j.state IN ('queued') AND j.job_set = $4 AND j.labels @> $5 AND lower(j.name) LIKE lower($6)"
        " AND j.id = (SELECT job_id FROM job_specs WHERE alias = $7)"
        " AND (SELECT time FROM events WHERE job_id = j.id AND sequence = j.events) >= $8"
        " ORDER BY j.number DESC LIMIT $9"
    ),
]

# The routes that the OpenAPI document leaves out, except for the executor's and the pages.
OWN_ROUTES = ["/healthz", "/readyz", "/metrics", "/openapi.json", "/job.schema.json"]
PADDLEFLOW_ROUTES = {
    "/login": "POST",
    "/version": "GET",
    "/job": "GET",
    "/job/single": "GET POST PUT DELETE",
    "/wsjob": "GET",
    "/log/job": "GET",
    "/queue": "GET POST",
    "/queue/name": "GET PUT DELETE",
    "/flavour": "GET POST",
    "/flavour/name": "GET PUT DELETE",
    "/cluster": "GET POST",
    "/cluster/resource": "GET POST",
    "/cluster/name": "GET PUT DELETE",
    "/cluster/name/nodeInfos": "GET",
    "/user": "GET POST",
    "/user/name": "PUT DELETE",
    "/grant": "GET POST DELETE",
    "/fs": "GET POST",
    "/fs/name": "GET DELETE",
    "/statistics/job/name": "GET",
    "/statistics/jobDetail/name": "GET",
    "/statistics/cardTime": "POST",
    "/statistics/cardTime/name": "GET",
}


def write_lines(file: Path, values: list[Any]) -> None:
    file.write_text("".join(json.dumps(value, separators=(",", ":")) + "\n" for value in values))


def help_pages(binary: Path, words: list[str]) -> dict[str, str]:
    page = output_of(binary, *words, "-h")
    pages = {" ".join(words): page}
    listed = page.partition("\nCommands:\n")[2].partition("\n\n")[0]
    for name in re.findall(r"^  (\S+)", listed, re.MULTILINE):
        if name == "help":
            continue
        pages |= help_pages(binary, [*words, name])
        # The help does not list aliases, which are all plurals.
        plural = [*words, name + "s"]
        alias = subprocess.run([binary, *plural, "-h"], check=False, capture_output=True, text=True)
        if alias.returncode == 0:
            pages[" ".join(plural)] = alias.stdout
    return pages


def record_declarations(checkout: Path, binary: Path, folder: Path) -> None:
    """Records what needs no server."""
    write_lines(folder / "openapi.json", [json.loads(output_of(binary, "openapi"))])
    (folder / "commands.json").write_text(json.dumps(help_pages(binary, []), indent=0) + "\n")
    shutil.copy(checkout / "config/regatta.yaml", folder / "settings.yaml")
    migrations = sorted(checkout.glob("migrations/*.sql"))
    sums = [f"{hashlib.sha384(file.read_bytes()).hexdigest()}  {file.name}\n" for file in migrations]
    (folder / "migrations.sha384").write_text("".join(sums))
    queries = [json.loads(file.read_text())["query"] for file in checkout.glob(".sqlx/*.json")]
    write_lines(
        folder / "statements.jsonl", sorted(re.sub(r"\n +", "\n", query) for query in queries + BUILT_STATEMENTS)
    )


def dump(rig: Rig) -> str:
    text = output_of("pg_dump", "--no-owner", "--no-privileges", "--rows-per-insert=1000", rig.database_url)
    # Without pg_dump's headings, psql's commands and a setting that PostgreSQL 14 lacks, any client can load it.
    text = re.sub(r"^--\n(-- .*\n)+--\n|^-- Dumped .*\n", "", text, flags=re.MULTILINE)
    text = re.sub(r"^(\\restrict |\\unrestrict |SET transaction_timeout ).*\n", "", text, flags=re.MULTILINE)
    return re.sub(r";\n\n+", ";\n", text).strip() + "\n"


def routes(rig: Rig) -> list[Exchange]:
    """Without a token, the refusal of a route that exists differs from that of one that does not."""
    exchanges = [rig.send(None, "GET", path) for path in OWN_ROUTES]
    exchanges = [{name: exchange[name] for name in ("method", "path", "status")} for exchange in exchanges]
    for route, methods in PADDLEFLOW_ROUTES.items():
        exchanges += [rig.send(None, method, history.PADDLEFLOW + route) for method in methods.split()]
    return exchanges


def metrics(rig: Rig) -> str:
    """Each metric's type, and one sample under each name."""
    kept: dict[str, str] = {}
    for line in base64.b64decode(rig.send(None, "GET", "/metrics")["bytes"]).decode().splitlines():
        if line.startswith("# TYPE"):
            kept[line] = line
        elif not line.startswith("#"):
            kept.setdefault(re.split("[{ ]", line)[0], line)
    return "".join(line + "\n" for line in kept.values())


def record_behaviour(rig: Rig, folder: Path) -> None:
    history.set_up(rig)
    executor = rig.start_executor("first-executor")
    history.fill(rig)
    write_lines(folder / "answers.jsonl", history.answers(rig))
    (folder / "database.sql").write_text(dump(rig))
    keys = {"secretKey": SECRET_KEY, "password": history.PASSWORD, "tokens": rig.tokens, "jobs": rig.jobs}
    (folder / "keys.json").write_text(json.dumps(keys, indent=2) + "\n")
    write_lines(folder / "invocations.jsonl", history.invocations(rig))
    write_lines(folder / "routes.jsonl", routes(rig))
    (folder / "metrics.txt").write_text(metrics(rig))
    write_lines(folder / "executor.jsonl", conversation.record(rig, executor))


def main(checkout: Path, binary: Path) -> None:
    version = output_of(binary, "--version").split()[-1]
    target = checkout / "tests/fixtures/releases" / version
    if target.exists():
        sys.exit(f"{target} exists, and the fixtures of a release are never changed")
    with contextlib.ExitStack() as cleanup:
        home = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        folder = home / "fixtures"
        folder.mkdir()
        # The help shows the name that the program was started under.
        program = home / "regatta"
        program.symlink_to(binary)
        record_declarations(checkout, program, folder)
        try:
            record_behaviour(Rig(program, home, cleanup), folder)
        except Exception:
            for log in home.glob("*.log"):
                print(f"--- {log.name}\n{log.read_text()[-4000:]}", file=sys.stderr)
            raise
        shutil.copytree(folder, target)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]).resolve())
