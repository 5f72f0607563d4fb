//! Turns each member into a role of the job's spec, for a job that has no `extensionTemplate`.

use regatta_model::job::spec::{JobSpec, Role};
use serde_json::{Value, json};

use super::framework::Framework;
use super::{NamedMember, literal_words, ray, single, spark};
use crate::http::paddleflow::Result;

/// `members` must not be empty.
pub fn add_to_spec(
    spec: &mut JobSpec,
    framework: Framework,
    members: &[NamedMember],
) -> Result<()> {
    for named in members {
        let role = build_role(spec, framework, named)?;
        spec.roles.insert(named.role_name.clone(), role);
    }
    // A single job has no roles, so the settings of its one pod move up into the spec.
    let main_role = spec.roles.remove("main");
    if framework == Framework::Standalone
        && let Some(role) = main_role
    {
        return single::fill_spec(spec, role, &members[0].member);
    }

    spec.framework = Some(framework.name().to_owned());
    match framework {
        // PaddleFlow's scripts count one rank for each pod.
        Framework::PyTorch | Framework::Mpi => spec.processes_per_pod = Some(1),
        Framework::Spark => spark::use_driver_image(spec, members),
        _ => {}
    }
    Ok(())
}

/// Builds a member's role. Ray and Spark also take settings of the whole job from their members.
fn build_role(spec: &mut JobSpec, framework: Framework, named: &NamedMember) -> Result<Role> {
    let member = &named.member;
    let mut command = None;
    let mut container = json!({"workingDir": member.working_dir()});
    match framework {
        Framework::Ray => ray::fill_spec(spec, named, &mut container)?,
        Framework::Spark => spark::fill_spec(spec, member)?,
        _ => {
            command = member.container_command();
            // Without a command, the arguments go to the image's entry point.
            if command.is_none() && !member.args.is_empty() {
                container["args"] = literal_words(&member.args);
            }
        }
    }
    Ok(Role {
        replicas: Some(member.replicas),
        image: member.image.clone(),
        command,
        env: member.container_env(),
        resources: member.resources.clone(),
        limits: member.limits.clone(),
        pod_template: pod_template(container),
        ..Role::default()
    })
}

/// Wraps a container's settings in a pod template, unless none of them is set.
fn pod_template(container: Value) -> Option<Value> {
    if container.as_object()?.values().all(Value::is_null) {
        return None;
    }
    Some(json!({"spec": {"containers": [container]}}))
}
