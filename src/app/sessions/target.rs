//! Finds the container that a session is for, or says what to do in its place.

use regatta_model::auth::Caller;
use regatta_model::job::JobState;
use regatta_model::job::run::{Container, ContainerKind, ContainerState, RunId, Task, TaskState};
use regatta_model::protocol::SessionOffer;
use regatta_model::text::{list, unknown};
use uuid::Uuid;

use super::Sessions;
use crate::app::auth::authorize::{Action, authorize_job};
use crate::app::{Error, Result};
use crate::db::jobs::JobStatus;
use crate::db::runs::{self, tasks};
use crate::db::{Connection, clusters, jobs};

pub struct Target {
    pub(super) cluster: String,
    pub(super) task: String,
    pub(super) offer: SessionOffer,
}

impl Sessions {
    pub async fn target(&self, caller: &Caller, id: &str, task: Option<&str>) -> Result<Target> {
        let mut connection = self.db.main.acquire().await?;
        let job = authorize_job(
            caller,
            Action::Enter,
            id,
            jobs::status(&mut connection, id).await?,
        )?;
        let run = RunId {
            job: id.to_owned(),
            attempt: job.attempts,
        };
        let Some(place) = runs::place_of_live(&mut connection, &run).await? else {
            return Err(nothing_runs(&job));
        };
        check_cluster(&mut connection, &place.cluster).await?;

        let all_tasks = tasks::of_run(&mut connection, &run).await?;
        let culprit = place.hold.and_then(|hold| Some(hold.outcome.failure?.task));
        let chosen =
            choose(&all_tasks, task, culprit.as_deref())?.ok_or_else(|| nothing_runs(&job))?;
        let main = running_main(chosen).ok_or_else(|| Error::Conflict {
            code: "wrong_state",
            detail: format!("Task {} is not running ({}).", chosen.name, chosen.message),
        })?;
        Ok(Target {
            cluster: place.cluster,
            task: chosen.name.clone(),
            offer: SessionOffer {
                id: Uuid::new_v4(),
                run,
                namespace: place.namespace,
                pod: chosen.pod.clone(),
                pod_uid: chosen.uid.clone(),
                container: main.name.clone(),
            },
        })
    }
}

fn nothing_runs(job: &JobStatus) -> Error {
    let advice = match job.state {
        JobState::Queued | JobState::Starting => {
            format!("It can be entered once it runs. {}", job.reason.message)
        }
        JobState::Suspended => "It can be entered once it has been resumed, and runs.".to_owned(),
        JobState::Failed => {
            "Its pods are gone. Run it again with `--hold-on-failure 30m` to keep them for a shell."
                .to_owned()
        }
        _ => "Its programs have ended. Its log and its outputs are kept.".to_owned(),
    };
    Error::Conflict {
        code: "wrong_state",
        detail: format!("The job is {}. {advice}", job.state),
    }
}

async fn check_cluster(connection: &mut Connection, name: &str) -> Result<()> {
    let found = clusters::named(connection, Some(name)).await?.pop();
    let cluster = found.ok_or_else(|| Error::not_found("cluster", name))?;
    let detail = match cluster.trouble() {
        Some(trouble) => format!("Cluster {name} is out of reach: {trouble}."),
        None if !cluster.info.sessions => {
            format!(
                "The executor of cluster {name} is too old for sessions. An administrator can upgrade it."
            )
        }
        None => return Ok(()),
    };
    Err(Error::Conflict {
        code: "cluster_unreachable",
        detail,
    })
}

fn running_main(task: &Task) -> Option<&Container> {
    let main = task
        .containers
        .iter()
        .find(|container| container.kind == ContainerKind::Main)?;
    (main.state == ContainerState::Running && task.state != TaskState::Removed).then_some(main)
}

/// `culprit` is the task whose failure a held run has. Returns `None` if no task is running.
fn choose<'a>(
    tasks: &'a [Task],
    wanted: Option<&str>,
    culprit: Option<&str>,
) -> Result<Option<&'a Task>> {
    if let Some(wanted) = wanted.filter(|_| !tasks.is_empty()) {
        // A pod that replaces another has the same task's name.
        let found = tasks
            .iter()
            .rfind(|task| task.name == wanted || task.pod == wanted);
        let names: Vec<&str> = tasks.iter().map(|task| task.name.as_str()).collect();
        return found
            .map(Some)
            .ok_or_else(|| Error::invalid("task", unknown("task", wanted, &names)));
    }
    let running: Vec<&Task> = tasks
        .iter()
        .filter(|task| running_main(task).is_some())
        .collect();
    if let Some(held) = running
        .iter()
        .find(|task| Some(task.name.as_str()) == culprit)
    {
        return Ok(Some(held));
    }
    if running.len() > 1 {
        let names = list(running.iter().map(|task| task.name.as_str()));
        return Err(Error::invalid(
            "task",
            format!("the job has several; choose one of {names} with --task"),
        ));
    }
    Ok(running.first().copied())
}
