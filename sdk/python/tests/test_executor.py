import concurrent.futures
import importlib
import importlib.util
import os
import random
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest

import regatta
from dev_server import IMAGE, TWO_RANKS
from folders import read_files, write_files
from proxy import answer_instead
from regatta import JobState, worker
from regatta.connection import TRIES
from waiting import eventually


@pytest.fixture
def pool():
    with regatta.Executor(image=IMAGE) as pool:
        yield pool


def states(server, pool):
    jobs = sorted(server.jobs_in(pool.job_set), key=lambda job: job["array"]["index"])
    return [job["state"] for job in jobs]


def test_map_is_one_array_and_takes_closures_and_several_iterables(server, pool):
    offset = 100
    assert list(pool.map(lambda a, b: a * b + offset, [1, 2, 3], iter([4, 5, 6, 7]))) == [104, 110, 118]
    jobs = server.jobs_in(pool.job_set)
    assert len(jobs) == 3
    assert len({job["array"]["id"] for job in jobs}) == 1


def test_results_are_in_order_whichever_job_ends_first(server, pool, gate):
    after_gate = gate.function()
    results = pool.map(lambda index: after_gate(index) if index == 0 else index, [0, 1])
    eventually(lambda: states(server, pool)[1] == "succeeded")
    gate.open()
    assert list(results) == [0, 1]


def test_an_empty_input_makes_no_job(server, pool):
    assert list(pool.map(abs, [])) == []
    assert server.jobs_in(pool.job_set) == []


def test_chunks_share_a_job(server, pool):
    assert list(pool.map(str, range(5), chunksize=3)) == ["0", "1", "2", "3", "4"]
    assert len(server.jobs_in(pool.job_set)) == 2
    with pytest.raises(ValueError, match="chunksize"):
        pool.map(str, [1], chunksize=0)


def test_submit_takes_keywords_and_local_classes(pool):
    @dataclass
    class Score:
        loss: float
        fn: str

    futures = [pool.submit(Score, loss, fn="a") for loss in (0.1, 0.2)]
    assert set(concurrent.futures.as_completed(futures)) == set(futures)
    assert [future.result() for future in futures] == [Score(0.1, "a"), Score(0.2, "a")]
    assert not futures[0].cancel()


def test_arguments_and_results_may_be_larger_than_a_request(pool):
    data = random.randbytes(3 << 20)
    assert pool.submit(lambda data: data[::-1], data).result() == data[::-1]


def test_the_job_needs_no_packages(pool):
    assert pool.submit(importlib.util.find_spec, "regatta").result() is None
    assert ".regatta-calls.zip" in pool.submit(lambda: sys.modules["cloudpickle"].__file__).result()


def test_modules_come_from_the_code_as_it_was_at_the_first_call(monkeypatch):
    write_files({"src/scoring.py": "def score(x): return x * 2"})
    monkeypatch.syspath_prepend("src")
    score = importlib.import_module("scoring").score
    with regatta.Executor(image=IMAGE, code=".") as pool:
        first = pool.submit(score, 1)
        write_files({"src/scoring.py": "broken"})
        assert [first.result(), pool.submit(score, 2).result()] == [2, 4]
    with regatta.Executor(image=IMAGE) as pool, pytest.raises(ModuleNotFoundError, match="scoring"):
        pool.submit(score, 1).result()


def test_a_call_has_the_defaults_a_log_and_outputs():
    def train():
        print(os.environ["WORD"])
        Path("model").write_text("weights")

    write_files({".regatta.yaml": "{image: python, command: other, array: 3, env: {WORD: hello}}"})
    with regatta.Executor(outputs=["model"]) as pool:
        future = pool.submit(train)
    assert future.done()
    assert list(future.job.logs()) == ["hello\n"]
    future.job.download("results", "model")
    assert read_files("results") == {"model": "weights"}


def test_of_several_ranks_the_first_gives_the_result():
    with regatta.Executor(image=IMAGE, **TWO_RANKS) as pool:
        assert pool.submit(os.getenv, "RANK").result() == "0"


def test_an_exception_is_raised_with_its_traceback(pool):
    def divide_remotely():
        return 1 / 0

    future = pool.submit(divide_remotely)
    with pytest.raises(ZeroDivisionError) as raised:
        future.result()
    assert isinstance(raised.value.__cause__, regatta.RemoteError)
    assert "in divide_remotely" in str(raised.value.__cause__)
    assert future.job.id in str(raised.value.__cause__)
    assert future.job.state is JobState.FAILED


