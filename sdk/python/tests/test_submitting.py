import pickle
from datetime import timedelta
from pathlib import Path

import pytest

import regatta
from dev_server import IMAGE
from folders import git, write_files


def spec_of(job):
    return job.status().document["spec"]


def output_of(job):
    return "".join(job.wait().logs())


def test_a_string_runs_in_a_shell_and_a_list_as_it_is():
    in_shell = regatta.run("echo $WORD", image=IMAGE, env={"WORD": "hello"})
    as_it_is = regatta.run(["echo", "$WORD", Path("a/b")], image=IMAGE)
    assert output_of(in_shell) == "hello\n"
    assert output_of(as_it_is) == "$WORD a/b\n"


def test_keywords_become_fields(job_set):
    first = regatta.run("true", image=IMAGE)
    job = regatta.run(
        "true",
        image=IMAGE,
        cpu=0.5,
        resources={"memory": "64Mi"},
        job_set=job_set,
        timeout=timedelta(minutes=90),
        depends_on=[first],
        env={"snake_case": 3},
        queue=None,
    )
    spec = spec_of(job)
    assert spec["resources"] == {"cpu": "500m", "memory": "64Mi"}
    assert spec["jobSet"] == job_set
    assert spec["timeout"] == "1h30m"
    assert spec["dependsOn"][0]["job"] == first.id
    assert spec["env"] == {"snake_case": "3"}


def test_a_refusal_carries_the_servers_message_and_fields():
    with pytest.raises(regatta.Refused) as raised:
        regatta.run("true", image=IMAGE, memory="lots", priorty=1)
    error = pickle.loads(pickle.dumps(raised.value))
    assert error.status == 422
    assert error.code == "invalid_input"
    assert "resources.memory" in [each.field for each in error.errors]
    assert "resources.memory: " in str(error)
    assert "`priority`" in str(error)


def test_a_value_that_json_cannot_hold_is_named():
    with pytest.raises(TypeError, match="type set"):
        regatta.run("true", image=IMAGE, outputs={"a"})


def test_a_job_is_found_again():
    submitted = regatta.run("echo found", image=IMAGE, name="lost")
    job = regatta.job(submitted.id)
    assert job.name == "lost"
    assert output_of(job) == "found\n"


def test_an_unknown_or_malformed_id_is_refused():
    with pytest.raises(regatta.Refused) as raised:
        regatta.job("nothing")
    assert raised.value.code == "not_found"
    with pytest.raises(ValueError, match="not a job's id"):
        regatta.job("../users")


def test_a_document_is_submitted_with_changes_and_stays_as_it_was():
    document = {"image": IMAGE, "command": "echo $A $B", "env": {"A": "1", "B": "2"}, "code": "."}
    assert output_of(regatta.submit(document, env={"B": "3"})) == "1 3\n"
    assert document["env"] == {"A": "1", "B": "2"}
    assert document["code"] == "."


def test_a_job_file_means_what_it_means_to_the_command_line(server):
    text = """
        image: python
        command: cat data.txt
        code: ../source
        env: {VERSION: 3.10, ANSWER: no, DAY: 2026-01-01, RATE: 1e-2, CODE: 007, TIME: 1:30, ON: true}
        retry: {limit: 2}
        preemptible: no
    """
    write_files({"jobs/job.yaml": text, "source/data.txt": "data\n"})
    job = regatta.submit("jobs/job.yaml")
    assert spec_of(job) == spec_of(regatta.job(server.command_line("submit", "jobs/job.yaml")))
    assert spec_of(job)["env"]["VERSION"] == "3.10"
    assert output_of(job) == "data\n"


@pytest.mark.parametrize(
    "text",
    [
        "{name: a, command: 'true'}\n---\n{command: echo b, dependsOn: [a]}",
        "jobs: [{command: date}, {command: echo b}]",
    ],
)
def test_a_file_of_several_jobs_needs_submit_all(text):
    write_files({"jobs.yaml": text})
    with pytest.raises(ValueError, match="submit_all"):
        regatta.submit("jobs.yaml")
    jobs = regatta.submit_all("jobs.yaml", image=IMAGE)
    assert len(jobs) == 2
    assert output_of(jobs[1]) == "b\n"


def test_submit_all_stores_all_jobs_or_none(server, job_set):
    with pytest.raises(regatta.Refused, match=r"jobs\[1\]"):
        regatta.submit_all([{"command": "true"}, {"replicas": "many"}], image=IMAGE, job_set=job_set)
    assert server.jobs_in(job_set) == []


@pytest.mark.parametrize(("text", "message"), [("a: [", "not valid YAML"), ("words", "must be a map")])
def test_a_bad_defaults_file_is_named(text, message):
    write_files({".regatta.yaml": text})
    with pytest.raises(regatta.Error, match=rf"\.regatta\.yaml.*{message}"):
        regatta.run("true", image=IMAGE)


def test_defaults_come_from_above_within_the_repository(monkeypatch):
    defaults = "{image: python, code: ., env: {A: 1, B: 2}, checkpoints: true}"
    write_files({".regatta.yaml": defaults, "deep/file.txt": "top\n"})
    git("init")
    monkeypatch.chdir("deep")
    job = regatta.run("cat deep/file.txt; echo $A $B", env={"B": 3}, checkpoints=False)
    assert output_of(job) == "top\n1 3\n"
    assert not spec_of(job).get("checkpoints")


def test_defaults_do_not_come_from_above_outside_a_repository(monkeypatch):
    write_files({".regatta.yaml": "image: python", "deep/file.txt": ""})
    monkeypatch.chdir("deep")
    with pytest.raises(regatta.Refused, match="image"):
        regatta.run("true")


def test_a_flavour_displaces_the_default_resources(server):
    server.api("POST", "flavours", {"name": "tiny", "resources": {"cpu": "100m", "memory": "32Mi"}})
    write_files({".regatta.yaml": "{image: python, resources: {cpu: 2}}"})
    assert regatta.run("true", flavour="tiny").status().document["requests"]["cpu"] == "100m"


def test_a_manifest_gets_the_keywords_but_not_the_defaults(job_set, caplog):
    write_files({".regatta.yaml": "{image: other, command: other}"})
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": IMAGE, "command": ["true"]}]}
    metadata = {"name": "manifest", "namespace": "elsewhere"}
    manifest = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": {"spec": pod}}}
    settings = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"a": "b"}}
    [job] = regatta.submit_all([settings, manifest], job_set=job_set)
    assert spec_of(job)["jobSet"] == job_set
    assert spec_of(job).get("image") is None
    assert "namespace" in caplog.text
