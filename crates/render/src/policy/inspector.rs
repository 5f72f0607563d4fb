//! Holds a job to its queue's pod policy.
//!
//! The policy goes by field names, wherever they are in what the user wrote, and so covers every
//! kind and every depth at once. Some operators read field names in any case, so it does too.
//!
//! The default policy covers every control of Kubernetes' baseline Pod Security Standard. The cases
//! in `tests/fixtures/baseline.yaml` list those controls, and the two exceptions.

use std::borrow::Cow;

use regatta_model::job::spec::JobSpec;
use regatta_model::names::{OBJECT_PREFIX, OWN_DOMAIN};
use regatta_model::problem::{ValidationErrors, join_path};
use regatta_model::queue::Queue;
use regatta_model::queue::policy::is_templated;
use regatta_model::queue::volume::Volume;
use regatta_model::text::{quoted, shorten};
use serde_json::Value;

use super::parameters::Parameters;
use super::rules::{self, FREE_MAPS, PLAIN_VOLUMES, UNCHECKED};
use crate::json::Json;

/// A path is cut to this many bytes, since a very long key would otherwise be copied for every
/// field below it.
const LONGEST_PATH: usize = 400;

/// Checks the annotations that a change to a job adds or alters, since they reach its pods too.
///
/// The other annotations are left alone, so that a job can still be changed after its queue's
/// policy has become stricter.
pub fn check_new_annotations(
    old: &JobSpec,
    new: &JobSpec,
    queue: &Queue,
) -> Result<(), ValidationErrors> {
    let mut inspector = Inspector::new(queue, &[]);
    for (key, value) in &new.annotations {
        if old.annotations.get(key) != Some(value) {
            inspector.check_annotation(key, value, &format!("annotations.{key}"));
        }
    }
    inspector.errors.into_result()
}

/// Returns a value as text. Lists and maps show only whether they are empty, so that no part of the
/// input is read twice.
fn text_of(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => Cow::Borrowed(text.as_str()),
        Value::Array(items) => Cow::Borrowed(if items.is_empty() { "[]" } else { "[…]" }),
        Value::Object(fields) => Cow::Borrowed(if fields.is_empty() { "{}" } else { "{…}" }),
        scalar => Cow::Owned(scalar.to_string()),
    }
}

/// Walks through a job, and collects an error for each thing that its queue does not allow.
pub struct Inspector<'a> {
    queue: &'a Queue,
    /// Every registered volume, including those that the queue may not use.
    registered: &'a [Volume],
    parameters: Parameters,
    errors: ValidationErrors,
    claims: usize,
}

pub struct Findings {
    pub errors: ValidationErrors,
    /// How many claims for devices the job has. Whether they are allowed depends on the clusters.
    pub claims: usize,
}

impl<'a> Inspector<'a> {
    pub fn new(queue: &'a Queue, registered: &'a [Volume]) -> Self {
        Self {
            queue,
            registered,
            parameters: Parameters::default(),
            errors: ValidationErrors::default(),
            claims: 0,
        }
    }

    pub fn inspect(mut self, spec: &JobSpec) -> Findings {
        self.check_own_fields(spec);
        for (name, role) in &spec.roles {
            if let Some(template) = &role.pod_template {
                self.walk(template, "", &format!("roles.{name}.podTemplate"));
            }
        }
        if let Some(template) = &spec.pod_template {
            self.walk(template, "", "podTemplate");
        }
        if let Some(manifest) = &spec.manifest {
            self.parameters = Parameters::of(manifest);
            self.walk(manifest, "", "manifest");
        }
        Findings {
            errors: self.errors,
            claims: self.claims,
        }
    }

    /// Checks the fields that are Regatta's own, as opposed to those in Kubernetes' terms.
    fn check_own_fields(&mut self, spec: &JobSpec) {
        for (index, secret) in spec.secrets.iter().enumerate() {
            if !secret.is_stored() {
                self.check_secret(&secret.name, &format!("secrets[{index}].name"));
            }
        }
        for (index, name) in spec.image_pull_secrets.iter().enumerate() {
            self.check_secret(name, &format!("imagePullSecrets[{index}]"));
        }
        // The job's own annotations are put on each of its pods.
        for (key, value) in &spec.annotations {
            self.check_annotation(key, value, &format!("annotations.{key}"));
        }
        for (key, value) in &spec.options {
            let path = format!("options.{key}");
            if key == "serviceAccount" {
                self.check_service_account(value, &path);
            } else if rules::is_unchecked_spark_setting(key) {
                self.require_unchecked(&path);
            }
        }
    }

