import base64
from concurrent.futures import ThreadPoolExecutor

import pytest

import regatta
from dev_server import IMAGE, TWO_RANKS
from proxy import answer_instead, cut_after
from regatta import log_records
from regatta.connection import TRIES
from regatta.log_lines import lines_of
from waiting import eventually


def test_following_gives_lines_while_the_job_runs(gate):
    job = regatta.run(f"echo one; {gate.shell}; printf two", image=IMAGE)
    lines = job.logs(follow=True)
    assert next(lines) == "one\n"
    assert list(job.logs()) == ["one\n"]
    gate.open()
    assert list(lines) == ["two"]
    assert list(job.logs(tail=1)) == ["two"]


def test_a_task_can_be_chosen():
    job = regatta.run("echo rank $RANK", image=IMAGE, **TWO_RANKS).wait()
    assert sorted(job.logs()) == ["[worker-0] rank 0\n", "[worker-1] rank 1\n"]
    assert list(job.logs(task="worker-1")) == ["rank 1\n"]


def test_following_loses_and_repeats_nothing_when_answers_break(proxy):
    job = regatta.run("seq 2500", image=IMAGE).wait()
    outage = [answer_instead(502)] * TRIES
    proxy.spoil("GET", f"jobs/{job.id}/logs", cut_after(5000), *outage, cut_after(100_000))
    assert list(job.logs(follow=True)) == [f"{number}\n" for number in range(1, 2501)]
    assert len(proxy.seen("GET", f"jobs/{job.id}/logs")) == TRIES + 3


def test_a_log_that_keeps_breaking_at_one_place_is_given_up(proxy, monkeypatch):
    monkeypatch.setattr(log_records, "PAUSE_SECONDS", 0)
    job = regatta.run("true", image=IMAGE).wait()
    proxy.spoil("GET", f"jobs/{job.id}/logs", *[cut_after(1)] * log_records.MOST_BREAKS)
    with pytest.raises(regatta.Error, match="at the same place"):
        list(job.logs())
    proxy.spoil("GET", f"jobs/{job.id}/logs", answer_instead(200, b"<html>Log in</html>"))
    with pytest.raises(regatta.Error, match="did not answer with a log"):
        list(job.logs())


def test_unusual_characters_stay_in_their_line():
    job = regatta.run(["echo", "a\u2028b\x85c: d"], image=IMAGE)
    assert list(job.logs(follow=True)) == ["a\u2028b\x85c: d\n"]


def test_following_and_waiting_outlast_a_restart_of_the_server(server, gate, caplog):
    job = regatta.run(f"echo run $REGATTA_ATTEMPT; {gate.shell}; echo done", image=IMAGE)
    lines = job.logs(follow=True)
    assert next(lines) == "run 1\n"
    with ThreadPoolExecutor() as threads:
        rest = threads.submit(list, lines)
        waited = threads.submit(job.wait)
        server.stop()
        try:
            eventually(lambda: caplog.text.count("trying again") == 2)
        finally:
            gate.open()
            server.start()
    # The local back end's processes end with the server, so the job runs again.
    assert [line for line in rest.result() if not line.startswith("[regatta:")] == ["run 2\n", "done\n"]
    assert waited.result() is job
    assert next(job.logs(run=1)) == "run 1\n"


def text(output, run=1, task=None):
    prefix = task and f"[{task}] "
    return {"type": "text", "run": run, "task": task, "prefix": prefix, "base64": base64.b64encode(output).decode()}


def test_pieces_are_joined_for_each_task_even_within_a_character():
    records = [text(b"caf\xc3", task="a"), text(b"other\n", task="b"), text(b"\xa9 \xff\n", task="a")]
    assert list(lines_of(records)) == ["[b] other\n", "[a] café \ufffd\n"]


def test_a_gap_or_a_new_run_ends_a_line():
    records = [text(b"cut"), {"type": "gap", "run": 1, "text": "5 bytes are missing"}, text(b"old"), text(b"new\n", 2)]
    assert list(lines_of(records)) == ["cut\n", "[regatta: 5 bytes are missing]\n", "old\n", "new\n"]


def test_a_progress_bar_is_not_held_back():
    assert list(lines_of([text(b"\r10%"), text(b"\r20%")])) == ["\r10%", "\r20%"]
