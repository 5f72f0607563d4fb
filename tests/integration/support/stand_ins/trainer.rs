//! Kubeflow Trainer, whose runtime names no restart policy and no limit of retries. It makes one
//! JobSet, and passes that JobSet's state on. The real one makes the JobSet again even while the
//! TrainJob is being deleted. This one is too slow to win that race, so it refuses such a TrainJob.

use serde_json::{Value, json};

use super::scene::{Scene, has_condition, is_being_deleted, name_of};
use crate::support::operators::{JOB_SET, TRAIN_JOB, owned_by};
use crate::support::{items, with};

pub async fn reconcile(scene: &Scene<'_>, train_job: &Value) {
    let is_suspended = train_job["spec"]["suspend"] == true;
    assert!(
        !is_being_deleted(train_job),
        "Trainer would make the JobSet again, and the program would start twice"
    );
    let sets = scene.all(JOB_SET.resource).await;
    let Some(set) = sets.iter().find(|set| name_of(set) == name_of(train_job)) else {
        return scene.create(JOB_SET.resource, job_set(train_job)).await;
    };
    if set["spec"]["suspend"] != is_suspended {
        let patch = json!({"spec": {"suspend": is_suspended}});
        scene.patch(JOB_SET.resource, set, patch).await;
    }
    let condition = if has_condition(set, "Completed") {
        "Complete"
    } else if has_condition(set, "Failed") {
        "Failed"
    } else if is_suspended {
        "Suspended"
    } else {
        "Resumed"
    };
    scene
        .set_condition(TRAIN_JOB, train_job, condition, json!({}))
        .await;
}

fn job_set(train_job: &Value) -> Value {
    let trainer = &train_job["spec"]["trainer"];
    let patch = items(&train_job["spec"]["runtimePatches"]).last().unwrap();
    let mut replicated =
        patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"][0].clone();
    let job = &mut replicated["template"]["spec"];
    job["parallelism"] = trainer["numNodes"].clone();
    job["completions"] = trainer["numNodes"].clone();
    let container = &mut job["template"]["spec"]["containers"][0];
    let of_trainer = json!({
        "image": trainer["image"],
        "command": trainer["command"],
        "env": trainer["env"],
        "resources": trainer["resourcesPerNode"],
    });
    *container = with(container.take(), of_trainer);
    json!({
        "apiVersion": JOB_SET.api_version(),
        "kind": JOB_SET.kind,
        "metadata": {
            "name": name_of(train_job),
            "ownerReferences": owned_by(train_job, TRAIN_JOB.api_version(), TRAIN_JOB.kind),
        },
        "spec": {"suspend": train_job["spec"]["suspend"], "replicatedJobs": [replicated]},
    })
}