    /// Checks all that is inside a value. `parent` is the name of its field, in lower case.
    fn walk(&mut self, value: &Value, parent: &str, path: &str) {
        for (index, item) in value.items().iter().enumerate() {
            self.walk(item, parent, &format!("{path}[{index}]"));
        }
        for (key, child) in value.entries() {
            if !child.is_null() {
                let path = shorten(&join_path(path, key), LONGEST_PATH);
                self.check_entry(parent, key, child, &path);
            }
        }
    }

    /// Checks one entry of a map, whose key is either a field name or a word of the user's.
    fn check_entry(&mut self, parent: &str, key: &str, value: &Value, path: &str) {
        // Go folds two letters from outside ASCII into `s` and `k`. Lower-casing covers the `k`.
        let folded = key.to_lowercase().replace('ſ', "s");
        match parent {
            "labels" | "annotations" | "labelsfrom" if key.starts_with(OWN_DOMAIN) => {
                self.errors.add(path, "is set by Regatta; remove it")
            }
            "annotations" => self.check_annotation(key, &text_of(value), path),
            "labels" | "labelsfrom" => {}
            // The user names Argo's hooks, and a name such as `status` must not hide their content.
            "hooks" => self.walk(value, "hook", path),
            "sparkconf" if rules::is_unchecked_spark_setting(key) => self.require_unchecked(path),
            "envsecretkeyrefs" => self.check_secret(value["name"].text(), path),
            _ if FREE_MAPS.contains(&folded.as_str()) => {}
            _ => {
                self.check_field(parent, &folded, value, path);
                self.walk(value, &folded, path);
            }
        }
    }

    /// Applies the first rule that matches a field. `parent` and `key` are in lower case.
    fn check_field(&mut self, parent: &str, key: &str, value: &Value, path: &str) {
        let policy = &self.queue.pod_policy;
        let written = text_of(value);
        let filled_in = self.parameters.fill_in(&written);
        let text: &str = filled_in.as_deref().unwrap_or(&written);
        let is_on = rules::is_on(text);
        match (parent, key) {
            // These fields reach the node's network and processes.
            (_, "hostnetwork" | "hostpid" | "hostipc" | "hostcgroupnamespace" | "hostport")
                if is_on && !policy.host_namespaces =>
            {
                self.refuse(path, "the node's namespaces and ports", "hostNamespaces")
            }
            // The kubelet makes these calls, and so they start from the node's network.
            ("httpget" | "tcpsocket", "host") if !text.is_empty() && !policy.host_namespaces => {
                self.refuse(path, "probes and hooks that name a host", "hostNamespaces")
            }

            // These fields give a container privileges.
            (_, "privileged" | "hostprocess") if is_on => self.require_privileged(path),
            ("capabilities", "add") if rules::adds_privilege(value) => {
                self.require_privileged(path)
            }
            // Only the harmless values pass, since Argo can fill in any other at run time.
            ("seccompprofile" | "apparmorprofile", "type")
                if !matches!(text, "RuntimeDefault" | "Localhost") =>
            {
                self.require_unconfined(path)
            }
            (_, "procmount") if text != "Default" => self.require_unconfined(path),
            ("selinuxoptions", "type" | "user" | "role") | (_, "sysctls") => {
                self.require_privileged(path)
            }
            ("hostpath", "path") if !policy.allows_host_path(text) => {
                let what = format!("the host path {}", quoted(text));
                self.refuse(path, &what, "hostPaths");
            }

            // These fields name credentials.
            (_, "serviceaccountname" | "serviceaccount") => self.check_service_account(text, path),
            (_, "secretname") => self.check_secret(text, path),
            (_, "name") if rules::refers_to_secret(parent) => self.check_secret(text, path),
            (_, "imagepullsecrets") => {
                for name in value.items().iter().filter_map(Value::as_str) {
                    self.check_secret(name, path);
                }
            }

            // These fields could reach storage that the queue was not given.
            (_, "claimname") | ("volumes" | "volumemounts", "name") if is_templated(text) => {
                self.require_unchecked(path)
            }
            (_, "claimname") if self.is_registered(text) => {
                let message =
                    "this claim is a registered volume; mount it through the job's `volumes`";
                self.errors.add(path, message);
            }
            ("volumes" | "volumemounts", "name") if text.starts_with("regatta-") => {
                let message = "names that begin with `regatta-` are Regatta's own; choose another";
                self.errors.add(path, message);
            }
            (_, "mirrorvolumemounts") if is_on => self.require_unchecked(path),
            ("volumes", source) if !PLAIN_VOLUMES.contains(&source) => self.require_unchecked(path),

            // What these fields do cannot be checked before the job runs.
            (_, "priorityclassname" | "priorityclass" | "podpriorityclassname")
                if may_start_with(text, "system-") =>
            {
                self.require_unchecked(path)
            }
            ("runtimeref", "kind") if text != "ClusterTrainingRuntime" => {
                self.require_unchecked(path)
            }
            (_, "servicetype") if text == "ClusterIP" => {}
            (_, "resourceclaims") if value.is_array() => self.claims += value.items().len(),
            (_, "resource") if !rules::has_action(value) => {}
            _ if UNCHECKED.contains(&key) && is_on => self.require_unchecked(path),

            _ if rules::names_config_map(parent, key) && is_templated(text) => {
                self.require_unchecked(path)
            }
            _ if rules::names_config_map(parent, key) && text.starts_with(OBJECT_PREFIX) => {
                let message = "may be another run's ConfigMap; name your own";
                self.errors.add(path, message);
            }
            _ => {}
        }
    }

