//! Argo's Workflow. Its steps become pods at run time, so it is charged for its largest step times its parallelism.

use regatta_model::problem::ValidationErrors;
use regatta_model::queue::policy::is_templated;
use regatta_model::units::resources::Resources;
use regatta_model::units::size::json_bytes;
use serde_json::{Value, json};

use super::{STAND_IN, failure};
use crate::checks::Choices;
use crate::frameworks::Layout;
use crate::pod::{overlay, request};
use crate::{Completion, Json, Kind, Overrides, Phase, PodSet, Runtime, Status, checks, limits};

pub const KIND: Kind = Kind {
    api_version: "argoproj.io/v1alpha1",
    name: "Workflow",
    plural: "workflows",
};
/// The parallelism of a workflow that sets none is its number of steps, up to this.
const DEFAULT_PARALLELISM: usize = 8;
const SHARED_SHAPE: &str = "activeDeadlineSeconds:any affinity:affinity automountServiceAccountToken:bool executor{serviceAccountName} hostAliases:any
    metrics:any nodeSelector:map parallelism:int podResources:resources podSpecPatch resourceClaims:any retryStrategy:any schedulerName
    securityContext:podSecurity serviceAccountName synchronization:any tolerations[]:toleration volumes[]:volume";
const STEP_SHAPE: &str = "name template templateRef:any inline:any arguments:any when withItems:any withParam withSequence:any continueOn:any hooks:any onExit";
/// A pod's fields that a workflow has, with their names there.
const POD_FIELDS: [(&str, &str); 11] = [
    ("nodeSelector", "nodeSelector"),
    ("tolerations", "tolerations"),
    ("affinity", "affinity"),
    ("volumes", "volumes"),
    ("imagePullSecrets", "imagePullSecrets"),
    ("schedulerName", "schedulerName"),
    ("priorityClassName", "podPriorityClassName"),
    ("serviceAccountName", "serviceAccountName"),
    ("securityContext", "securityContext"),
    ("hostNetwork", "hostNetwork"),
    ("hostAliases", "hostAliases"),
];
/// A step that has one of these fields does not inherit the workflow's, and so needs its own copy of what is added.
const STEP_OVERRIDES: [&str; 2] = ["nodeSelector", "tolerations"];

pub struct Workflow;

/// The pointers to all templates, those written inline in steps too.
fn templates(object: &Value) -> Vec<String> {
    let mut found: Vec<_> = (0..object.at("/spec/templates").items().len())
        .map(|index| format!("/spec/templates/{index}"))
        .collect();
    let mut next = 0;
    while let Some(template) = found.get(next).cloned() {
        found.extend(
            steps(object, &template)
                .into_iter()
                .map(|step| format!("{step}/inline"))
                .filter(|inline| object.at(inline).is_object()),
        );
        next += 1;
    }
    found
}

fn steps(object: &Value, template: &str) -> Vec<String> {
    let each = |list: String| {
        (0..object.at(&list).items().len()).map(move |index| format!("{list}/{index}"))
    };
    each(format!("{template}/steps"))
        .flat_map(each)
        .chain(each(format!("{template}/dag/tasks")))
        .collect()
}

/// The pointers to a template's own containers.
fn containers(object: &Value, template: &str) -> Vec<String> {
    let set = (0..object
        .at(template)
        .at("/containerSet/containers")
        .items()
        .len())
        .map(|index| format!("/containerSet/containers/{index}"));
    let all = ["/container".to_owned(), "/script".to_owned()]
        .into_iter()
        .chain(set)
        .map(|place| format!("{template}{place}"));
    all.filter(|pointer| object.at(pointer).is_object())
        .collect()
}

fn bytes_copied_to_steps(object: &Value, pod: &Value) -> usize {
    let all = templates(object);
    let copied = |field: &str| {
        let copies = all
            .iter()
            .filter(|template| !object.at(template)[field].is_null())
            .count();
        copies.saturating_mul(json_bytes(&pod[field]))
    };
    STEP_OVERRIDES.into_iter().map(copied).sum()
}

impl Runtime for Workflow {
    fn kind(&self) -> Kind {
        KIND
    }

