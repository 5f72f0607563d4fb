import pickle

import pytest

import regatta
from dev_server import IMAGE
from regatta import JobState, connection
from waiting import eventually


def test_a_failure_has_the_reason_and_the_last_lines():
    job = regatta.run("echo first; echo last; exit 3", image=IMAGE)
    with pytest.raises(regatta.JobFailed) as raised:
        job.wait()
    error = pickle.loads(pickle.dumps(raised.value))
    assert error.exit_code == 3
    assert error.reason.code == "failed"
    assert error.last_lines == ["first", "last"]
    assert str(error) == f"job {job.id} failed: {error.reason.message}\n  first\n  last"


def test_a_timeout_leaves_the_job_running(gate):
    job = regatta.run(gate.shell, image=IMAGE)
    eventually(lambda: job.state is JobState.RUNNING)
    with pytest.raises(TimeoutError, match="still running"):
        job.wait(timeout=0.01)
    gate.open()
    assert job.wait().state == "succeeded"
    job.cancel()
    assert job.wait(timeout=0).state is JobState.SUCCEEDED


def test_a_cancelled_job_raises(gate):
    job = regatta.run(gate.shell, image=IMAGE)
    job.cancel()
    with pytest.raises(regatta.JobCancelled, match="Cancelled by root"):
        job.wait()


def test_the_members_of_an_array_come_by_index_and_without_their_neighbours(job_set, caplog):
    regatta.run("true", image=IMAGE, array=2, job_set=job_set)
    first = regatta.run("echo $REGATTA_ARRAY_VALUE", image=IMAGE, array=range(5, 8), job_set=job_set)
    assert ["".join(job.wait().logs()) for job in first.members()] == ["5\n", "6\n", "7\n"]
    assert caplog.text == ""
    first.wait()
    assert "only the first job" in caplog.text


def test_members_are_read_over_several_pages(monkeypatch):
    monkeypatch.setattr(connection, "LARGEST_PAGE", 2)
    first = regatta.run("true", image=IMAGE, name="paged", array=3)
    assert [job.name for job in first.members()] == ["paged-0", "paged-1", "paged-2"]
