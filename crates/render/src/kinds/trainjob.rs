//! Kubeflow Trainer's TrainJob. Its pods come from a runtime in the cluster, which a submission cannot see.

use regatta_model::problem::ValidationErrors;
use serde_json::{Value, json};

use super::{STAND_IN, jobset};
use crate::frameworks::Layout;
use crate::pod::{literal, overlay};
use crate::{Completion, Json, Kind, Overrides, PodSet, Runtime, Status, checks};

pub const KIND: Kind = Kind {
    api_version: "trainer.kubeflow.org/v1alpha1",
    name: "TrainJob",
    plural: "trainjobs",
};
const NODE: &str = "node";
/// The main container's fields that `trainer` has, with their names there.
const TRAINER_FIELDS: [(&str, &str); 5] = [
    ("image", "image"),
    ("command", "command"),
    ("args", "args"),
    ("env", "env"),
    ("resources", "resourcesPerNode"),
];
const PATCHABLE: [&str; 10] = [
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
/// What Regatta sets by itself and a TrainJob can do without.
const DISPENSABLE: [&str; 5] = [
    "restartPolicy",
    "enableServiceLinks",
    "shareProcessNamespace",
    "priorityClassName",
    "imagePullPolicy",
];

pub struct TrainJob;

impl Runtime for TrainJob {
    fn kind(&self) -> Kind {
        KIND
    }

    fn operator(&self) -> Option<&'static str> {
        Some("Kubeflow Trainer 2.2 or later")
    }

    fn shape(&self) -> String {
        "runtimeRef!{apiGroup kind name!} activeDeadlineSeconds:int managedBy suspend:bool
         initializer{dataset{env[]:env secretRef{name} storageUri} model{env[]:env secretRef{name} storageUri}}
         trainer{image command[] args[] env[]:env numNodes:int numProcPerNode:any resourcesPerNode:resources}
         runtimePatches[]{manager! time trainingRuntimeSpec{template{metadata:metadata
           spec{replicatedJobs[]{name! template{metadata:metadata spec{template:pod}}}}}}}"
            .to_owned()
    }

    fn build(&self, layout: &Layout<'_>) -> Result<Value, ValidationErrors> {
        let role = &layout.roles[0];
        Ok(json!({
            "runtimeRef": {"name": layout.option("runtime").unwrap_or("torch-distributed")},
            "trainer": {"numNodes": role.replicas, "numProcPerNode": layout.processes_per_pod()},
            &STAND_IN[1..]: role.template_with(NODE),
        }))
    }

    fn validate(&self, object: &Value, faults: &mut ValidationErrors) {
        checks::count(object, "/spec/trainer/numNodes", 1, faults);
        faults.nest(
            "spec.trainer.resourcesPerNode",
            checks::resources(object.at("/spec/trainer/resourcesPerNode")),
        );
    }

    /// The count and size are always written, so that they and not the runtime's decide what is charged.
    fn take_over(&self, object: &mut Value, overrides: &mut Overrides) {
        if object.at("/spec/trainer/numNodes").is_null() {
            overrides.warnings.push(
                "spec.trainer.numNodes is 1, whatever the runtime says: a job is charged for what it states."
                    .to_owned(),
            );
            *object.make("/spec/trainer/numNodes") = 1.into();
        }
        let mut container = json!({"name": NODE});
        for (field, in_trainer) in TRAINER_FIELDS {
            container.merge(&json!({field: object.remove(&format!("/spec/trainer/{in_trainer}"))}));
        }
        overlay::merge(
            object.make(&format!("/spec{STAND_IN}")),
            &json!({"spec": {"containers": [container]}}),
            NODE,
        );
    }

    fn pod_sets(&self, object: &Value) -> Vec<PodSet> {
        vec![PodSet::at(
            object,
            NODE,
            object.at("/spec/trainer/numNodes").count().unwrap_or(1),
            format!("/spec{STAND_IN}"),
        )]
    }

    fn completion(&self, object: &Value) -> Completion {
        Completion {
            gang: true,
            spawned: Some(self.pod_selector(object.at("/metadata/name").text())),
            ..Default::default()
        }
    }

    fn pod_selector(&self, name: &str) -> String {
        jobset::JobSet.pod_selector(name)
    }

    fn status(&self, object: &Value) -> Status {
        jobset::status_of_jobs(object, "Complete", object.at("/status/jobsStatus"))
    }

    fn can_set(&self, field: &str) -> bool {
        PATCHABLE.contains(&field)
    }

    fn finish(&self, object: &mut Value, faults: &mut ValidationErrors) {
        let mut template = object
            .remove(&format!("/spec{STAND_IN}"))
            .unwrap_or_default();
        let command = template.at("/spec/containers/0/command").items().to_vec();
        if !command.is_empty()
            && let Some(folder) = template.remove("/spec/containers/0/workingDir")
        {
            // A TrainJob has no field for it.
            let change_folder = [
                json!("/bin/sh"),
                json!("-c"),
                json!(literal(r#"cd "$0" && exec "$@""#)),
                folder,
            ];
            *template.make("/spec/containers/0/command") =
                change_folder.into_iter().chain(command).collect();
        }
        for (field, in_trainer) in TRAINER_FIELDS {
            object.merge(
                &json!({"spec": {"trainer": {in_trainer: template.remove(&format!("/spec/containers/0/{field}"))}}}),
            );
        }
        for (pointer, kept) in [
            ("/spec", &PATCHABLE[..]),
            (
                "/spec/containers/0",
                &["name", "securityContext", "volumeMounts"],
            ),
        ] {
            let Some(fields) = template.pointer_mut(pointer).and_then(Value::as_object_mut) else {
                continue;
            };
            for key in fields.keys().filter(|key| {
                !kept.contains(&key.as_str())
                    && !DISPENSABLE.contains(&key.as_str())
                    && !fields[*key].is_null()
            }) {
                faults.add(
                    "framework",
                    format!("a TrainJob cannot set a pod's `{key}`; set it in the runtime, or use framework pytorch"),
                );
            }
            fields.retain(|key, value| kept.contains(&key.as_str()) && !value.is_null());
        }
        let node = json!({"name": NODE, "template": {"spec": {"template": template}}});
        object.make("/spec/runtimePatches").push(json!({"manager": "regatta.dev/executor", "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [node]}}}}));
    }
}
