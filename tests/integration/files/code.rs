//! Sending a folder of code.

use serde_json::json;

use crate::support::gateway::{Gateway, Treatment};
use crate::support::process::Process;
use crate::support::project::{Project, noise};
use crate::support::server::Server;
use crate::support::{assert_holds, job, text, with};

const LIST: &str = "find . ! -type d | LC_ALL=C sort";
const GIT: &str = "git -c user.name=test -c user.email=test@example.org";

#[tokio::test]
async fn a_job_starts_in_a_writable_copy_of_what_git_would_commit() {
    let server = Server::local().await;
    let project = Project::with(&[
        (".gitignore", "*.log\ndata/\n*.bin\n"),
        (
            ".regattaignore",
            "\u{feff}notes/\r\n!small.bin\r\n!data/words/\r\n",
        ),
        (".env", "TOKEN=1"),
        (".flake8", ""),
        ("data/forced.txt", "tracked in spite of its folder"),
        ("data/large.txt", ""),
        ("data/words/all", ""),
        ("deploy.pem", "-----BEGIN OPENSSH PRIVATE KEY-----\n"),
        ("notes/tracked.md", ""),
        ("pkg/__pycache__/a.pyc", ""),
        ("pkg/数据 a.py", "untracked"),
        ("run.sh", "#!/bin/sh\necho ran\n"),
        ("small.bin", ""),
        ("train.log", ""),
        ("venv/pyvenv.cfg", ""),
    ]);
    project.shell(&format!(
        "chmod +x run.sh; ln -s pkg/数据\\ a.py inside; ln -s \"$PWD/run.sh\" pkg/absolute; ln -s /etc outside
        git init -q -b trunk; git remote add origin https://me:secret@example.org/lab/net.git
        git add run.sh notes; git add -f data/forced.txt; {GIT} commit -qm first"
    ));
    let script = format!("{LIST}; pkg/absolute; cat inside; touch pkg/new; echo more >> run.sh");
    let finished = project
        .ok(
            &server,
            &["run", "--image", "x", "--code", ".", "--", &script],
        )
        .await;
    let sent = "./.flake8\n./.gitignore\n./.regattaignore\n./data/forced.txt\n./data/words/all\n./inside\n\
                ./pkg/absolute\n./pkg/数据 a.py\n./run.sh\n./small.bin\n";
    assert_eq!(finished.stdout, format!("{sent}ran\nuntracked"));
    for left_out in [".env", "deploy.pem", "outside"] {
        assert_holds(&finished.stderr, &format!("left out {left_out},"));
    }

    let id = server.read("/jobs").await["items"][0]["id"].take();
    let expected = json!({
        "commit": project.shell("git rev-parse HEAD").trim(),
        "branch": "trunk",
        "dirty": true,
        "remote": "https://example.org/lab/net.git",
    });
    assert_eq!(
        server.read(&format!("/jobs/{}/code", text(&id))).await["git"],
        expected
    );
    let copy = Project::with(&[]);
    copy.ok(&server, &["download", text(&id), "--code"]).await;
    assert_eq!(
        copy.shell(&format!("{LIST}; ./run.sh")),
        format!("{sent}ran\n")
    );
}

#[tokio::test]
async fn after_an_edit_one_file_travels_and_a_rerun_keeps_the_old_code() {
    let server = Server::local().await;
    let project = Project::with(&[
        (".gitignore", "ignored\n"),
        ("ignored", ""),
        ("version", "one"),
    ]);
    for number in 0..300 {
        project.write(&format!("pkg/{number}.py"), noise(1000));
    }
    let script = "test ! -e ignored; cat version";
    let first = project.submit(&server, "--code .", script).await;
    project.write("version", "two");

    // No request may be large enough for a second file.
    let gateway = Gateway::before(&server.url).await;
    gateway.treat(
        |path, body| match path.ends_with("/blobs") && body.len() > 100 {
            true => Treatment::Refuse(413),
            false => Treatment::Pass,
        },
    );
    let mut second = project.command(
        &server,
        &["run", "--image", "x", "--code", ".", "--", script],
    );
    assert_eq!(
        Process::run(second.env("REGATTA_URL", &gateway.url))
            .await
            .stdout,
        "two"
    );

    let old = project.ok(&server, &["rerun", &first, "-f"]).await;
    assert_eq!(old.stdout, "one");
    assert_holds(&old.stderr, "the code of the old job");
    assert_eq!(
        project
            .ok(&server, &["rerun", &first, "-f", "--code", "."])
            .await
            .stdout,
        "two"
    );
}

