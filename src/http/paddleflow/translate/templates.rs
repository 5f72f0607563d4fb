//! Lays a job's members over its `extensionTemplate`, which is a whole Kubernetes object.
//!
//! The object has a *group* for each role, such as `spec.pytorchReplicaSpecs.Worker`, with a count
//! of replicas and a pod template. A member sets that count, and gives the group's containers its
//! image, resources, variables and command. A bare Pod is its own only group.

use std::collections::HashSet;

use regatta_model::StringMap;
use regatta_model::job::spec::Command;
use regatta_model::units::size::json_bytes;
use regatta_render::MAX_ESTIMATED_BYTES;
use serde_json::{Value, json};

use super::framework::Framework;
use super::members::Member;
use super::{NamedMember, literal_words, ray, refuse};
use crate::http::paddleflow::Result;

/// Returns the job's manifest.
pub fn overlay(
    mut template: Value,
    framework: Framework,
    members: &[NamedMember],
) -> Result<Value> {
    let kind = framework.template_kind();
    if template["kind"] != kind {
        return refuse(format!(
            "The `extensionTemplate` of this job must be a {kind}, and its kind is {}.",
            template["kind"]
        ));
    }
    if template["apiVersion"] == "ray.io/v1alpha1" {
        template["apiVersion"] = "ray.io/v1".into();
    }
    remove_scheduling_fields(&mut template);
    // A SparkApplication has no lists of containers to fill, so it is taken as it is.
    if framework == Framework::Spark {
        return Ok(template);
    }

    let mut overlay = Overlay {
        template,
        framework,
        ray_worker_groups: 0,
        filled_bytes: 0,
    };
    for named in members {
        overlay.add_member(named)?;
    }
    Ok(overlay.template)
}

/// Removes the fields that PaddleFlow would overwrite for its own scheduler. In Regatta, the queue
/// decides these things.
fn remove_scheduling_fields(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            let is_pod_spec = fields.contains_key("containers");
            if is_pod_spec {
                fields.remove("schedulerName");
                fields.remove("priorityClassName");
                fields.remove("restartPolicy");
            }
            fields.remove("schedulingPolicy");
            for field in fields.values_mut() {
                remove_scheduling_fields(field);
            }
        }
        Value::Array(items) => {
            for item in items {
                remove_scheduling_fields(item);
            }
        }
        _ => {}
    }
}

/// A template that is being filled, one member at a time.
struct Overlay {
    template: Value,
    framework: Framework,
    /// How many of Ray's worker groups are filled. They are matched to members by their order.
    ray_worker_groups: usize,
    /// The size of the containers that are filled. Each gets a copy of its member's settings, so a
    /// small request could otherwise grow into a huge object.
    filled_bytes: usize,
}

impl Overlay {
    fn add_member(&mut self, named: &NamedMember) -> Result<()> {
        let NamedMember { role_name, member } = named;
        if self.framework == Framework::Standalone {
            return self.fill_containers("/spec/containers", member);
        }
        let group_pointer = self.next_group_pointer(role_name);
        let containers_pointer = format!("{group_pointer}/template/spec/containers");
        self.fill_containers(&containers_pointer, member)?;
        // Ray's head is always one pod, and its group has no count.
        if role_name != ray::HEAD
            && let Some(Value::Object(group)) = self.template.pointer_mut(&group_pointer)
        {
            group.insert("replicas".to_owned(), member.replicas.into());
        }
        if self.framework == Framework::Ray {
            ray::fill_template(&mut self.template, &group_pointer, named)?;
        }
        Ok(())
    }

    /// Returns the JSON pointer to the group of the next member, whose role is `role_name`.
    fn next_group_pointer(&mut self, role_name: &str) -> String {
        match self.framework {
            Framework::Ray if role_name == ray::HEAD => {
                "/spec/rayClusterSpec/headGroupSpec".to_owned()
            }
            Framework::Ray => {
                let index = self.ray_worker_groups;
                self.ray_worker_groups += 1;
                format!("/spec/rayClusterSpec/workerGroupSpecs/{index}")
            }
            // Paddle's own operator has a PaddleJob too, with the groups `ps` and `worker`.
            Framework::Paddle if self.template["apiVersion"] != "kubeflow.org/v1" => {
                let group = if role_name == "master" {
                    "ps"
                } else {
                    role_name
                };
                format!("/spec/{group}")
            }
            Framework::TensorFlow => format!("/spec/tfReplicaSpecs/{}", replica_type(role_name)),
            other => format!(
                "/spec/{}ReplicaSpecs/{}",
                other.name(),
                replica_type(role_name)
            ),
        }
    }

