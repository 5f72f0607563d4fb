//! Kubeflow Trainer's TrainJob.
//!
//! Its pods come from a training runtime in the cluster, which a submission cannot see. The shared
//! code therefore edits a stand-in template, which ends up in `spec.trainer` and a runtime patch.

use regatta_model::job::completion::Completion;
use regatta_model::problem::ValidationErrors;
use serde_json::{Value, json};

use super::jobset;
use super::overrides::Overrides;
use super::runtime::{PodGroupMaker, Runtime, STAND_IN, STAND_IN_FIELD};
use crate::json::Json;
use crate::layout::Layout;
use crate::pod::{DEFAULT_GRACE_SECONDS, overlay, shell};
use crate::policy::checks;
use crate::workload::{HostNames, HostPattern, Kind, PodSet, Status};

pub const KIND: Kind = Kind {
    api_version: "trainer.kubeflow.org/v1alpha1",
    name: "TrainJob",
    plural: "trainjobs",
};

const SHAPE: &str = "
    runtimeRef!{apiGroup kind name!}
    activeDeadlineSeconds:int managedBy suspend:bool
    initializer{
        dataset{env[]:env secretRef{name} storageUri}
        model{env[]:env secretRef{name} storageUri}
    }
    trainer{
        image command[] args[] env[]:env numNodes:int numProcPerNode:any resourcesPerNode:resources
    }
    runtimePatches[]{
        manager! time
        trainingRuntimeSpec{template{
            metadata:metadata
            spec{replicatedJobs[]{name! template{metadata:metadata spec{template:pod}}}}
        }}
    }";

/// Trainer gives this name to its one role, and to that role's main container.
const NODE: &str = "node";
const NUM_NODES: &str = "/spec/trainer/numNodes";
const MAIN_CONTAINER: &str = "/spec/containers/0";
/// Maps the fields of the main container that `spec.trainer` has to their names there.
const TRAINER_FIELDS: [(&str, &str); 5] = [
    ("image", "image"),
    ("command", "command"),
    ("args", "args"),
    ("env", "env"),
    ("resources", "resourcesPerNode"),
];
/// A runtime patch can set these fields of a pod's spec.
const PATCHABLE_IN_POD: [&str; 10] = [
    "affinity",
    "containers",
    "imagePullSecrets",
    "nodeSelector",
    "schedulingGates",
    "securityContext",
    "serviceAccountName",
    "terminationGracePeriodSeconds",
    "tolerations",
    "volumes",
];
/// A runtime patch can set these fields of a container.
const PATCHABLE_IN_CONTAINER: [&str; 3] = ["name", "securityContext", "volumeMounts"];
/// Regatta sets these fields by itself, and a TrainJob can do without them.
const DISPENSABLE: [&str; 5] = [
    "restartPolicy",
    "enableServiceLinks",
    "shareProcessNamespace",
    "priorityClassName",
    "imagePullPolicy",
];

/// JobSet has the kubelet restart a container that fails, and a TrainJob cannot turn that off. With
/// this prelude a second start only waits, until Regatta has seen the failure and stops the pod.
///
/// The mark is in `/dev/shm`, which lasts as long as the pod. A volume would not reach the pod of a
/// runtime that runs the command in a launcher.
const START_ONCE: &str = r#"mark="/dev/shm/.regatta-$REGATTA_JOB_ID-$REGATTA_ATTEMPT-$JOB_COMPLETION_INDEX"
if [ -e "$mark" ]; then
    trap 'exit 143' TERM
    while :; do sleep 3600 & wait; done
fi
true > "$mark""#;
/// The keys of these maps are the user's own words, and an empty value means something there.
const FREE_MAPS: [&str; 4] = ["labels", "annotations", "nodeSelector", "matchLabels"];

pub struct TrainJob;