#[tokio::test]
async fn too_much_code_is_refused_before_any_upload_and_a_dry_run_uploads_nothing() {
    let settings = json!({"cluster": {"backend": "none"}, "limits": {"codeBytes": "100Ki"}});
    let server = Server::with(settings).await;
    let project = Project::with(&[("train.py", "pass")]);
    let arguments = [
        "run",
        "--image",
        "x",
        "--code",
        ".",
        "--dry-run",
        "--",
        "true",
    ];
    let dry = project.ok(&server, &arguments).await;
    assert_holds(&dry.stderr, "train.py (1 file, 4 B)");
    assert_holds(&dry.stdout, "regatta-agent");

    project.write("data/raw/all.csv", noise(200 << 10));
    let refused = project
        .cli(
            &server,
            &["run", "--image", "x", "--code", ".", "--", "true"],
        )
        .await;
    assert_eq!(refused.code, Some(1));
    assert_holds(&refused.stderr, "data/ (1 file, 200.00 KiB)");
    assert_holds(&refused.stderr, "data/raw/all.csv");
    assert_eq!(
        server.database.number("SELECT count(*) FROM blobs").await,
        0
    );
}

#[tokio::test]
async fn a_job_file_names_its_code_relative_to_itself_and_takes_defaults_and_flags() {
    let server = Server::local().await;
    let project = Project::with(&[
        (
            ".regatta.yaml",
            "image: x\nsetup: exit 1\nenv: {A: default, B: default, C: default, PYTHON: 3.10}\n",
        ),
        (
            "jobs/one.yaml",
            "code: ../src\nsetup: null\nenv: {B: file, C: file}\ncommand: cat name; echo $A $B $C $PYTHON\n",
        ),
        ("src/name", "net "),
    ]);
    let mut command = project.command(&server, &["submit", "-f", "jobs/one.yaml", "-e", "C"]);
    let finished = Process::run(command.env("C", "shell")).await;
    assert_eq!(
        finished.stdout, "net default file shell 3.10\n",
        "{finished:?}"
    );
    assert_holds(&finished.stderr, ".regatta.yaml");
}

#[tokio::test]
async fn a_job_that_cannot_have_its_files_is_refused_with_the_cause() {
    let server = Server::idle().await;
    for (fields, cause) in [
        (json!({"code": "."}), "not the id of a snapshot"),
        (json!({"code": "a".repeat(64)}), "no such snapshot"),
        (json!({"workdir": "."}), "write `code`"),
        (
            json!({"outputs": ["/tmp/model"]}),
            "inside the working directory",
        ),
        (
            json!({"outputs": true, "command": null}),
            "needs a `command`",
        ),
        (
            json!({"checkpoints": true, "framework": "ray", "operator": "always"}),
            "cannot run in a RayJob",
        ),
    ] {
        let reply = server.post("/jobs", with(job("true"), fields)).await;
        assert_holds(&reply.expect(422).to_string(), cause);
    }
}

#[tokio::test]
async fn neither_a_hash_nor_a_role_on_the_queue_gives_another_users_code() {
    let server = Server::idle().await;
    let project = Project::with(&[("secret.py", "the idea")]);
    let id = project.submit(&server, "--code .", "echo private").await;
    let tree = server.read(&format!("/jobs/{id}/code")).await;
    let snapshot = server.job(&id).await["spec"]["code"].take();

    let manager = server.user("manager", &[("manage", "default")]).await;
    manager.get(&format!("/jobs/{id}/code")).await.expect(403);
    manager
        .get(&format!("/jobs/{id}/code/archive"))
        .await
        .expect(403);
    let rerun = manager.post(&format!("/jobs/{id}/rerun"), json!({})).await;
    assert_eq!(rerun.faulty_fields(), json!(["code"]));
    let borrowed = manager
        .post("/jobs", with(job("true"), json!({"code": snapshot})))
        .await;
    assert_eq!(borrowed.faulty_fields(), json!(["code"]));
    let answer = manager.post("/snapshots", tree.clone()).await.expect(200);
    assert_eq!(
        answer,
        json!({"id": null, "missing": tree["files"][0]["blobs"]})
    );

    let viewer = server.user("viewer", &[("view", "default")]).await;
    viewer.post_raw("/blobs", b"\0\0\0\x01x").await.expect(403);
    let path = format!("/jobs/{id}");
    server
        .patch(&path, json!({"priority": 5}))
        .await
        .expect(200);
}