    fn fill_containers(&mut self, pointer: &str, member: &Member) -> Result<()> {
        let Some(mut containers) = containers_at(&mut self.template, pointer) else {
            return refuse(format!(
                "The `extensionTemplate` has no containers at {pointer}, for the role {}.",
                member.role
            ));
        };
        // In a bare Pod, only the first container is the member's.
        if self.framework == Framework::Standalone {
            containers = &mut containers[..1];
        }
        let settings = ContainerSettings::of(member);
        for container in containers {
            settings.apply_image_and_resources(container);
            settings.apply_env(container);
            // KubeRay writes its containers' commands itself.
            if self.framework != Framework::Ray {
                settings.apply_command(container);
            }
            self.filled_bytes += json_bytes(&*container);
            if self.filled_bytes > MAX_ESTIMATED_BYTES {
                return refuse(
                    "With a copy of its member's `env` and `command` in each container, the \
                     `extensionTemplate` makes a Kubernetes object of more than 1 MiB; shorten \
                     them, or use fewer containers.",
                );
            }
        }
        Ok(())
    }
}

/// Returns Kubeflow's name for a role, such as `Worker` or `PS`.
fn replica_type(role_name: &str) -> String {
    if role_name == "ps" {
        return "PS".to_owned();
    }
    let (initial, rest) = role_name.split_at_checked(1).unwrap_or_default();
    format!("{}{rest}", initial.to_uppercase())
}

/// Returns the list at `pointer`, if it holds one or more objects and nothing else.
fn containers_at<'a>(template: &'a mut Value, pointer: &str) -> Option<&'a mut [Value]> {
    let list = template.pointer_mut(pointer)?.as_array_mut()?;
    if list.is_empty() || !list.iter().all(Value::is_object) {
        return None;
    }
    Some(list.as_mut_slice())
}

/// What a member gives to each of its containers, worked out once for them all.
struct ContainerSettings<'a> {
    member: &'a Member,
    command: Option<Command>,
    resources: Value,
    env: StringMap,
}

impl<'a> ContainerSettings<'a> {
    fn of(member: &'a Member) -> Self {
        let requests = member.resources.to_kubernetes();
        let mut limits = member.limits.to_kubernetes();
        // Kubernetes gives a container a device only if it is among the limits.
        for (&name, &amount) in &requests {
            if name.contains('/') {
                limits.insert(name, amount);
            }
        }
        Self {
            member,
            command: member.container_command(),
            resources: json!({"requests": requests, "limits": limits}),
            env: member.container_env(),
        }
    }

    fn apply_image_and_resources(&self, container: &mut Value) {
        if let Some(image) = &self.member.image {
            container["image"] = image.as_str().into();
        }
        container["resources"] = self.resources.clone();
    }

    /// The container's own variables win over the member's, and come after them.
    fn apply_env(&self, container: &mut Value) {
        let own: Vec<Value> = container["env"].as_array().cloned().unwrap_or_default();
        let own_names: HashSet<&str> = own
            .iter()
            .filter_map(|variable| variable["name"].as_str())
            .collect();
        let mut env = Vec::new();
        for (name, value) in &self.env {
            if !own_names.contains(name.as_str()) {
                env.push(json!({"name": name, "value": value.replace('$', "$$")}));
            }
        }
        env.extend(own);
        container["env"] = Value::Array(env);
    }

    fn apply_command(&self, container: &mut Value) {
        match &self.command {
            Some(Command::Argv(words)) => {
                container["command"] = literal_words(words);
                container["args"] = Value::Null;
            }
            Some(Command::Shell(script)) => {
                let words = ["sh".to_owned(), "-c".to_owned(), script.clone()];
                container["command"] = literal_words(&words);
                container["args"] = Value::Null;
            }
            None if !self.member.args.is_empty() => {
                container["args"] = literal_words(&self.member.args);
            }
            None => {}
        }
        if let Some(folder) = self.member.working_dir() {
            container["workingDir"] = folder.into();
        }
    }
}