def test_an_exception_that_cannot_travel_still_gives_its_traceback(pool):
    class NeedsTwo(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")

    def cannot_be_unpickled():
        raise NeedsTwo(1, 2)

    def cannot_be_pickled():
        raise ValueError(threading.Lock())

    futures = [pool.submit(cannot_be_unpickled), pool.submit(cannot_be_pickled)]
    with pytest.raises(regatta.RemoteError, match="NeedsTwo: 1 and 2"):
        futures[0].result()
    with pytest.raises(regatta.RemoteError, match="in cannot_be_pickled"):
        futures[1].result()


def test_what_cannot_be_pickled_is_named(server, pool):
    with pytest.raises(TypeError, match="cannot pickle"):
        pool.submit(print, threading.Lock())
    assert server.jobs_in(pool.job_set) == []
    with pytest.raises(TypeError, match="cannot pickle"):
        pool.submit(lambda: threading.Lock()).result()


def test_a_result_from_a_module_that_is_missing_here_is_named():
    write_files({"only_there.py": "class Thing: pass"})
    with regatta.Executor(image=IMAGE, code=".") as pool:
        future = pool.submit(lambda: importlib.import_module("only_there").Thing())
    with pytest.raises(regatta.Error, match=r"cannot be unpickled here.*only_there"):
        future.result()


def test_a_process_that_ends_without_a_result_is_an_error(pool):
    crashed, left = pool.submit(os._exit, 9), pool.submit(sys.exit, 0)
    assert crashed.exception().exit_code == 9
    assert "left no result" in str(left.exception())


def test_only_the_last_run_counts():
    def raise_first(then):
        if os.environ["REGATTA_ATTEMPT"] == "1":
            raise ValueError("first")
        return then()

    with regatta.Executor(image=IMAGE, retry={"limit": 1}) as pool:
        recovered = pool.submit(raise_first, lambda: "second")
        crashed = pool.submit(raise_first, lambda: os._exit(9))
        failed_alike = pool.submit(int, "word")
    assert recovered.result() == "second"
    assert isinstance(crashed.exception(), regatta.JobFailed)
    assert isinstance(failed_alike.exception(), ValueError)


def test_another_version_of_python_is_named(pool, monkeypatch):
    there = worker.python_version()
    monkeypatch.setattr(worker, "python_version", lambda: "3.99")
    with pytest.raises(regatta.PythonVersionMismatch, match=f"has Python {there}, and this is Python 3.99"):
        pool.submit(abs, 1).result()


def test_cancelling_a_future_stops_its_running_job(pool, gate):
    future = pool.submit(gate.function(), 1)
    eventually(future.running)
    assert future.cancel()
    assert future.cancel()
    assert concurrent.futures.wait([future]).done == {future}
    with pytest.raises(concurrent.futures.CancelledError):
        future.result()
    with pytest.raises(regatta.JobCancelled):
        future.job.wait()


def test_a_job_that_is_cancelled_elsewhere_fails_its_future(server, pool, gate):
    future = pool.submit(gate.function(), 1)
    server.api("POST", f"jobs/{future.job.id}/cancel")
    assert isinstance(future.exception(), regatta.JobCancelled)


def test_shutdown_can_cancel_the_jobs_that_have_not_started(server, gate):
    pool = regatta.Executor(image=IMAGE, parallelism=1)
    results = pool.map(gate.function(), [1, 2, 3])
    eventually(lambda: states(server, pool)[0] == "running")
    pool.shutdown(wait=False, cancel_futures=True)
    assert states(server, pool) == ["running", "cancelled", "cancelled"]
    gate.open()
    assert next(results) == 1
    with pytest.raises(concurrent.futures.CancelledError):
        next(results)
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(abs, 1)


def test_a_timeout_of_map_cancels_the_jobs_that_have_not_started(server, gate):
    with regatta.Executor(image=IMAGE, parallelism=1) as pool:
        results = pool.map(gate.function(), [1, 2], timeout=0)
        eventually(lambda: states(server, pool)[0] == "running")
        with pytest.raises(concurrent.futures.TimeoutError):
            next(results)
        gate.open()
    assert states(server, pool) == ["succeeded", "cancelled"]


def test_ctrl_c_cancels_running_jobs_too(gate):
    pool = regatta.Executor(image=IMAGE)
    future = pool.submit(gate.function(), 1)
    eventually(future.running)
    with pytest.raises(KeyboardInterrupt), pool:
        raise KeyboardInterrupt
    with pytest.raises(regatta.JobCancelled):
        future.job.wait()


def test_only_the_executors_own_jobs_are_unpickled(server, proxy, job_set):
    server.api("POST", "users", {"name": "neighbour", "kind": "bot"})
    server.api("POST", "grants", {"queue": "default", "user": "neighbour", "role": "submit"})
    token = server.api("POST", "tokens", {"name": "test", "user": "neighbour"})["token"]
    command = f"echo other > $REGATTA_OUTPUT_DIR/{worker.OUTCOME_FILE}"
    lookalike = {"image": IMAGE, "command": command, "outputs": True, "array": 2, "jobSet": job_set}
    others = {server.api("POST", "jobs", lookalike, token=each)["id"] for each in (token, server.token)}
    with regatta.Executor(image=IMAGE, job_set=job_set) as pool:
        assert list(pool.map(abs, [-1, -2])) == [1, 2]
    own = {job["id"] for job in server.jobs_in(job_set) if job["array"]["id"] not in others}
    fetched = {each.url.path.split("/")[4] for each in proxy.requests if each.url.path.endswith("/outputs/content")}
    assert fetched == own


def test_futures_outlast_an_outage_but_not_a_lasting_error(proxy, caplog):
    with regatta.Executor(image=IMAGE) as pool:
        proxy.spoil("GET", "jobs", *[answer_instead(502)] * TRIES)
        assert pool.submit(abs, -1).result() == 1
        assert "trying again" in caplog.text
        proxy.spoil("GET", "jobs", answer_instead(403))
        assert "403" in str(pool.submit(abs, -1).exception())


def test_fields_that_the_executor_needs_for_itself_are_refused():
    with pytest.raises(TypeError, match="takes no `command`"):
        regatta.Executor(image=IMAGE, command="true")
    with pytest.raises(ValueError, match="must be a folder"):
        regatta.Executor(image=IMAGE, code="0" * 64)
