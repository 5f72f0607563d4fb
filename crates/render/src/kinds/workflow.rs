//! Argo's Workflow.
//!
//! Its steps become pods at run time, so it is charged for its largest step times its parallelism.
//! In this file a *template* is Argo's: the definition of a step. A workflow has no pod template,
//! so the shared code edits a stand-in, which is spread over the workflow's own fields at the end.

use regatta_model::job::completion::Completion;
use regatta_model::problem::ValidationErrors;
use regatta_model::queue::policy::is_templated;
use regatta_model::units::resources::Resources;
use regatta_model::units::size::json_bytes;
use serde_json::{Value, json};

use super::conditions::failure;
use super::overrides::Overrides;
use super::runtime::{Runtime, STAND_IN, STAND_IN_FIELD};
use crate::json::{Json, field_of};
use crate::layout::Layout;
use crate::limits;
use crate::pod::{overlay, request};
use crate::policy::{Choices, checks};
use crate::workload::{FailureCause, Kind, Phase, PodSet, Status};

pub const KIND: Kind = Kind {
    api_version: "argoproj.io/v1alpha1",
    name: "Workflow",
    plural: "workflows",
};

/// The parallelism of a workflow that sets none is its number of steps, up to this.
const DEFAULT_PARALLELISM: usize = 8;

/// The fields that both a workflow and a template have.
const SHARED_SHAPE: &str = "
    activeDeadlineSeconds:any affinity:affinity automountServiceAccountToken:bool
    executor{serviceAccountName} hostAliases:any metrics:any nodeSelector:map parallelism:int
    podResources:resources podSpecPatch resourceClaims:any retryStrategy:any schedulerName
    securityContext:podSecurity serviceAccountName synchronization:any tolerations[]:toleration
    volumes[]:volume";
/// The fields that both a step and a task of a DAG have.
const STEP_SHAPE: &str = "
    name template templateRef:any inline:any arguments:any when withItems:any withParam
    withSequence:any continueOn:any hooks:any onExit";

/// Maps the fields of a pod's spec that a workflow has to their names there.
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
/// A template that has one of these fields does not inherit the workflow's, and so needs its own
/// copy of what is added.
const TEMPLATE_OVERRIDES: [&str; 2] = ["nodeSelector", "tolerations"];
/// A step that has one of these fields runs many times.
const LOOP_FIELDS: [&str; 3] = ["withItems", "withParam", "withSequence"];

pub struct Workflow;

/// Returns the JSON pointer to each item of the list at `list`.
fn item_pointers(object: &Value, list: &str) -> Vec<String> {
    let count = object.at(list).items().len();
    (0..count).map(|index| format!("{list}/{index}")).collect()
}

/// Returns the pointers to all templates, including those that are written inline in steps.
fn templates(object: &Value) -> Vec<String> {
    let mut found = item_pointers(object, "/spec/templates");
    // An inline template can have inline templates in turn, so the list grows as it is searched.
    let mut searched = 0;
    while searched < found.len() {
        for step in steps(object, &found[searched]) {
            let inline = format!("{step}/inline");
            if object.at(&inline).is_object() {
                found.push(inline);
            }
        }
        searched += 1;
    }
    found
}

/// Returns the pointers to a template's steps and to the tasks of its DAG.
fn steps(object: &Value, template: &str) -> Vec<String> {
    let mut found = Vec::new();
    for group in item_pointers(object, &format!("{template}/steps")) {
        found.extend(item_pointers(object, &group));
    }
    found.extend(item_pointers(object, &format!("{template}/dag/tasks")));
    found
}

/// Returns the pointers to a template's own containers, as opposed to its sidecars.
fn containers(object: &Value, template: &str) -> Vec<String> {
    let mut found = vec![
        format!("{template}/container"),
        format!("{template}/script"),
    ];
    let container_set = format!("{template}/containerSet/containers");
    found.extend(item_pointers(object, &container_set));
    found.retain(|pointer| object.at(pointer).is_object());
    found
}

