//! What is special to a single job, which is one pod.

use regatta_model::job::spec::{JobSpec, Role};
use serde_json::{Value, json};

use super::members::Member;
use super::refuse;
use crate::http::paddleflow::Result;

/// Makes `role`, which was built from `member`, the whole job.
pub fn fill_spec(spec: &mut JobSpec, role: Role, member: &Member) -> Result<()> {
    spec.image = role.image;
    spec.command = role.command;
    spec.env = role.env;
    spec.resources = role.resources;
    spec.limits = role.limits;

    let mut pod = role.pod_template.unwrap_or_default();
    if let Some(node) = member.variable("K3S_NODE_NAME") {
        pod["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": node});
    }
    if member.variable("PF_PADDLE_PARA_JOB").is_some() {
        add_paddle_para(spec, &mut pod, member)?;
    }
    if !pod.is_null() {
        spec.pod_template = Some(pod);
    }
    Ok(())
}

/// Sets a job up for Paddle-Para, which lets jobs share a GPU through a file on their node.
fn add_paddle_para(spec: &mut JobSpec, pod: &mut Value, member: &Member) -> Result<()> {
    let config_file = member
        .variable("PF_PADDLE_PARA_CONFIG_FILE")
        .unwrap_or_default();
    let folder = match config_file.rsplit_once('/') {
        Some((folder, _)) if folder.starts_with('/') => folder,
        _ => {
            return refuse(
                "PF_PADDLE_PARA_CONFIG_FILE must be the absolute path of a file in a folder of \
                 the node.",
            );
        }
    };
    let priority = match member.variable("PF_PADDLE_PARA_PRIORITY") {
        Some(word) if word.eq_ignore_ascii_case("high") => "0",
        _ => "1",
    };
    let job_name = spec.name.clone().unwrap_or_default();

    spec.annotations.extend([
        ("paddle-para/job-name".to_owned(), job_name.clone()),
        ("paddle-para/priority".to_owned(), priority.to_owned()),
    ]);
    spec.env.extend([
        ("FLAGS_job_name".to_owned(), job_name),
        ("GPU_CONFIG_FILE".to_owned(), config_file.to_owned()),
    ]);
    pod["spec"]["volumes"] = json!([{
        "name": "paddle-para",
        "hostPath": {"path": folder, "type": "DirectoryOrCreate"},
    }]);
    pod["spec"]["containers"] = json!([{
        "workingDir": member.working_dir(),
        "volumeMounts": [{"name": "paddle-para", "mountPath": folder}],
    }]);
    Ok(())
}
