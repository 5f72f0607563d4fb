//! Laying a job's members over its `extensionTemplate`.

use std::collections::HashSet;

use regatta_model::StringMap;
use regatta_model::job::spec::Command;
use regatta_model::units::size::json_bytes;
use regatta_render::MAX_ESTIMATED_BYTES;
use serde_json::{Value, json};

use super::members::{Member, refuse};
use super::{environment, ray_environment, ray_parameters};
use crate::http::paddleflow::Answer;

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
    let mut filled_bytes = 0;
    for (role, member) in members.filter(|_| kind != "SparkApplication") {
        let title = if role == "ps" {
            "PS".to_owned()
        } else {
            format!(
                "{}{}",
                role.get(..1).unwrap_or_default().to_uppercase(),
                role.get(1..).unwrap_or_default()
            )
        };
        let place = match (kind, role) {
            ("Pod", _) => String::new(),
            ("RayJob", "head") => "/spec/rayClusterSpec/headGroupSpec".to_owned(),
            ("RayJob", _) => {
                format!(
                    "/spec/rayClusterSpec/workerGroupSpecs/{}",
                    worker_groups.next().unwrap_or_default()
                )
            }
            ("PaddleJob", _) if object["apiVersion"] != "kubeflow.org/v1" => {
                format!("/spec/{}", role.replace("master", "ps"))
            }
            _ => format!(
                "/spec/{}ReplicaSpecs/{title}",
                framework.replace("tensorflow", "tf")
            ),
        };
        let containers = if kind == "Pod" {
            "/spec/containers".to_owned()
        } else {
            format!("{place}/template/spec/containers")
        };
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
        let filling = Filling::of(member);
        for container in list
            .iter_mut()
            .take(if kind == "Pod" { 1 } else { usize::MAX })
        {
            filling.apply(container);
            if kind != "RayJob" {
                filling.apply_command(container);
            }
            filled_bytes += json_bytes(&*container);
            if filled_bytes > MAX_ESTIMATED_BYTES {
                return refuse(
                    "With a copy of its member's `env` and `command` in each container, the `extensionTemplate` makes \
                     a Kubernetes object of more than 1 MiB; shorten them, or use fewer containers.",
                );
            }
        }
        if let Some(group) = object
            .pointer_mut(&place)
            .filter(|group| group.is_object() && kind != "Pod" && role != "head")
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
                fields.retain(|key, _| {
                    !["schedulerName", "priorityClassName", "restartPolicy"].contains(&key.as_str())
                });
            }
            fields.remove("schedulingPolicy");
            fields.values_mut().for_each(leave_scheduling_to_the_queue);
        }
        Value::Array(items) => items.iter_mut().for_each(leave_scheduling_to_the_queue),
        _ => {}
    }
}

/// What a member gives to each of its containers, worked out once for them all.
struct Filling<'a> {
    member: &'a Member,
    program: Option<Command>,
    resources: Value,
    env: StringMap,
}

impl<'a> Filling<'a> {
    fn of(member: &'a Member) -> Self {
        // A device can only be asked for as a limit.
        let mut limits = member.limits.to_kubernetes();
        limits.extend(
            member
                .resources
                .to_kubernetes()
                .into_iter()
                .filter(|(name, _)| name.contains('/')),
        );
        let resources = json!({"requests": member.resources.to_kubernetes(), "limits": limits});
        Self {
            member,
            program: member.program(),
            resources,
            env: environment(member),
        }
    }

    /// The container's own variables win over the member's, and come after them.
    fn apply(&self, container: &mut Value) {
        if let Some(image) = &self.member.image {
            container["image"] = image.as_str().into();
        }
        container["resources"] = self.resources.clone();
        let own: Vec<Value> = container["env"].as_array().cloned().unwrap_or_default();
        let own_names: HashSet<&str> = own
            .iter()
            .filter_map(|variable| variable["name"].as_str())
            .collect();
        let added = self
            .env
            .iter()
            .filter(|(name, _)| !own_names.contains(name.as_str()));
        container["env"] = added
            .map(|(name, value)| json!({"name": name, "value": value.replace('$', "$$")}))
            .chain(own.iter().cloned())
            .collect();
    }

    fn apply_command(&self, container: &mut Value) {
        match &self.program {
            Some(Command::Argv(words)) => {
                container["command"] = literal(words);
                container["args"] = Value::Null;
            }
            Some(Command::Shell(line)) => {
                container["command"] = literal(&["sh".to_owned(), "-c".to_owned(), line.clone()]);
                container["args"] = Value::Null;
            }
            None if !self.member.args.is_empty() => container["args"] = literal(&self.member.args),
            None => {}
        }
        if let Some(folder) = self.member.work_folder() {
            container["workingDir"] = folder.into();
        }
    }
}

fn fill_ray(object: &mut Value, place: &str, role: &str, member: &Member) -> Answer<()> {
    if let Some(group) = object.pointer_mut(place).and_then(Value::as_object_mut) {
        let mut parameters = group
            .get("rayStartParams")
            .and_then(Value::as_object)
            .cloned()
            .unwrap_or_default();
        parameters.extend(
            ray_parameters(member)?
                .into_iter()
                .map(|(key, value)| (key.to_owned(), value.into())),
        );
        group.insert("rayStartParams".to_owned(), parameters.into());
        for (field, variable) in [
            ("minReplicas", "RAY_JOB_WORKER_MIN_REPLICAS"),
            ("maxReplicas", "RAY_JOB_WORKER_MAX_REPLICAS"),
        ] {
            let count = member
                .variable(variable)
                .and_then(|text| text.parse::<u32>().ok())
                .unwrap_or(member.replicas);
            group.extend((role != "head").then(|| (field.to_owned(), count.into())));
        }
    }
    if let Some(spec) = object["spec"].as_object_mut().filter(|_| role == "head") {
        let given = [
            ("entrypoint", member.line()),
            ("runtimeEnvYAML", ray_environment(member)),
        ];
        spec.extend(
            given
                .into_iter()
                .filter_map(|(field, text)| Some((field.to_owned(), text?.into()))),
        );
    }
    Ok(())
}