fn validate_container(object: &Value, pointer: &str, errors: &mut ValidationErrors) {
    let container = object.at(pointer);
    let field = field_of(pointer);
    if container["image"].is_null() && object.at("/spec/templateDefaults").is_null() {
        errors.add(format!("{field}.image"), "is required");
    }
    let of_resources = checks::resources(&container["resources"]);
    errors.nest(&format!("{field}.resources"), of_resources);
}

fn default_parallelism(object: &Value) -> usize {
    let mut count = 0_usize;
    for template in templates(object) {
        for step in steps(object, &template) {
            let step = object.at(&step);
            if LOOP_FIELDS.iter().any(|field| !step[field].is_null()) {
                return DEFAULT_PARALLELISM;
            }
            count += 1;
        }
    }
    count.clamp(1, DEFAULT_PARALLELISM)
}

/// Returns the most that any step requests of each resource, once it has been given the defaults.
fn largest_step(object: &Value, defaults: &Resources) -> Resources {
    let mut all_templates = templates(object);
    all_templates.push("/spec/templateDefaults".to_owned());

    let mut largest = Resources::default();
    let mut inherits_pod_resources = false;
    for template in &all_templates {
        largest.raise_to(&request::of_pod(&expected_pod(object, template, defaults)));
        let pod_resources = &object.at(template)["podResources"];
        if pod_resources.is_object() {
            largest.raise_to(&request::requested(pod_resources));
        } else {
            inherits_pod_resources = true;
        }
    }
    if inherits_pod_resources {
        largest.raise_to(&request::requested(object.at("/spec/podResources")));
    }
    largest.fill_from(defaults);
    largest
}

/// Puts together the containers of the pod that Argo will make from a template.
fn expected_pod(object: &Value, template: &str, defaults: &Resources) -> Value {
    let mut all = Vec::new();
    for pointer in containers(object, template) {
        let mut container = object.at(&pointer).clone();
        request::fill_resources(container.make("/resources"), defaults);
        all.push(container);
    }
    let template = object.at(template);
    all.extend_from_slice(template["sidecars"].items());
    json!({"containers": all, "initContainers": template["initContainers"]})
}

/// Estimates how many bytes [`copy_pod_fields`] adds to the templates.
fn bytes_copied_to_templates(object: &Value, pod: &Value) -> usize {
    let all_templates = templates(object);
    let mut bytes = 0;
    for field in TEMPLATE_OVERRIDES {
        let copies = all_templates
            .iter()
            .filter(|template| !object.at(template)[field].is_null())
            .count();
        bytes += copies.saturating_mul(json_bytes(&pod[field]));
    }
    bytes
}

/// Copies the fields of the stand-in's spec to the workflow, and to templates that override them.
fn copy_pod_fields(object: &mut Value, pod: &Value) {
    for (field, in_workflow) in POD_FIELDS {
        if !pod[field].is_null() {
            overlay::merge(&mut object["spec"], &json!({in_workflow: pod[field]}), "");
        }
    }
    for template in templates(object) {
        for field in TEMPLATE_OVERRIDES {
            if !object.at(&template)[field].is_null() {
                overlay::merge(object.make(&template), &json!({field: pod[field]}), "");
            }
        }
    }
}

/// Gives every container what was added to the stand-in's. Its resources are only defaults.
fn copy_container_fields(object: &mut Value, mut additions: Value) {
    let defaults = request::requested(&additions.remove("/resources").unwrap_or_default());
    additions.remove("/name");
    for template in templates(object) {
        let mut of_each = additions.clone();
        // Argo gives a container set only the volumes that the set as a whole mounts.
        let set = format!("{template}/containerSet");
        if object.at(&set).is_object()
            && let Some(mounts) = of_each.remove("/volumeMounts")
        {
            overlay::merge(object.make(&set), &json!({"volumeMounts": mounts}), "");
        }
        for pointer in containers(object, &template) {
            let container = object.make(&pointer);
            overlay::merge(container, &of_each, "");
            request::fill_resources(container.make("/resources"), &defaults);
        }
    }
}