    fn is_registered(&self, claim: &str) -> bool {
        self.registered
            .iter()
            .any(|volume| volume.claim.as_deref() == Some(claim))
    }

    fn check_annotation(&mut self, key: &str, value: &str, path: &str) {
        if rules::lifts_confinement(key, value) {
            self.require_unconfined(path);
        } else if is_templated(key) {
            self.require_unchecked(path);
        }
    }

    fn check_secret(&mut self, name: &str, path: &str) {
        if !self.queue.pod_policy.allows_secret(name) {
            self.refuse(path, &format!("the Secret {}", quoted(name)), "secrets");
        }
    }

    fn check_service_account(&mut self, name: &str, path: &str) {
        if !self.queue.pod_policy.allows_service_account(name) {
            self.refuse(
                path,
                &format!("the service account {}", quoted(name)),
                "serviceAccounts",
            );
        }
    }

    fn require_privileged(&mut self, path: &str) {
        if !self.queue.pod_policy.privileged {
            self.refuse(path, "privileged containers", "privileged");
        }
    }

    fn require_unconfined(&mut self, path: &str) {
        if !self.queue.pod_policy.privileged {
            self.refuse(path, "lifting a container's confinement", "privileged");
        }
    }

    fn require_unchecked(&mut self, path: &str) {
        if !self.queue.pod_policy.unchecked {
            self.refuse(path, "what cannot be checked before it runs", "unchecked");
        }
    }

    /// Adds the error that tells which setting of the pod policy would allow `what`.
    fn refuse(&mut self, path: &str, what: &str, setting: &str) {
        let message = format!(
            "queue {} does not allow {what}; an administrator can allow it in \
             `podPolicy.{setting}`",
            self.queue.name
        );
        self.errors.add(path, message);
    }
}

