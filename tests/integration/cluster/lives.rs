//! The four lives of a job under each operator, alone and under Kueue: it succeeds, fails, is
//! cancelled, and comes back after a preemption. These also pass against the real operators.

use serde_json::{Value, json};

use crate::support::cluster::Namespace;
use crate::support::marks::Marks;
use crate::support::operators::MPI_CRD;
use crate::support::server::Server;
use crate::support::stand_ins::kueue::{self, LocalQueue};
use crate::support::stand_ins::{self, Operator, are_operators_real};
use crate::support::{assert_holds, column, items, job, setting, text, with};

/// A kind of job, and what is expected of it.
struct Subject {
    operators: &'static [Operator],
    /// The job's fields beside its command.
    fields: Value,
    /// The program begins with these commands.
    opening: &'static str,
    /// How many pods of one run start the program.
    programs: usize,
    tasks: &'static [&'static str],
    /// The tasks whose logs have the program's output.
    speakers: &'static [&'static str],
}

impl Subject {
    fn of_two_pods(
        framework: &str,
        operators: &'static [Operator],
        tasks: &'static [&str],
    ) -> Self {
        Self {
            operators,
            fields: json!({"framework": framework, "replicas": 2}),
            opening: "",
            programs: 2,
            tasks,
            speakers: tasks,
        }
    }

    fn plain() -> Self {
        Self {
            operators: &[],
            fields: json!({}),
            opening: "",
            programs: 1,
            tasks: &["main"],
            speakers: &["main"],
        }
    }

    fn job_set() -> Self {
        Self::of_two_pods("jobset", &[Operator::JobSet], &["worker-0", "worker-1"])
    }

    fn train_job() -> Self {
        let operators = &[Operator::Trainer, Operator::JobSet];
        let mut subject = Self::of_two_pods("trainjob", operators, &["node-0", "node-1"]);
        // An update by Kueue would drop these two, and Trainer refuses such a change.
        subject.fields["gracePeriod"] = "20s".into();
        subject.fields["env"] = json!({"EMPTY": ""});
        subject
    }

    fn pytorch() -> Self {
        Self::of_two_pods("pytorch", &[Operator::Training], &["master-0", "worker-0"])
    }

    fn mpi() -> Self {
        let mut fields = json!({"framework": "mpi", "replicas": 2});
        let mut opening =
            "for host in $(cut -d ' ' -f 1 /etc/mpi/hostfile); do ping -c 1 $host; done";
        if are_operators_real() {
            fields["image"] = setting("REGATTA_TEST_MPI_IMAGE").into();
            opening = "mpirun --allow-run-as-root hostname";
        }
        Self {
            operators: &[Operator::Mpi],
            fields,
            opening,
            programs: 1,
            tasks: &["launcher-0", "worker-0", "worker-1"],
            speakers: &["launcher-0"],
        }
    }

