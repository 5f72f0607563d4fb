//! The JobSet controller, with the default that its webhook gives: a container that fails is
//! restarted. It makes a Job again whenever one is missing, and deletes the others when one fails.

use serde_json::{Value, json};

use super::scene::{Scene, has_condition, name_of};
use crate::support::operators::{JOB_SET, owned_by};
use crate::support::{items, text, with};

pub async fn reconcile(scene: &Scene<'_>, set: &Value) {
    let wanted = wanted_jobs(set);
    let jobs: Vec<&Value> = wanted
        .iter()
        .filter_map(|job| scene.job(name_of(job)))
        .collect();
    let is_complete = |job: &&Value| has_condition(job, "Complete");
    let has_failed = |job: &&Value| has_condition(job, "Failed");
    if has_condition(set, "Completed") || has_condition(set, "Failed") {
        for job in jobs
            .iter()
            .filter(|job| !is_complete(job) && !has_failed(job))
        {
            scene.delete("jobs", job).await;
        }
        return;
    }

    let is_suspended = set["spec"]["suspend"] == true;
    let condition = if jobs.iter().any(has_failed) {
        "Failed"
    } else if jobs.len() == wanted.len() && jobs.iter().all(is_complete) {
        "Completed"
    } else if is_suspended {
        "Suspended"
    } else {
        "StartupPolicyCompleted"
    };
    scene
        .set_condition(JOB_SET, set, condition, json!({}))
        .await;
    for job in &wanted {
        match scene.job(name_of(job)) {
            Some(existing) => scene.suspend_job(existing, is_suspended).await,
            None => scene.create("jobs", job.clone()).await,
        }
    }
}

fn wanted_jobs(set: &Value) -> Vec<Value> {
    let name = name_of(set);
    let mut jobs = Vec::new();
    for replicated in items(&set["spec"]["replicatedJobs"]) {
        let role = text(&replicated["name"]);
        for index in 0..replicated["replicas"].as_u64().unwrap_or(1) {
            let labels = json!({
                "jobset.sigs.k8s.io/jobset-name": name,
                "jobset.sigs.k8s.io/replicatedjob-name": role,
                "jobset.sigs.k8s.io/job-index": index.to_string(),
            });
            let defaults = json!({"spec": {
                "completionMode": "Indexed",
                "template": {"spec": {"restartPolicy": "OnFailure"}},
            }});
            let own = json!({
                "metadata": {
                    "name": format!("{name}-{role}-{index}"),
                    "labels": labels,
                    "ownerReferences": owned_by(set, JOB_SET.api_version(), JOB_SET.kind),
                },
                "spec": {
                    "suspend": set["spec"]["suspend"] == true,
                    "template": {"metadata": {"labels": labels}},
                },
            });
            jobs.push(with(with(defaults, replicated["template"].clone()), own));
        }
    }
    jobs
}
