import pytest

import regatta
from dev_server import IMAGE
from proxy import answer_instead, cut_after, lose_answer
from regatta.connection import TRIES


def test_lost_answers_make_one_job(server, proxy, job_set):
    proxy.spoil("POST", "jobs", lose_answer, cut_after(10), answer_instead(503))
    job = regatta.run("true", image=IMAGE, job_set=job_set)
    assert len(proxy.seen("POST", "jobs")) == 4
    assert [each["id"] for each in server.jobs_in(job_set)] == [job.id]


def test_a_lost_answer_makes_one_array(server, proxy):
    proxy.spoil("POST", "jobs", lose_answer)
    with regatta.Executor(image=IMAGE) as pool:
        assert list(pool.map(abs, [-1, -2])) == [1, 2]
    assert len(server.jobs_in(pool.job_set)) == 2


def test_equal_calls_make_two_jobs_unless_they_share_a_key(job_set):
    assert regatta.run("true", image=IMAGE).id != regatta.run("true", image=IMAGE).id
    first = regatta.run("true", image=IMAGE, idempotency_key=job_set)
    assert regatta.run("true", image=IMAGE, idempotency_key=job_set).id == first.id
    with pytest.raises(regatta.Refused) as raised:
        regatta.run("false", image=IMAGE, idempotency_key=job_set)
    assert raised.value.code == "idempotency_key_reused"


def test_a_server_that_never_answers_is_given_up(proxy):
    proxy.spoil("GET", "jobs/any", *[lose_answer] * TRIES)
    with pytest.raises(regatta.Unreachable, match=f"cannot reach {proxy.url}"):
        regatta.job("any")
    assert len(proxy.requests) == TRIES


def test_a_busy_server_gets_more_tries_but_is_not_waited_for_without_end(proxy):
    outage = [answer_instead(503)] * (TRIES - 1)
    proxy.spoil("POST", "jobs", *outage, answer_instead(429, headers={"Retry-After": "1"}))
    regatta.run("true", image=IMAGE)
    assert len(proxy.requests) == TRIES + 1

    proxy.spoil("POST", "jobs", answer_instead(429, headers={"Retry-After": "3600"}))
    with pytest.raises(regatta.Unreachable, match="429"):
        regatta.run("true", image=IMAGE)


def test_a_refusal_is_not_repeated(proxy):
    with pytest.raises(regatta.Refused):
        regatta.run("true")
    assert len(proxy.requests) == 1


def test_a_timeout_holds_while_the_server_is_away(proxy):
    job = regatta.run("true", image=IMAGE)
    proxy.spoil("GET", f"jobs/{job.id}", *[answer_instead(502)] * TRIES)
    with pytest.raises(TimeoutError, match="502"):
        job.wait(timeout=0)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (answer_instead(200, b"<html>Log in</html>"), "did not answer as Regatta does"),
        (answer_instead(404, b"<html></html>"), "404 Not Found, and not as Regatta does"),
        (answer_instead(302, headers={"Location": "/sign-in"}), "points to /sign-in"),
    ],
)
def test_another_program_at_the_url_is_named_as_such(proxy, fault, message):
    proxy.spoil("POST", "jobs", fault)
    with pytest.raises(regatta.Error, match=message):
        regatta.run("true", image=IMAGE)