    fn operator(&self) -> Option<&'static str> {
        Some("Argo Workflows")
    }

    fn shape(&self) -> String {
        let template = format!(
            "{SHARED_SHAPE} name annotations:map metadata{{labels:map annotations:map}} inputs{{parameters:any artifacts:any}} outputs:any archiveLocation:any daemon:bool failFast:bool
             container{{+container}} script{{+container source}} containerSet{{containers![]{{+container dependencies[]}} retryStrategy:any volumeMounts[]:mount}}
             initContainers[]{{+container mirrorVolumeMounts:bool}} sidecars[]{{+container mirrorVolumeMounts:bool}}
             steps[][]{{{STEP_SHAPE}}} dag{{failFast:bool target tasks![]{{{STEP_SHAPE} dependencies[] depends}}}}
             data:any http:any memoize:any plugin:any resource:any suspend:any timeout pendingTimeout priorityClassName"
        );
        format!(
            "{SHARED_SHAPE} entrypoint templates[]{{{template}}} templateDefaults{{{template}}} workflowTemplateRef{{name clusterScope:bool}} arguments:any
             archiveLogs:bool artifactGC:any artifactRepositoryRef:any dnsConfig:any dnsPolicy executorPlugins:any hooks:any hostNetwork:bool
             imagePullSecrets[]{{name}} onExit podDisruptionBudget:any podGC:any podMetadata{{labels:map annotations:map}} podPriorityClassName priority:int
             shutdown suspend:bool ttlStrategy:any volumeClaimGC:any volumeClaimTemplates:any workflowMetadata:any"
        )
    }

    fn build(&self, layout: &Layout<'_>) -> Result<Value, ValidationErrors> {
        let mut template = layout.roles[0].template.clone();
        let mut step =
            json!({"name": "step", "container": template["spec"]["containers"][0].take()});
        let (sidecars, inits): (Vec<_>, Vec<_>) = template
            .remove("/spec/initContainers")
            .unwrap_or_default()
            .items()
            .iter()
            .cloned()
            .partition(|container| container["restartPolicy"] == "Always");
        let sidecars = sidecars.into_iter().map(|mut sidecar| {
            sidecar.remove("/restartPolicy");
            sidecar
        });
        step.merge(&json!({"initContainers": inits, "sidecars": Vec::from_iter(sidecars)}));
        template["spec"]["containers"] = json!([{"name": "main"}]);
        let mut spec = json!({"entrypoint": "step", "templates": [step], &STAND_IN[1..]: template});
        spec.merge(&json!({"serviceAccountName": layout.option("serviceAccount")}));
        Ok(spec)
    }

    fn validate(&self, object: &Value, faults: &mut ValidationErrors) {
        checks::count(object, "/spec/parallelism", 1, faults);
        if !object.at("/spec/workflowTemplateRef").is_null() {
            return;
        }
        let names: Choices<'_> = object
            .at("/spec/templates")
            .items()
            .iter()
            .map(|template| template["name"].text())
            .collect();
        if object.at("/spec/entrypoint").is_null() {
            faults.add("spec.entrypoint", "is required");
        }
        let mut references = vec!["/spec/entrypoint".to_owned(), "/spec/onExit".to_owned()];
        for template in templates(object) {
            references.extend(
                steps(object, &template)
                    .iter()
                    .map(|step| format!("{step}/template")),
            );
            for container in containers(object, &template) {
                if object.at(&container)["image"].is_null()
                    && object.at("/spec/templateDefaults").is_null()
                {
                    faults.add(
                        format!("{}.image", crate::contract::field_of(&container)),
                        "is required",
                    );
                }
                faults.nest(
                    &format!("{}.resources", crate::contract::field_of(&container)),
                    checks::resources(&object.at(&container)["resources"]),
                );
            }
        }
        references
            .iter()
            .filter(|pointer| !is_templated(object.at(pointer).text()))
            .for_each(|pointer| names.check(object, pointer, faults));
    }

    fn take_over(&self, object: &mut Value, overrides: &mut Overrides) {
        overrides.remove(object, "/spec/ttlStrategy", Overrides::CLEAN_UP);
        overrides.remove(object, "/spec/podGC", Overrides::CLEAN_UP);
        overrides.remove(object, "/spec/shutdown", "cancel the job to stop it");
        if object.at("/spec/parallelism").is_null() {
            let all: Vec<_> = templates(object)
                .iter()
                .flat_map(|template| steps(object, template))
                .collect();
            let loops = all.iter().any(|step| {
                ["withItems", "withParam", "withSequence"]
                    .iter()
                    .any(|field| !object.at(step)[field].is_null())
            });
            let parallelism = if loops {
                DEFAULT_PARALLELISM
            } else {
                all.len().clamp(1, DEFAULT_PARALLELISM)
            };
            if parallelism > 1 {
                overrides.warnings.push(format!(
                    "spec.parallelism is {parallelism}: a workflow is charged for that many of its largest step."
                ));
            }
            object["spec"]["parallelism"] = parallelism.into();
        }
        object.set_default(
            &format!("/spec{STAND_IN}/spec/containers"),
            json!([{"name": "main"}]),
        );
    }

    /// The stand-in asks for the largest step's size, so that what no step asks for is filled in there.
    fn pod_sets(&self, object: &Value) -> Vec<PodSet> {
        let defaults = request::of_pod(object.at(&format!("/spec{STAND_IN}/spec")));
        let mut inherits_pod_resources = false;
        let mut largest = Resources::default();
        for template in templates(object)
            .into_iter()
            .chain(["/spec/templateDefaults".to_owned()])
        {
            let own = containers(object, &template).into_iter().map(|pointer| {
                let mut container = object.at(&pointer).clone();
                request::fill_resources(container.make("/resources"), &defaults);
                container
            });
            let all: Vec<_> = own
                .chain(object.at(&template)["sidecars"].items().iter().cloned())
                .collect();
            let pod = json!({"containers": all, "initContainers": object.at(&template)["initContainers"]});
            largest.raise_to(&request::of_pod(&pod));
            match &object.at(&template)["podResources"] {
                own @ Value::Object(_) => largest.raise_to(&request::requested(own)),
                _ => inherits_pod_resources = true,
            }
        }
        if inherits_pod_resources {
            largest.raise_to(&request::requested(object.at("/spec/podResources")));
        }
        largest.fill_from(&defaults);
        let has_defaults = !defaults.is_empty()
            || object
                .at(&format!("/spec{STAND_IN}/spec/restartPolicy"))
                .is_string();
        let count = object.at("/spec/parallelism").count().unwrap_or(1);
        let requests: Option<Resources> = has_defaults.then_some(largest);
        vec![PodSet {
            role: "step".to_owned(),
            count,
            template: format!("/spec{STAND_IN}"),
            main_container: "main".to_owned(),
            requests,
        }]
    }

    fn main_container_count(&self, object: &Value) -> usize {
        templates(object)
            .iter()
            .map(|template| containers(object, template).len())
            .sum()
    }

    /// A step can create any kind of object, so its pods are sought by their owners alone.
    fn completion(&self, object: &Value) -> Completion {
        let creates_objects = templates(object)
            .iter()
            .any(|template| !object.at(template)["resource"].is_null());
        let selector = if creates_objects {
            String::new()
        } else {
            self.pod_selector(object.at("/metadata/name").text())
        };
        Completion {
            spawned: Some(selector),
            ..Default::default()
        }
    }

    fn starts_together(&self) -> bool {
        false
    }

    fn pod_selector(&self, name: &str) -> String {
        format!("workflows.argoproj.io/workflow={name}")
    }

    fn status(&self, object: &Value) -> Status {
        Status::of(match object.at("/status/phase").text() {
            "Succeeded" => Phase::Succeeded,
            "Failed" | "Error" => failure(object.at("/status/phase"), object.at("/status/message")),
            _ if object.at("/spec/suspend") == true => Phase::Suspended,
            "Running" => Phase::Running,
            _ => Phase::Pending,
        })
    }

    fn priority_class(&self, object: &Value) -> Option<String> {
        let places = [
            "/spec/podPriorityClassName".to_owned(),
            format!("/spec{STAND_IN}/spec/priorityClassName"),
        ];
        places
            .iter()
            .find_map(|place| object.at(place).as_str().map(str::to_owned))
    }

    fn finish(&self, object: &mut Value, faults: &mut ValidationErrors) {
        let mut template = object
            .remove(&format!("/spec{STAND_IN}"))
            .unwrap_or_default();
        if bytes_copied_to_steps(object, &template["spec"]) > limits::MAX_ESTIMATED_BYTES {
            return faults.nest("", limits::object_too_large("manifest"));
        }
        let mut additions = template["spec"]["containers"][0].take();
        let defaults = request::requested(&additions.remove("/resources").unwrap_or_default());
        additions.remove("/name");
        object.merge(&json!({"spec": {"podMetadata": template["metadata"]}}));
        for (field, in_workflow) in POD_FIELDS
            .into_iter()
            .filter(|(field, _)| !template["spec"][field].is_null())
        {
            overlay::merge(
                &mut object["spec"],
                &json!({in_workflow: template["spec"][field]}),
                "",
            );
        }
        for step in templates(object) {
            for field in STEP_OVERRIDES {
                if object.at(&step)[field].is_null() {
                    continue;
                }
                overlay::merge(
                    object.make(&step),
                    &json!({field: template["spec"][field]}),
                    "",
                );
            }
            for container in containers(object, &step) {
                overlay::merge(object.make(&container), &additions, "");
                request::fill_resources(object.make(&container).make("/resources"), &defaults);
            }
        }
    }
}