/// Tells whether a name has this prefix, or could have it once Argo has filled in its parameters.
fn may_start_with(name: &str, prefix: &str) -> bool {
    name.starts_with(prefix) || is_templated(name)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use regatta_model::input::{self, Document};
    use serde::Deserialize;
    use serde_json::{Map, json};

    use super::*;
    use crate::policy::rules::APPARMOR_ANNOTATION;

    /// One case of `baseline.yaml`. `needs` names the setting of the policy that allows it.
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Case {
        annotations: Map<String, Value>,
        spec: Map<String, Value>,
        container: Map<String, Value>,
        needs: Option<String>,
    }

    impl Case {
        /// Makes a job for each way in which the case can reach a pod.
        fn jobs(&self) -> Vec<Value> {
            let mut jobs = Vec::new();
            for list in ["containers", "initContainers"] {
                let mut pod =
                    json!({"metadata": {"annotations": self.annotations}, "spec": self.spec});
                pod["spec"][list] = json!([self.container]);
                let patch = json!({"replicatedJobs": [{"template": {"spec": {"template": pod}}}]});
                let runtime_patch = json!({"trainingRuntimeSpec": {"template": {"spec": patch}}});
                jobs.extend([
                    json!({"podTemplate": pod}),
                    json!({"roles": {"worker": {"podTemplate": pod}}}),
                    json!({"manifest": pod}),
                    manifest(json!({"template": pod})),
                    manifest(json!({"runtimePatches": [runtime_patch]})),
                ]);
            }
            if !self.annotations.is_empty() {
                let metadata = json!({"annotations": self.annotations});
                jobs.extend([
                    manifest(json!({"driver": metadata})),
                    manifest(json!({"podMetadata": metadata})),
                    manifest(json!({"templates": [{"metadata": metadata}]})),
                    json!({"annotations": self.annotations}),
                ]);
            }
            jobs
        }
    }

    fn manifest(spec: Value) -> Value {
        json!({"manifest": {"spec": spec}})
    }

    /// Returns the errors of a job in a queue whose policy has every setting but `withheld`.
    fn errors(job: &Value, withheld: &str) -> String {
        let mut policy = json!({
            "hostPaths": ["/"],
            "hostNamespaces": true,
            "privileged": true,
            "unchecked": true,
        });
        policy.remove(&format!("/{withheld}"));
        let queue = Queue {
            pod_policy: serde_json::from_value(policy).unwrap(),
            ..Queue::named("q")
        };
        let spec: JobSpec = input::decode(&Document::from(job)).unwrap();
        Inspector::new(&queue, &[])
            .inspect(&spec)
            .errors
            .to_string()
    }

    #[test]
    fn every_control_of_the_baseline_standard_holds_wherever_a_pod_is_described() {
        let controls: BTreeMap<String, Vec<Case>> =
            serde_saphyr::from_str(include_str!("../../../../tests/fixtures/baseline.yaml"))
                .unwrap();
        for case in controls.values().flatten() {
            for job in case.jobs() {
                if let Some(setting) = &case.needs {
                    assert!(
                        errors(&job, setting).contains(&format!("podPolicy.{setting}")),
                        "{job}"
                    );
                    assert_eq!(errors(&job, "nothing"), "", "{job}");
                } else {
                    for setting in ["hostPaths", "hostNamespaces", "privileged", "unchecked"] {
                        assert_eq!(errors(&job, setting), "", "{job}");
                    }
                }
            }
        }
    }

    #[test]
    fn confinement_cannot_be_lifted_by_a_value_that_argo_fills_in() {
        let parameter = "{{workflow.parameters.profile}}";
        let key = format!("{APPARMOR_ANNOTATION}main");
        for step in [
            json!({"securityContext": {"seccompProfile": {"type": parameter}}}),
            json!({"securityContext": {"appArmorProfile": {"type": parameter}}}),
            json!({"container": {"securityContext": {"procMount": parameter}}}),
            json!({"metadata": {"annotations": {key: parameter}}}),
        ] {
            let job = manifest(json!({"templates": [step]}));
            assert!(
                errors(&job, "privileged").contains("podPolicy.privileged"),
                "{job}"
            );
        }
    }

    #[test]
    fn indirect_ways_to_annotate_a_pod_count_as_unchecked() {
        let setting = format!("spark.kubernetes.driver.annotation.{APPARMOR_ANNOTATION}main");
        let conf = json!({setting: "unconfined"});
        let templated = json!({"{{workflow.parameters.key}}": "unconfined"});
        for job in [
            json!({"options": conf}),
            manifest(json!({"sparkConf": conf})),
            manifest(json!({"podMetadata": {"annotations": templated}})),
            manifest(json!({"hooks": {"status": {"templateRef": {"name": "other"}}}})),
        ] {
            assert!(
                errors(&job, "unchecked").contains("podPolicy.unchecked"),
                "{job}"
            );
        }
    }

    #[test]
    fn a_change_of_annotations_is_checked_only_for_what_it_adds() {
        let queue = Queue::named("q");
        let plain = JobSpec::default();
        let mut lifted = plain.clone();
        lifted.annotations.insert(
            format!("{APPARMOR_ANNOTATION}main"),
            "unconfined".to_owned(),
        );
        let mut noted = lifted.clone();
        noted
            .annotations
            .insert("note".to_owned(), "hello".to_owned());

        let error = check_new_annotations(&plain, &lifted, &queue)
            .unwrap_err()
            .to_string();
        assert!(error.contains("podPolicy.privileged"), "{error}");
        assert_eq!(check_new_annotations(&lifted, &noted, &queue), Ok(()));
        assert_eq!(check_new_annotations(&lifted, &plain, &queue), Ok(()));
    }
}
