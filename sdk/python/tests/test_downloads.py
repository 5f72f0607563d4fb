import os
from pathlib import Path

import pytest

import regatta
from dev_server import IMAGE, TWO_RANKS
from folders import read_files, write_files
from proxy import answer_instead, cut_after, replace_in_answer
from regatta.connection import TRIES
from regatta.storage import BLOB_BYTES

NUMBERS = "".join(f"{number}\n" for number in range(1, 400_001))


def job_with_outputs():
    command = "mkdir out; echo model > out/model; touch out/empty run.sh; chmod +x run.sh"
    return regatta.run(command, image=IMAGE, outputs=["out", "*.sh"]).wait()


def job_with_three_blobs():
    return regatta.run("seq 400000 > numbers", image=IMAGE, outputs=["numbers"]).wait()


def offsets(proxy, job):
    return [int(request.url.params["offset"]) for request in proxy.seen("GET", f"jobs/{job.id}/outputs/content")]


def test_all_outputs_or_some_are_downloaded(caplog):
    job = job_with_outputs()
    assert job.download("all") == [Path("all/out/empty"), Path("all/out/model"), Path("all/run.sh")]
    assert read_files("all") == {"out/empty": "", "out/model": "model\n", "run.sh": ""}
    assert os.access("all/run.sh", os.X_OK)
    assert caplog.text == ""

    job.download("some", "./out/")
    assert set(read_files("some")) == {"out/empty", "out/model"}
    with pytest.raises(regatta.DownloadError, match="no `ou`"):
        job.download("some", "ou")


def test_checkpoints_are_apart_from_outputs(caplog):
    job = regatta.run("echo 7 > $REGATTA_CHECKPOINT_DIR/step", image=IMAGE, checkpoints=True, outputs=["typo"]).wait()
    job.download_checkpoints("saved")
    assert read_files("saved") == {"step": "7\n"}
    with pytest.raises(regatta.DownloadError, match="has stored no outputs"):
        job.download()
    assert "no file that matches `typo`" in caplog.text


def test_only_files_that_differ_are_fetched_again(proxy, caplog):
    job = job_with_outputs()
    job.download()
    job.download()
    assert offsets(proxy, job) == [0]
    write_files({"out/model": "edited"})
    job.download()
    assert Path("out/model").read_text() == "model\n"
    assert "replacing out/model" in caplog.text


def test_files_that_differ_between_tasks_are_kept_apart():
    command = "echo same > same; echo $RANK > rank"
    regatta.run(command, image=IMAGE, **TWO_RANKS, outputs=["same", "rank"]).wait().download()
    assert read_files(".") == {"same": "same\n", "by-task/worker-0/rank": "0\n", "by-task/worker-1/rank": "1\n"}


def test_a_broken_answer_goes_on_from_its_last_blob(proxy):
    job = job_with_three_blobs()
    proxy.spoil("GET", f"jobs/{job.id}/outputs/content", cut_after(BLOB_BYTES + 10), cut_after(10))
    job.download()
    assert read_files(".") == {"numbers": NUMBERS}
    assert offsets(proxy, job) == [0, BLOB_BYTES, BLOB_BYTES]


def test_a_later_download_goes_on_where_one_was_given_up(proxy):
    job = job_with_three_blobs()
    proxy.spoil("GET", f"jobs/{job.id}/outputs/content", cut_after(2 * BLOB_BYTES + 10), *[answer_instead(502)] * TRIES)
    with pytest.raises(regatta.Unreachable):
        job.download()
    assert not Path("numbers").exists()
    job.download()
    assert read_files(".") == {"numbers": NUMBERS}
    assert offsets(proxy, job)[-1] == 2 * BLOB_BYTES


@pytest.mark.parametrize("damaged", [b"muddle", b""])
def test_damaged_content_never_gets_the_files_name(proxy, damaged):
    job = job_with_outputs()
    proxy.spoil("GET", f"jobs/{job.id}/outputs/content", replace_in_answer(b"model\n", damaged))
    with pytest.raises(regatta.DownloadError, match="out/model does not match its hash"):
        job.download()
    assert not Path("out/model").exists()


@pytest.mark.parametrize("path", ["../escaped", "out/../../escaped", "{project}/escaped", ".."])
def test_a_listed_path_cannot_lead_outside(proxy, project, path):
    job = job_with_outputs()
    listed = path.format(project=project).encode()
    proxy.spoil("GET", f"jobs/{job.id}/outputs", replace_in_answer(b"run.sh", listed))
    with pytest.raises(regatta.DownloadError, match="outside results"):
        job.download("results")
    assert read_files(".") == {}


def test_a_link_in_the_folder_cannot_lead_outside():
    job = job_with_outputs()
    write_files({"elsewhere/precious": "precious", "results/other": ""})
    Path("results/out").symlink_to("../elsewhere")
    Path("results/run.sh").symlink_to("../elsewhere/precious")
    with pytest.raises(regatta.DownloadError, match="outside results"):
        job.download("results")
    job.download("results", "run.sh")
    assert read_files("elsewhere") == {"precious": "precious"}


def test_a_loss_of_outputs_is_raised():
    job = regatta.run("mkdir out; cd out; touch $(seq 60)", image=IMAGE, outputs=["out"])
    with pytest.raises(regatta.JobFailed):
        job.wait()
    with pytest.raises(regatta.DownloadError, match="are missing"):
        job.download()
