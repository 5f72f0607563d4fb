//! Laying a job's members over its `extensionTemplate`.

use serde_json::{Value, json};

use super::Answer;
use super::members::{Member, refuse};
use super::translate::{environment, ray_environment, ray_parameters};
use crate::model::spec::Command;

/// Keeps the kubelet from expanding anything in them.
pub fn literal(words: &[String]) -> Value {
    words.iter().map(|word| word.replace('$', "$$")).collect()
}

/// `members` come with Regatta's names for their roles.
pub fn overlay<'a>(
    mut object: Value,
    framework: &str,
    members: impl Iterator<Item = (&'a str, &'a Member)>,
) -> Answer<Value> {
    let kind = match framework {
        "standalone" => "Pod",
        "paddle" => "PaddleJob",
        "pytorch" => "PyTorchJob",
        "tensorflow" => "TFJob",
        "mpi" => "MPIJob",
        "ray" => "RayJob",
        "spark" => "SparkApplication",
        _ => "Workflow",
    };
    if object["kind"] != kind {
        return refuse(format!(
            "The `extensionTemplate` of this job must be a {kind}, and its kind is {}.",
            object["kind"]
        ));
    }
    if object["apiVersion"] == "ray.io/v1alpha1" {
        object["apiVersion"] = "ray.io/v1".into();
    }
    leave_scheduling_to_the_queue(&mut object);
    let mut worker_groups = 0..;
    for (role, member) in members.filter(|_| kind != "SparkApplication") {
        let title = if role == "ps" {
            "PS".to_owned()
        } else {
            format!("{}{}", role.get(..1).unwrap_or_default().to_uppercase(), role.get(1..).unwrap_or_default())
        };
        let place = match (kind, role) {
            ("Pod", _) => String::new(),
            ("RayJob", "head") => "/spec/rayClusterSpec/headGroupSpec".to_owned(),
            ("RayJob", _) => {
                format!("/spec/rayClusterSpec/workerGroupSpecs/{}", worker_groups.next().unwrap_or_default())
            }
            ("PaddleJob", _) if object["apiVersion"] != "kubeflow.org/v1" => {
                format!("/spec/{}", role.replace("master", "ps"))
            }
            _ => format!("/spec/{}ReplicaSpecs/{title}", framework.replace("tensorflow", "tf")),
        };
        let containers =
            if kind == "Pod" { "/spec/containers".to_owned() } else { format!("{place}/template/spec/containers") };
        let Some(list) = object
            .pointer_mut(&containers)
            .and_then(Value::as_array_mut)
            .filter(|list| !list.is_empty() && list.iter().all(Value::is_object))
        else {
            return refuse(format!(
                "The `extensionTemplate` has no containers at {containers}, for the role {}.",
                member.role
            ));
        };
        list.iter_mut()
            .take(if kind == "Pod" { 1 } else { usize::MAX })
            .for_each(|container| fill(container, member, kind != "RayJob"));
        if let Some(group) =
            object.pointer_mut(&place).filter(|group| group.is_object() && kind != "Pod" && role != "head")
        {
            group["replicas"] = member.replicas.into();
        }
        if kind == "RayJob" {
            fill_ray(&mut object, &place, role, member)?;
        }
    }
    Ok(object)
}

/// PaddleFlow overwrites these with its own Volcano's.
fn leave_scheduling_to_the_queue(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            if fields.contains_key("containers") {
                fields
                    .retain(|key, _| !["schedulerName", "priorityClassName", "restartPolicy"].contains(&key.as_str()));
            }
            fields.remove("schedulingPolicy");
            fields.values_mut().for_each(leave_scheduling_to_the_queue);
        }
        Value::Array(items) => items.iter_mut().for_each(leave_scheduling_to_the_queue),
        _ => {}
    }
}

fn fill(container: &mut Value, member: &Member, runs_command: bool) {
    member.image.iter().for_each(|image| container["image"] = image.as_str().into());
    if runs_command {
        match member.program() {
            Some(Command::Argv(words)) => (container["command"], container["args"]) = (literal(&words), Value::Null),
            Some(Command::Shell(line)) => {
                (container["command"], container["args"]) =
                    (literal(&["sh".to_owned(), "-c".to_owned(), line]), Value::Null)
            }
            None if !member.args.is_empty() => container["args"] = literal(&member.args),
            None => {}
        }
        member.work_folder().iter().for_each(|folder| container["workingDir"] = (*folder).into());
    }
    // A device can only be asked for as a limit.
    let mut limits = member.limits.to_kubernetes();
    limits.extend(member.resources.to_kubernetes().into_iter().filter(|(name, _)| name.contains('/')));
    container["resources"] = json!({"requests": member.resources.to_kubernetes(), "limits": limits});
    let own = container["env"].as_array().cloned().unwrap_or_default();
    let added =
        environment(member).into_iter().filter(|(name, _)| own.iter().all(|variable| variable["name"] != *name));
    container["env"] = added
        .map(|(name, value)| json!({"name": name, "value": value.replace('$', "$$")}))
        .chain(own.iter().cloned())
        .collect();
}

fn fill_ray(object: &mut Value, place: &str, role: &str, member: &Member) -> Answer<()> {
    if let Some(group) = object.pointer_mut(place).and_then(Value::as_object_mut) {
        let mut parameters = group.get("rayStartParams").and_then(Value::as_object).cloned().unwrap_or_default();
        parameters.extend(ray_parameters(member)?.into_iter().map(|(key, value)| (key.to_owned(), value.into())));
        group.insert("rayStartParams".to_owned(), parameters.into());
        for (field, variable) in
            [("minReplicas", "RAY_JOB_WORKER_MIN_REPLICAS"), ("maxReplicas", "RAY_JOB_WORKER_MAX_REPLICAS")]
        {
            let count = member.variable(variable).and_then(|text| text.parse::<u32>().ok()).unwrap_or(member.replicas);
            group.extend((role != "head").then(|| (field.to_owned(), count.into())));
        }
    }
    if let Some(spec) = object["spec"].as_object_mut().filter(|_| role == "head") {
        let given = [("entrypoint", member.line()), ("runtimeEnvYAML", ray_environment(member))];
        spec.extend(given.into_iter().filter_map(|(field, text)| Some((field.to_owned(), text?.into()))));
    }
    Ok(())
}