/// Takes the grace period out of the stand-in, and returns whether it had one. Kueue 0.19 does not
/// know that field, so its update would drop it, and Trainer could not pass that change on.
pub fn drop_grace_period(object: &mut Value) -> bool {
    let pointer = format!("{STAND_IN}/spec/terminationGracePeriodSeconds");
    object.remove(&pointer).is_some()
}

/// Removes the fields that Go leaves out when it writes the object back. Most of a TrainJob is
/// immutable, so with one of them in it, every update by Kueue would be refused.
fn drop_empty_fields(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_empty_fields),
        Value::Object(fields) => fields.retain(|key, field| {
            if !FREE_MAPS.contains(&key.as_str()) {
                drop_empty_fields(field);
            }
            let is_empty_list = field.as_array().is_some_and(Vec::is_empty);
            let is_default_access = key == "readOnly" && *field == false;
            !(*field == "" || is_empty_list || is_default_access)
        }),
        _ => {}
    }
}

/// Has the command change to its working directory, since a TrainJob has no field for that.
fn move_working_dir_into_command(template: &mut Value) {
    let command = template.at("/spec/containers/0/command").items().to_vec();
    if command.is_empty() {
        return;
    }
    let Some(folder) = template.remove("/spec/containers/0/workingDir") else {
        return;
    };
    let script = shell::literal(r#"cd "$0" && exec "$@""#);
    let mut wrapped = vec![json!("/bin/sh"), json!("-c"), json!(script), folder];
    wrapped.extend(command);
    *template.make("/spec/containers/0/command") = Value::Array(wrapped);
}

/// Keeps only the `patchable` fields of the map at `pointer`, and reports those that are missed.
fn keep_patchable(
    template: &mut Value,
    pointer: &str,
    patchable: &[&str],
    errors: &mut ValidationErrors,
) {
    let Some(Value::Object(fields)) = template.pointer_mut(pointer) else {
        return;
    };
    fields.retain(|_, value| !value.is_null());
    for key in fields.keys() {
        if !patchable.contains(&key.as_str()) && !DISPENSABLE.contains(&key.as_str()) {
            let message = format!(
                "a TrainJob cannot set a pod's `{key}`; set it in the runtime, or use framework \
                 pytorch"
            );
            errors.add("framework", message);
        }
    }
    fields.retain(|key, _| patchable.contains(&key.as_str()));
}

impl Runtime for TrainJob {
    fn kind(&self) -> Kind {
        KIND
    }

    fn operator(&self) -> Option<&'static str> {
        Some("Kubeflow Trainer 2.2 or later")
    }

    fn shape(&self) -> String {
        SHAPE.to_owned()
    }

    fn build(&self, layout: &Layout<'_>) -> Result<Value, ValidationErrors> {
        let role = &layout.roles[0];
        let mut template = role.template_with(NODE);
        // Trainer 2.2 has no place for a grace period, so one is sent only if the job asks for it.
        let grace = "/spec/terminationGracePeriodSeconds";
        if layout.spec.grace_period.is_none() && template.at(grace) == DEFAULT_GRACE_SECONDS {
            template.remove(grace);
        }
        Ok(json!({
            "runtimeRef": {"name": layout.option("runtime").unwrap_or("torch-distributed")},
            "trainer": {"numNodes": role.replicas, "numProcPerNode": layout.processes_per_pod()},
            STAND_IN_FIELD: template,
        }))
    }

    fn validate(&self, object: &Value, errors: &mut ValidationErrors) {
        checks::count(object, NUM_NODES, 1, errors);
        errors.nest(
            "spec.trainer.resourcesPerNode",
            checks::resources(object.at("/spec/trainer/resourcesPerNode")),
        );
    }

    /// The count and size are always written, so that the runtime's do not decide what is charged.
    fn take_over(&self, object: &mut Value, overrides: &mut Overrides) {
        if object.at(NUM_NODES).is_null() {
            overrides.warn(
                "spec.trainer.numNodes is 1, whatever the runtime says: a job is charged for what \
                 it states.",
            );
            *object.make(NUM_NODES) = 1.into();
        }
        let mut container = json!({"name": NODE});
        for (field, in_trainer) in TRAINER_FIELDS {
            let value = object.remove(&format!("/spec/trainer/{in_trainer}"));
            container.merge(&json!({field: value}));
        }
        if !shell::can_take_prelude(&container) && object.at(STAND_IN).is_null() {
            overrides.warn(
                "The kubelet restarts a TrainJob's program when it fails, so it may start once more \
                 before the run is stopped. Begin spec.trainer.command with `sh -c` to prevent that.",
            );
        }
        let from_trainer = json!({"spec": {"containers": [container]}});
        overlay::merge(object.make(STAND_IN), &from_trainer, NODE);
    }

    fn pod_sets(&self, object: &Value) -> Vec<PodSet> {
        let count = object.at(NUM_NODES).count().unwrap_or(1);
        vec![PodSet::at(object, NODE, count, STAND_IN.to_owned())]
    }

    fn completion(&self, object: &Value) -> Completion {
        Completion {
            gang: true,
            // Its runtime may have a success policy.
            awaits_verdict: true,
            spawned: Some(self.pod_selector(object.at("/metadata/name").text())),
            ..Default::default()
        }
    }

    /// Trainer 2.3 makes the JobSet again for as long as the TrainJob exists.
    fn heeds_deletion(&self) -> bool {
        false
    }

    fn host_names(&self, manifest: &Value) -> HostNames {
        HostNames {
            pods: vec![HostPattern::of_role(NODE, 2)],
            service: manifest.at("/metadata/name").as_str().map(str::to_owned),
        }
    }

    fn pod_selector(&self, name: &str) -> String {
        jobset::JobSet.pod_selector(name)
    }

    fn status(&self, object: &Value) -> Status {
        jobset::status_of_jobs(object, "Complete", object.at("/status/jobsStatus"))
    }

    /// Trainer makes the PodGroup, and reads its queue from the JobSet's annotations.
    fn hand_to_volcano(
        &self,
        object: &mut Value,
        queue: &str,
        overrides: &mut Overrides,
    ) -> PodGroupMaker {
        overrides.warn(
            "Volcano places a TrainJob's pods only if its runtime has `podGroupPolicy.volcano` and \
             `schedulerName: volcano`.",
        );
        let metadata = json!({"annotations": {"scheduling.volcano.sh/queue-name": queue}});
        object.make("/spec/runtimePatches").push(json!({
            "manager": "regatta.dev/volcano",
            "trainingRuntimeSpec": {"template": {"metadata": metadata}},
        }));
        PodGroupMaker::Operator
    }

    fn can_set(&self, field: &str) -> bool {
        PATCHABLE_IN_POD.contains(&field)
    }

    fn finish(&self, object: &mut Value, errors: &mut ValidationErrors) {
        let mut template = object.remove(STAND_IN).unwrap_or_default();
        move_working_dir_into_command(&mut template);
        let container = template.make(MAIN_CONTAINER);
        if shell::can_take_prelude(container) {
            shell::add_prelude(container, START_ONCE);
        }
        for (field, in_trainer) in TRAINER_FIELDS {
            let value = template.remove(&format!("{MAIN_CONTAINER}/{field}"));
            object.merge(&json!({"spec": {"trainer": {in_trainer: value}}}));
        }

        keep_patchable(&mut template, "/spec", &PATCHABLE_IN_POD, errors);
        keep_patchable(
            &mut template,
            MAIN_CONTAINER,
            &PATCHABLE_IN_CONTAINER,
            errors,
        );
        let job = json!({"name": NODE, "template": {"spec": {"template": template}}});
        let patch = json!({
            "manager": "regatta.dev/executor",
            "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [job]}}},
        });
        object.make("/spec/runtimePatches").push(patch);
        drop_empty_fields(&mut object["spec"]);
    }
}