/// Argo gives no reason beside its messages, and only that of the step may name a deadline.
fn cause_of(status: &Value) -> FailureCause {
    let nodes = status["nodes"].entries().map(|(_, node)| node);
    let last_failed_step = nodes
        .filter(|node| {
            node["phase"] == "Failed" && matches!(node["type"].text(), "Pod" | "Suspend")
        })
        .max_by_key(|node| node["finishedAt"].time());
    let names_deadline = |part: &Value| {
        let of_deadlines = ["exceeded its deadline", "Max duration limit exceeded"];
        of_deadlines
            .iter()
            .any(|words| part["message"].text().contains(words))
    };
    if names_deadline(status) || last_failed_step.is_some_and(names_deadline) {
        FailureCause::Deadline
    } else {
        FailureCause::Other
    }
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
            "{SHARED_SHAPE} name annotations:map metadata{{labels:map annotations:map}}
             inputs{{parameters:any artifacts:any}} outputs:any archiveLocation:any daemon:bool
             failFast:bool container{{+container}} script{{+container source}}
             containerSet{{
                 containers![]{{+container dependencies[]}} retryStrategy:any volumeMounts[]:mount
             }}
             initContainers[]{{+container mirrorVolumeMounts:bool}}
             sidecars[]{{+container mirrorVolumeMounts:bool}}
             steps[][]{{{STEP_SHAPE}}}
             dag{{failFast:bool target tasks![]{{{STEP_SHAPE} dependencies[] depends}}}}
             data:any http:any memoize:any plugin:any resource:any suspend:any timeout
             pendingTimeout priorityClassName"
        );
        format!(
            "{SHARED_SHAPE} entrypoint templates[]{{{template}}} templateDefaults{{{template}}}
             workflowTemplateRef{{name clusterScope:bool}} arguments:any archiveLogs:bool
             artifactGC:any artifactRepositoryRef:any dnsConfig:any dnsPolicy executorPlugins:any
             hooks:any hostNetwork:bool imagePullSecrets[]{{name}} onExit podDisruptionBudget:any
             podGC:any podMetadata{{labels:map annotations:map}} podPriorityClassName priority:int
             shutdown suspend:bool ttlStrategy:any volumeClaimGC:any volumeClaimTemplates:any
             workflowMetadata:any"
        )
    }

    /// The role's containers become the workflow's one step, and the rest becomes the stand-in.
    fn build(&self, layout: &Layout<'_>) -> Result<Value, ValidationErrors> {
        let mut stand_in = layout.roles[0].template.clone();
        let main = stand_in["spec"]["containers"][0].take();
        stand_in["spec"]["containers"] = json!([{"name": "main"}]);

        let helpers = stand_in.remove("/spec/initContainers").unwrap_or_default();
        let mut init_containers = Vec::new();
        let mut sidecars = Vec::new();
        for helper in helpers.items() {
            let mut container = helper.clone();
            if container["restartPolicy"] == "Always" {
                container.remove("/restartPolicy");
                sidecars.push(container);
            } else {
                init_containers.push(container);
            }
        }
        let step = json!({
            "name": "step",
            "container": main,
            "initContainers": init_containers,
            "sidecars": sidecars,
        });
        let mut spec = json!({"entrypoint": "step", "templates": [step], STAND_IN_FIELD: stand_in});
        if let Some(account) = layout.option("serviceAccount") {
            spec["serviceAccountName"] = account.into();
        }
        Ok(spec)
    }

    fn validate(&self, object: &Value, errors: &mut ValidationErrors) {
        checks::count(object, "/spec/parallelism", 1, errors);
        let spec = &object["spec"];
        if !spec["workflowTemplateRef"].is_null() {
            // The templates are in the cluster, where a submission cannot see them.
            return;
        }
        if spec["entrypoint"].is_null() {
            errors.add("spec.entrypoint", "is required");
        }
        let mut references = vec!["/spec/entrypoint".to_owned(), "/spec/onExit".to_owned()];
        for template in templates(object) {
            for step in steps(object, &template) {
                references.push(format!("{step}/template"));
            }
            for container in containers(object, &template) {
                validate_container(object, &container, errors);
            }
        }
        let names: Choices<'_> = spec["templates"]
            .items()
            .iter()
            .map(|template| template["name"].text())
            .collect();
        for reference in &references {
            if !is_templated(object.at(reference).text()) {
                names.check(object, reference, errors);
            }
        }
    }

    fn take_over(&self, object: &mut Value, overrides: &mut Overrides) {
        overrides.remove(object, "/spec/ttlStrategy", Overrides::CLEAN_UP);
        overrides.remove(object, "/spec/podGC", Overrides::CLEAN_UP);
        overrides.remove(object, "/spec/shutdown", "cancel the job to stop it");
        if object.at("/spec/parallelism").is_null() {
            let parallelism = default_parallelism(object);
            if parallelism > 1 {
                overrides.warn(format!(
                    "spec.parallelism is {parallelism}: a workflow is charged for that many of its \
                     largest step."
                ));
            }
            object["spec"]["parallelism"] = parallelism.into();
        }
        let containers = format!("{STAND_IN}/spec/containers");
        object.set_default(&containers, json!([{"name": "main"}]));
    }

    /// The set requests as much as the largest step. A manifest's set has no requests at first, so
    /// that the shared code fills the job's defaults into the stand-in.
    fn pod_sets(&self, object: &Value) -> Vec<PodSet> {
        let stand_in = &object.at(STAND_IN)["spec"];
        let defaults = request::of_pod(stand_in);
        let is_built_from_role = stand_in["restartPolicy"].is_string();
        let has_defaults = !defaults.is_empty() || is_built_from_role;
        vec![PodSet {
            role: "step".to_owned(),
            count: object.at("/spec/parallelism").count().unwrap_or(1),
            template: STAND_IN.to_owned(),
            main_container: "main".to_owned(),
            requests: has_defaults.then(|| largest_step(object, &defaults)),
            injected: Resources::default(),
        }]
    }

    fn main_container_count(&self, object: &Value) -> usize {
        templates(object)
            .iter()
            .map(|template| containers(object, template).len())
            .sum()
    }

    fn completion(&self, object: &Value) -> Completion {
        // A `resource` step can create any kind of object, whose pods lack Argo's label. Pods are
        // then sought by their owners alone.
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
        let status = &object["status"];
        let phase = match status["phase"].text() {
            "Succeeded" => Phase::Succeeded,
            "Failed" | "Error" => {
                let message = status["message"].text();
                failure(cause_of(status), status["phase"].text(), message)
            }
            _ if object.at("/spec/suspend") == true => Phase::Suspended,
            "Running" => Phase::Running,
            _ => Phase::Pending,
        };
        Status::of(phase)
    }

    fn priority_class(&self, object: &Value) -> Option<String> {
        let of_workflow = object.at("/spec/podPriorityClassName").as_str();
        let of_stand_in = object.at(STAND_IN).at("/spec/priorityClassName").as_str();
        of_workflow.or(of_stand_in).map(str::to_owned)
    }

    fn finish(&self, object: &mut Value, errors: &mut ValidationErrors) {
        let mut stand_in = object.remove(STAND_IN).unwrap_or_default();
        if bytes_copied_to_templates(object, &stand_in["spec"]) > limits::MAX_ESTIMATED_BYTES {
            errors.nest("", limits::object_too_large("manifest"));
            return;
        }
        let container = stand_in["spec"]["containers"][0].take();
        object.merge(&json!({"spec": {"podMetadata": stand_in["metadata"]}}));
        copy_pod_fields(object, &stand_in["spec"]);
        copy_container_fields(object, container);
    }
}
