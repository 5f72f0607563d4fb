import os
import random
from pathlib import Path

import pytest

import regatta
from dev_server import IMAGE
from folders import git, write_files
from regatta.storage import BLOB_BYTES


@pytest.fixture
def sent(server):
    """Sends a folder, checks that the command line sends the same, and returns the server's description of it."""

    def send(folder="."):
        job = regatta.run("true", image=IMAGE, code=folder)
        other = server.command_line("run", "--detach", "--image", IMAGE, "--code", folder, "--", "true")
        tree = server.api("GET", f"jobs/{job.id}/code")
        assert tree == server.api("GET", f"jobs/{other}/code")
        return tree

    return send


def paths(tree):
    return {file["path"] for file in tree["files"]}


def empty_files(*names):
    write_files(dict.fromkeys(names, ""))


def test_the_job_starts_in_its_code():
    write_files({"run.sh": "#!/bin/sh\ncat data/link", "data/file": "content\n"})
    Path("run.sh").chmod(0o755)
    Path("data/link").symlink_to("file")
    assert list(regatta.run(["./run.sh"], image=IMAGE, code=".").wait().logs()) == ["content\n"]


def test_ignore_files_count_outside_a_repository(sent):
    write_files({".gitignore": "*.log\n/top\nbuild/\n# comment\n", "sub/.gitignore": "!keep.log\n!kept/\n"})
    empty_files("a.log", "top", "build/a", "sub/top", "sub/build", "sub/keep.log", "sub/b.log", "sub/kept/c.log")
    assert paths(sent()) == {".gitignore", "sub/.gitignore", "sub/top", "sub/build", "sub/keep.log"}


def test_regattaignore_overrides_git_and_reaches_into_ignored_folders(sent):
    write_files({".gitignore": "data/\n*.bin\n", ".regattaignore": "notes/\n!words.bin\n!data/small/*.csv\n"})
    empty_files("notes/a", "words.bin", "other.bin", "data/small/a.csv", "data/small/a.txt", "data/large.csv")
    assert paths(sent()) == {".gitignore", ".regattaignore", "words.bin", "data/small/a.csv"}


def test_tracked_files_escape_gits_rules_but_not_ours(sent):
    empty_files("out/tracked", "out/unwanted", "out/untracked", "deleted", ".env")
    write_files({".gitignore": "out/", ".regattaignore": "unwanted"})
    git("init")
    git("add", "--force", "out/tracked", "out/unwanted", "deleted", ".env")
    Path("deleted").unlink()
    assert paths(sent()) == {".gitignore", ".regattaignore", "out/tracked", ".env"}


def test_a_repositorys_rules_hold_in_its_folders(sent, tmp_path):
    git("init")
    write_files({".gitignore": "/sub/a", ".git/info/exclude": "b", tmp_path / "home/.config/git/ignore": "c"})
    empty_files("sub/a", "sub/b", "sub/c", "sub/d")
    assert paths(sent("sub")) == {"d"}


def test_environments_and_secrets_stay_behind(sent, caplog):
    empty_files("venv/pyvenv.cfg", "conda/conda-meta/a", "__pycache__/a.pyc", ".env", ".env.local", ".env.example")
    write_files({"key": "-----BEGIN OPENSSH PRIVATE KEY-----\n"})
    os.mkfifo("pipe")
    assert paths(sent()) == {".env.example"}
    for name in (".env", ".env.local", "key", "pipe"):
        assert f"left out {name}," in caplog.text


def test_links_go_only_if_they_stay_inside(sent, project, caplog):
    empty_files("sub/file", "../outside")
    links = {"relative": "sub/file", "sub/absolute": project / "sub/file", "later": "new", "away": "../outside"}
    for path, target in links.items():
        Path(path).symlink_to(target)
    kept = {link["path"]: link["target"] for link in sent()["links"]}
    assert kept == {"relative": "sub/file", "sub/absolute": "./../sub/file", "later": "new"}
    assert "left out away" in caplog.text


def test_the_commit_is_recorded_without_the_remotes_credentials(sent):
    git("init", "--initial-branch", "work")
    git("commit", "--allow-empty", "--message", "Begin")
    git("remote", "add", "origin", "https://user:secret@example.org/project.git?token=secret")
    empty_files("new")
    remote = "https://example.org/project.git"
    assert sent()["git"] == {"commit": git("rev-parse", "HEAD"), "branch": "work", "dirty": True, "remote": remote}


def test_only_new_content_is_uploaded(proxy):
    Path("large").write_bytes(random.randbytes(2 * BLOB_BYTES + 1))
    write_files({f"small/{number}": f"small file {number}" for number in range(2100)})
    regatta.run("true", image=IMAGE, code=".").cancel()
    assert len(proxy.seen("POST", "blobs")) == 3

    proxy.requests.clear()
    write_files({"small/0": "edited"})
    regatta.run("true", image=IMAGE, code=".").cancel()
    assert [request.body for request in proxy.seen("POST", "blobs")] == [b"\0\0\0\x06edited"]


def test_a_file_that_changes_during_the_upload_is_named(proxy):
    def edit_meanwhile(forward):
        write_files({"busy.txt": "after the edit"})
        return forward()

    write_files({"busy.txt": "before the edit"})
    proxy.spoil("POST", "snapshots", edit_meanwhile)
    with pytest.raises(regatta.CodeError, match=r"busy\.txt changed"):
        regatta.run("true", image=IMAGE, code=".")


def test_too_much_code_is_refused_with_its_largest_folders():
    empty_files("data/huge", "train.py")
    os.truncate("data/huge", 1 << 30)
    with pytest.raises(regatta.CodeError, match=r"\.regattaignore.*\n  data \(1,073,741,824 bytes\)"):
        regatta.run("true", image=IMAGE, code=".")

    os.truncate("data/huge", 0)
    empty_files(*(f"data/{number}" for number in range(3000)))
    with pytest.raises(regatta.CodeError, match=r"data \(3,001 files\)"):
        regatta.run("true", image=IMAGE, code=".")


@pytest.mark.parametrize(("code", "message"), [("missing", "No such file"), ("train.py", "Not a directory")])
def test_code_must_be_a_folder(code, message):
    empty_files("train.py")
    with pytest.raises(regatta.CodeError, match=f"cannot send the code in {code}: .*{message}"):
        regatta.run("true", image=IMAGE, code=code)