#[tokio::test]
async fn an_account_that_is_made_again_holds_nothing_of_the_old_one() {
    let server = Server::idle().await;
    let blob = regatta_model::storage::Digest::of(b"x");
    let tree = json!({"files": [{"path": "a", "size": 1, "blobs": [blob]}]});
    let old = server.user("bot", &[("submit", "default")]).await;
    old.post_raw("/blobs", b"\0\0\0\x01x").await.expect(204);
    assert!(old.post("/snapshots", tree.clone()).await.expect(200)["id"].is_string());

    server.delete("/users/bot").await.expect(204);
    let new = server.user("bot", &[("submit", "default")]).await;
    assert_eq!(
        new.post("/snapshots", tree).await.expect(200)["missing"],
        json!([blob])
    );
}

#[tokio::test]
async fn an_archive_from_tar_is_a_snapshot_unless_it_is_damaged_or_points_outside() {
    let server = Server::local().await;
    let project = Project::with(&[("src/pkg/a", "one\n"), ("elsewhere", "")]);
    project.write("src/large", noise(2 << 20));
    let post = async |script: &str| {
        project.shell(script);
        server
            .post_raw(
                "/snapshots/archive",
                std::fs::read(project.path("code.tgz")).unwrap(),
            )
            .await
    };
    let answer = post("cd src; ln pkg/a hard; ln -s pkg/a soft; tar czf ../code.tgz .")
        .await
        .expect(200);
    let id = server
        .run(with(
            job("cat hard soft; cksum < large"),
            json!({"code": answer["id"]}),
        ))
        .await;
    assert_eq!(
        server.log(&id, "").await,
        project.shell("cd src; cat hard soft; cksum < large")
    );

    for (script, cause) in [
        (
            "tar czf whole -C src pkg; head -c -6 whole > code.tgz",
            "not a whole .tar.gz",
        ),
        ("tar cf code.tgz -C src pkg", "not a whole .tar.gz"),
        (
            "cd src; tar czPf ../code.tgz ../elsewhere",
            "`../elsewhere` must be a relative path",
        ),
        ("ln -s /etc door; tar czf code.tgz door", "leads outside"),
        (
            "mkfifo pipe; tar czf code.tgz pipe",
            "no file, folder or link",
        ),
    ] {
        assert_holds(&post(script).await.expect(422).to_string(), cause);
    }
}

#[tokio::test]
async fn setup_runs_first_and_a_queue_gives_its_defaults() {
    let server = Server::local().await;
    let defaults = json!({"jobDefaults": {"image": "lab", "env": {"A": "queue", "B": "queue"}}});
    server.patch("/queues/default", defaults).await.expect(200);
    let spec = json!({
        "setup": "echo installed > mark; cd /; exit 0 # done",
        "command": ["sh", "-c", "cat mark; echo $A $B"],
        "env": {"B": "job"},
    });
    let id = server.run(spec.clone()).await;
    assert_eq!(server.log(&id, "").await, "installed\nqueue job\n");

    let id = server
        .submit(with(spec, json!({"setup": "(exit 4); true"})))
        .await;
    assert_eq!(server.reaches(&id, "failed").await["exitCode"], 4);
    assert_eq!(
        server.log(&id, "").await,
        "regatta: the setup did not finish\n"
    );
    let wrong = server
        .patch(
            "/queues/default",
            json!({"jobDefaults": {"env": {"a=b": ""}}}),
        )
        .await;
    assert_holds(&wrong.faulty_fields().to_string(), "jobDefaults.env");
}

#[tokio::test]
async fn a_folder_of_files_warns_of_what_git_ignores() {
    let server = Server::idle().await;
    let project = Project::with(&[
        (".gitignore", "token\n"),
        ("conf/token", ""),
        ("conf/plain", ""),
    ]);
    project.shell("git init -q");
    let sent = project
        .ok(
            &server,
            &["run", "-d", "--image", "x", "--file", "conf", "--", "true"],
        )
        .await;
    assert_holds(&sent.stderr, "sending conf/token, which git ignores");
    assert!(!sent.stderr.contains("plain"));
}