    fn ray() -> Self {
        let mut fields = json!({"framework": "ray", "roles": {"head": {}, "worker": {}}});
        if are_operators_real() {
            let small_store = "100000000";
            let real = json!({
                "image": setting("REGATTA_TEST_RAY_IMAGE"),
                "resources": {"memory": "3Gi"},
                "options": {
                    "rayStartParams.head.object-store-memory": small_store,
                    "rayStartParams.worker.object-store-memory": small_store,
                },
            });
            fields = with(fields, real);
        }
        Self {
            operators: &[Operator::KubeRay],
            fields,
            opening: "",
            programs: 1,
            tasks: &["head-0", "submitter-0", "worker-0"],
            speakers: &["submitter-0"],
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Admission {
    Alone,
    UnderKueue,
}

struct Stage {
    subject: Subject,
    namespace: Namespace,
    server: Server,
    marks: Marks,
    kueue: Option<LocalQueue>,
}

impl Stage {
    /// Submits a program that marks its start with its attempt, and waits for its peers' marks.
    async fn submit(&self, name: &str, script: &str) -> String {
        let Subject {
            opening, programs, ..
        } = self.subject;
        let command = format!(
            "{opening}
            echo $REGATTA_ATTEMPT >> /marks/{name}
            until [ $(grep -c $REGATTA_ATTEMPT /marks/{name}) -ge {programs} ]; do sleep 0.2; done
            {script}"
        );
        let common = json!({"volumes": Marks::volumes(), "retry": {"infrastructure": 0}});
        let fields = with(common, self.subject.fields.clone());
        self.server.submit(with(job(command), fields)).await
    }

    async fn hears_from_all(&self, id: &str, line: &str) {
        for task in self.subject.speakers {
            let prefix = match self.subject.tasks {
                [_] => String::new(),
                _ => format!("[{task}] "),
            };
            self.server.logged(id, &format!("{prefix}{line}\n")).await;
        }
    }

    /// Checks that each of these attempts, and no other, has started each program once.
    async fn assert_ran_once_in(&self, id: &str, name: &str, attempts: &[&str]) {
        self.namespace.is_cleared_of(id).await;
        let mut expected = attempts.repeat(self.subject.programs);
        expected.sort();
        assert_eq!(self.marks.read(name), expected, "{name}");
    }

    async fn succeeds_with_whole_logs(&self) {
        // containerd drops the output that it has not read when a container ends.
        let script = "for word in one two; do echo said $word; done; seq 3000; sleep 2";
        let id = self.submit("success", script).await;
        self.server.reaches(&id, "succeeded").await;
        let numbers: Vec<String> = (1..=3000).map(|number| number.to_string()).collect();
        let output = format!("said one\nsaid two\n{}\n", numbers.join("\n"));
        for task in self.subject.speakers {
            let log = self.server.log(&id, &format!("task={task}")).await;
            assert_holds(&log, &output);
        }
        assert_eq!(self.server.runs(&id, "/logsComplete").await, json!([true]));
        let names = column(&self.server.history(&id, "tasks").await, "/name");
        let mut names: Vec<&str> = items(&names).iter().map(text).collect();
        names.sort();
        assert_eq!(names, self.subject.tasks);
        self.assert_ran_once_in(&id, "success", &["1"]).await;
    }

    async fn fails_once_with_its_exit_code(&self) {
        // One program fails, and any other would run on.
        let script = "mkdir /marks/culprit 2>/dev/null || exec sleep 600; echo no data; exit 3";
        let id = self.submit("failure", script).await;
        let failed = self.server.reaches(&id, "failed").await;
        assert_eq!(failed["exitCode"], 3, "{failed:#}");
        assert_holds(&self.server.log(&id, "").await, "no data\n");
        self.assert_ran_once_in(&id, "failure", &["1"]).await;
    }

    async fn is_cancelled(&self) {
        let id = self.submit("cancel", "echo at work; exec sleep 600").await;
        self.hears_from_all(&id, "at work").await;
        self.server.act(&id, "cancel").await;
        self.server.reaches(&id, "cancelled").await;
        assert_eq!(self.namespace.list("pods").await, json!([]));
        // Kueue may suspend a JobSet's Job as the JobSet goes, which deletes the pods unread.
        if self.kueue.is_none() {
            assert_eq!(self.server.runs(&id, "/logsComplete").await, json!([true]));
        }
        self.assert_ran_once_in(&id, "cancel", &["1"]).await;
    }

    async fn comes_back_once_after_a_preemption(&self) {
        let script = "[ $REGATTA_ATTEMPT = 2 ] || { echo at work; exec sleep 600; }";
        let id = self.submit("preemption", script).await;
        self.hears_from_all(&id, "at work").await;
        match &self.kueue {
            Some(queue) => queue.preempt().await,
            None => drop(self.server.act(&id, "preempt").await),
        }
        self.server.until(&id, "/attempts", 2).await;
        self.server.reaches(&id, "succeeded").await;
        let verdicts = self.server.runs(&id, "/outcome/verdict").await;
        assert_eq!(verdicts, json!(["preempted", "succeeded"]));
        self.assert_ran_once_in(&id, "preemption", &["1", "2"])
            .await;
    }
}

async fn live_four_lives(subject: Subject, admission: Admission) {
    let namespace = Namespace::create().await;
    let mut operators = subject.operators.to_vec();
    if admission == Admission::UnderKueue {
        operators.push(Operator::Kueue);
    }
    let _stand_ins = stand_ins::play(&namespace, &operators).await;
    let settings = json!({"clusterSettings": {"operators": "always"}});
    let server = namespace.server(settings).await;
    let mut kueue = None;
    if admission == Admission::UnderKueue {
        kueue = Some(LocalQueue::create(&namespace).await);
        let handover = json!({"kueue": kueue::QUEUE});
        server.patch("/queues/default", handover).await.expect(200);
    }
    let stage = Stage {
        marks: Marks::on(&server).await,
        subject,
        namespace,
        server,
        kueue,
    };
    stage.succeeds_with_whole_logs().await;
    stage.fails_once_with_its_exit_code().await;
    stage.is_cancelled().await;
    stage.comes_back_once_after_a_preemption().await;
}

#[tokio::test]
async fn a_plain_job_under_kueue() {
    live_four_lives(Subject::plain(), Admission::UnderKueue).await;
}

#[tokio::test]
async fn a_job_set_alone() {
    live_four_lives(Subject::job_set(), Admission::Alone).await;
}

#[tokio::test]
async fn a_job_set_under_kueue() {
    live_four_lives(Subject::job_set(), Admission::UnderKueue).await;
}

#[tokio::test]
async fn a_train_job_alone() {
    live_four_lives(Subject::train_job(), Admission::Alone).await;
}

#[tokio::test]
async fn a_train_job_under_kueue() {
    live_four_lives(Subject::train_job(), Admission::UnderKueue).await;
}

#[tokio::test]
async fn a_pytorch_job_alone() {
    live_four_lives(Subject::pytorch(), Admission::Alone).await;
}

#[tokio::test]
async fn a_pytorch_job_under_kueue() {
    live_four_lives(Subject::pytorch(), Admission::UnderKueue).await;
}

#[tokio::test]
async fn an_mpi_job_alone() {
    let _crd = MPI_CRD.lock().await;
    live_four_lives(Subject::mpi(), Admission::Alone).await;
}

#[tokio::test]
async fn an_mpi_job_under_kueue() {
    let _crd = MPI_CRD.lock().await;
    live_four_lives(Subject::mpi(), Admission::UnderKueue).await;
}

#[tokio::test]
async fn a_ray_job_alone() {
    live_four_lives(Subject::ray(), Admission::Alone).await;
}

#[tokio::test]
async fn a_ray_job_under_kueue() {
    live_four_lives(Subject::ray(), Admission::UnderKueue).await;
}
