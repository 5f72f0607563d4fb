//! Holds a job to its queue's pod policy.
//!
//! It goes by field names, wherever they are in what the user wrote, and so covers every kind and every depth at once.
//! Some operators read field names in any case, so it does too.
//!
//! The default policy covers every control of Kubernetes' baseline Pod Security Standard. The cases in
//! `tests/fixtures/baseline.yaml` list those controls, and the two exceptions.

use std::borrow::Cow;

use regatta_model::job::spec::JobSpec;
use regatta_model::names::{OBJECT_PREFIX, OWN_DOMAIN};
use regatta_model::problem::{ValidationErrors, join_path};
use regatta_model::queue::Queue;
use regatta_model::queue::policy::is_templated;
use regatta_model::queue::volume::Volume;
use regatta_model::text::{quoted, shorten};
use serde_json::Value;

use super::names_config_map;
use crate::Json;
use crate::kinds::spark;

/// A path is cut to this many bytes, since a very long key would otherwise be copied for every field below it.
const LONGEST_PATH: usize = 400;
const APPARMOR_ANNOTATION: &str = "container.apparmor.security.beta.kubernetes.io/";
const SECCOMP_ANNOTATIONS: [&str; 2] = [
    "seccomp.security.alpha.kubernetes.io/pod",
    "container.seccomp.security.alpha.kubernetes.io/",
];
/// The values with which a field asks for nothing.
const OFF: [&str; 7] = ["false", "no", "off", "0", "", "[]", "{}"];
/// Kubernetes' baseline, and what RDMA needs.
const PLAIN_CAPABILITIES: [&str; 14] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
    "IPC_LOCK",
];
/// Any other source could reach storage that is registered for other queues.
const PLAIN_VOLUMES: [&str; 10] = [
    "name",
    "emptydir",
    "configmap",
    "secret",
    "downwardapi",
    "projected",
    "ephemeral",
    "persistentvolumeclaim",
    "hostpath",
    "image",
];
/// Fields that decide at run time what is created, or that reach past the scheduler or the quota.
const UNCHECKED: [&str; 26] = [
    "podspecpatch",
    "templateref",
    "workflowtemplateref",
    "resource",
    "plugin",
    "executorplugins",
    "artifactrepositoryref",
    "usesdkcreds",
    "memoize",
    "synchronization",
    "enableintreeautoscaling",
    "headservice",
    "enableingress",
    "servicetype",
    "driveringressoptions",
    "gcsfaulttoleranceoptions",
    "networkpolicy",
    "sparkconfigmap",
    "kubernetesmaster",
    "nodename",
    "resourceclaims",
    "ephemeralcontainers",
    "volumename",
    "datasource",
    "datasourceref",
    "podname",
];
/// Their keys are the user's own words.
const FREE_MAPS: [&str; 12] = [
    "nodeselector",
    "matchlabels",
    "envvars",
    "raystartparams",
    "hadoopconf",
    "limits",
    "requests",
    "minresources",
    "withitems",
    "parameters",
    "resourcefieldref",
    "status",
];

/// Checks the annotations that a change to a job adds or alters, since they reach its pods too.
///
/// The others are left alone, so that a job can still be changed after its queue's policy has become stricter.
pub fn check_new_annotations(
    old: &JobSpec,
    new: &JobSpec,
    queue: &Queue,
) -> Result<(), ValidationErrors> {
    let mut inspector = Inspector::new(queue, &[]);
    for (key, value) in &new.annotations {
        if old.annotations.get(key) != Some(value) {
            inspector.annotation(key, value, &format!("annotations.{key}"));
        }
    }
    inspector.faults.into_result()
}

/// Whether an annotation asks for an AppArmor or seccomp profile that is neither the runtime's nor the node's.
fn lifts_confinement(key: &str, value: &str) -> bool {
    let is_confined = value == "runtime/default" || value.starts_with("localhost/");
    if key.starts_with(APPARMOR_ANNOTATION) {
        !is_confined && !value.is_empty()
    } else if SECCOMP_ANNOTATIONS
        .iter()
        .any(|prefix| key.starts_with(prefix))
    {
        !is_confined && value != "docker/default"
    } else {
        false
    }
}

/// A value as text. Lists and maps show only whether they are empty, so that no part of the input is read twice.
fn text_of(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => Cow::Borrowed(text.as_str()),
        Value::Array(items) => Cow::Borrowed(if items.is_empty() { "[]" } else { "[…]" }),
        Value::Object(fields) => Cow::Borrowed(if fields.is_empty() { "{}" } else { "{…}" }),
        scalar => Cow::Owned(scalar.to_string()),
    }
}

pub struct Inspector<'a> {
    queue: &'a Queue,
    registered: &'a [Volume],
    faults: ValidationErrors,
}

impl<'a> Inspector<'a> {
    pub fn new(queue: &'a Queue, registered: &'a [Volume]) -> Self {
        Self {
            queue,
            registered,
            faults: ValidationErrors::default(),
        }
    }

    pub fn inspect(mut self, spec: &JobSpec) -> ValidationErrors {
        for (index, secret) in spec
            .secrets
            .iter()
            .enumerate()
            .filter(|(_, secret)| !secret.is_stored())
        {
            self.secret(&secret.name, &format!("secrets[{index}].name"));
        }
        for (index, name) in spec.image_pull_secrets.iter().enumerate() {
            self.secret(name, &format!("imagePullSecrets[{index}]"));
        }
        // The job's own annotations are put on each of its pods.
        for (key, value) in &spec.annotations {
            self.annotation(key, value, &format!("annotations.{key}"));
        }
        for (key, value) in &spec.options {
            let path = format!("options.{key}");
            match key.as_str() {
                "serviceAccount" => self.service_account(value, &path),
                _ if spark::is_unchecked_setting(key) => self.unchecked(&path),
                _ => {}
            }
        }
        let of_roles = spec
            .roles
            .iter()
            .map(|(name, role)| (format!("roles.{name}.podTemplate"), &role.pod_template));
        for (path, given) in of_roles.chain([
            ("podTemplate".to_owned(), &spec.pod_template),
            ("manifest".to_owned(), &spec.manifest),
        ]) {
            given.iter().for_each(|given| self.walk(given, "", &path));
        }
        self.faults
    }

    fn walk(&mut self, value: &Value, parent: &str, path: &str) {
        match value {
            Value::Array(items) => items
                .iter()
                .enumerate()
                .for_each(|(index, item)| self.walk(item, parent, &format!("{path}[{index}]"))),
            Value::Object(fields) => {
                for (key, field) in fields.iter().filter(|(_, field)| !field.is_null()) {
                    // Go folds two letters from outside ASCII into `s` and `k`.
                    let word = key.to_lowercase().replace('ſ', "s");
                    let path = shorten(&join_path(path, key), LONGEST_PATH);
                    match parent {
                        "labels" | "annotations" | "labelsfrom" if key.starts_with(OWN_DOMAIN) => {
                            self.faults.add(path, "is set by Regatta; remove it")
                        }
                        "annotations" => self.annotation(key, &text_of(field), &path),
                        "labels" | "labelsfrom" => {}
                        // The user names Argo's hooks, and a name such as `status` must not hide what is in one.
                        "hooks" => self.walk(field, "hook", &path),
                        "sparkconf" if spark::is_unchecked_setting(key) => self.unchecked(&path),
                        "envsecretkeyrefs" => self.secret(field["name"].text(), &path),
                        _ if FREE_MAPS.contains(&word.as_str()) => {}
                        _ => {
                            self.field(parent, &word, field, &path);
                            self.walk(field, &word, &path);
                        }
                    }
                }
            }
            _ => {}
        }
    }

    fn field(&mut self, parent: &str, key: &str, value: &Value, path: &str) {
        let policy = &self.queue.pod_policy;
        let written = text_of(value);
        let text: &str = &written;
        let is_on = !OFF.iter().any(|off| text.eq_ignore_ascii_case(off));
        let holds_secret = parent.ends_with("secret")
            || matches!(
                parent,
                "secretref" | "secretkeyref" | "secrets" | "imagepullsecrets"
            );
        match (parent, key) {
            (_, "hostnetwork" | "hostpid" | "hostipc" | "hostcgroupnamespace" | "hostport")
                if is_on && !policy.host_namespaces =>
            {
                self.refuse(path, "the node's namespaces and ports", "hostNamespaces")
            }
            // The kubelet makes these calls, and so they start from the node's network.
            ("httpget" | "tcpsocket", "host") if !text.is_empty() && !policy.host_namespaces => {
                self.refuse(path, "probes and hooks that name a host", "hostNamespaces")
            }
            (_, "privileged" | "hostprocess") if is_on => self.privilege(path),
            ("capabilities", "add")
                if value.items().iter().any(|name| {
                    !PLAIN_CAPABILITIES.contains(&name.text().trim_start_matches("CAP_"))
                }) =>
            {
                self.privilege(path)
            }
            // Only the harmless values pass, since Argo can fill in any other at run time.
            ("seccompprofile" | "apparmorprofile", "type")
                if !matches!(text, "RuntimeDefault" | "Localhost") =>
            {
                self.lifted_confinement(path)
            }
            (_, "procmount") if text != "Default" => self.lifted_confinement(path),
            ("selinuxoptions", "type" | "user" | "role") | (_, "sysctls") => self.privilege(path),
            ("hostpath", "path") if !policy.allows_host_path(text) => self.refuse(
                path,
                &format!("the host path {}", quoted(text)),
                "hostPaths",
            ),
            (_, "serviceaccountname" | "serviceaccount") => self.service_account(text, path),
            (_, "secretname") => self.secret(text, path),
            (_, "name") if holds_secret => self.secret(text, path),
            (_, "imagepullsecrets") => value
                .items()
                .iter()
                .filter_map(Value::as_str)
                .for_each(|name| self.secret(name, path)),
            (_, "claimname")
                if is_templated(text)
                    || self
                        .registered
                        .iter()
                        .any(|volume| volume.claim.as_deref() == Some(text)) =>
            {
                self.faults.add(
                    path,
                    "this claim may be a registered volume; mount it through the job's `volumes`",
                );
            }
            ("volumes" | "volumemounts", "name")
                if text.starts_with("regatta-") || is_templated(text) =>
            {
                self.faults.add(
                    path,
                    "names that begin with `regatta-` are Regatta's own; choose another",
                )
            }
            (_, "mirrorvolumemounts") if is_on => self.unchecked(path),
            ("volumes", source) if !PLAIN_VOLUMES.contains(&source) => self.unchecked(path),
            (_, "priorityclassname" | "priorityclass" | "podpriorityclassname")
                if text.starts_with("system-") || is_templated(text) =>
            {
                self.unchecked(path)
            }
            ("runtimeref", "kind") if text != "ClusterTrainingRuntime" => self.unchecked(path),
            (_, "servicetype") if text == "ClusterIP" => {}
            // An autoscaler's metric has a `resource` too, and only Argo's has an action.
            (_, "resource")
                if value.as_object().is_none_or(|fields| {
                    !fields.keys().any(|key| key.eq_ignore_ascii_case("action"))
                }) => {}
            _ if UNCHECKED.contains(&key) && is_on => self.unchecked(path),
            _ if names_config_map(parent, key)
                && (text.starts_with(OBJECT_PREFIX) || is_templated(text)) =>
            {
                self.faults
                    .add(path, "may be another run's ConfigMap; name your own")
            }
            _ => {}
        }
    }

    fn annotation(&mut self, key: &str, value: &str, path: &str) {
        if lifts_confinement(key, value) {
            self.lifted_confinement(path);
        } else if is_templated(key) {
            self.unchecked(path);
        }
    }

    fn secret(&mut self, name: &str, path: &str) {
        if !self.queue.pod_policy.allows_secret(name) {
            self.refuse(path, &format!("the Secret {}", quoted(name)), "secrets");
        }
    }

    fn service_account(&mut self, name: &str, path: &str) {
        if !self.queue.pod_policy.allows_service_account(name) {
            self.refuse(
                path,
                &format!("the service account {}", quoted(name)),
                "serviceAccounts",
            );
        }
    }

    fn privilege(&mut self, path: &str) {
        if !self.queue.pod_policy.privileged {
            self.refuse(path, "privileged containers", "privileged");
        }
    }

    fn lifted_confinement(&mut self, path: &str) {
        if !self.queue.pod_policy.privileged {
            self.refuse(path, "lifting a container's confinement", "privileged");
        }
    }

    fn unchecked(&mut self, path: &str) {
        if !self.queue.pod_policy.unchecked {
            self.refuse(path, "what cannot be checked before it runs", "unchecked");
        }
    }

    fn refuse(&mut self, path: &str, what: &str, setting: &str) {
        self.faults.add(
            path,
            format!(
                "queue {} does not allow {what}; an administrator can allow it in `podPolicy.{setting}`",
                self.queue.name
            ),
        );
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use regatta_model::input::{self, Document};
    use serde::Deserialize;
    use serde_json::{Map, json};

    use super::*;

    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Case {
        annotations: Map<String, Value>,
        spec: Map<String, Value>,
        container: Map<String, Value>,
        needs: Option<String>,
    }

    impl Case {
        /// A job for each way in which the case can reach a pod.
        fn jobs(&self) -> Vec<Value> {
            let mut jobs = Vec::new();
            for list in ["containers", "initContainers"] {
                let mut pod =
                    json!({"metadata": {"annotations": self.annotations}, "spec": self.spec});
                pod["spec"][list] = json!([self.container]);
                let patch = json!({"replicatedJobs": [{"template": {"spec": {"template": pod}}}]});
                jobs.extend([
                    json!({"podTemplate": pod}),
                    json!({"roles": {"worker": {"podTemplate": pod}}}),
                    json!({"manifest": pod}),
                    manifest(json!({"template": pod})),
                    manifest(json!({"runtimePatches": [{"trainingRuntimeSpec": {"template": {"spec": patch}}}]})),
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

    /// The faults of a job, in a queue whose policy allows everything but what the setting `withheld` does.
    fn faults(job: &Value, withheld: &str) -> String {
        let mut policy = json!({"hostPaths": ["/"], "hostNamespaces": true, "privileged": true, "unchecked": true});
        policy.remove(&format!("/{withheld}"));
        let queue = Queue {
            pod_policy: serde_json::from_value(policy).unwrap(),
            ..Queue::named("q")
        };
        let spec: JobSpec = input::decode(&Document::from(job)).unwrap();
        Inspector::new(&queue, &[]).inspect(&spec).to_string()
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
                        faults(&job, setting).contains(&format!("podPolicy.{setting}")),
                        "{job}"
                    );
                    assert_eq!(faults(&job, "nothing"), "", "{job}");
                } else {
                    for setting in ["hostPaths", "hostNamespaces", "privileged", "unchecked"] {
                        assert_eq!(faults(&job, setting), "", "{job}");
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
                faults(&job, "privileged").contains("podPolicy.privileged"),
                "{job}"
            );
        }
    }

    #[test]
    fn indirect_ways_to_annotate_a_pod_count_as_unchecked() {
        let setting = format!("spark.kubernetes.driver.annotation.{APPARMOR_ANNOTATION}main");
        let conf = json!({setting: "unconfined"});
        for job in [
            json!({"options": conf}),
            manifest(json!({"sparkConf": conf})),
            manifest(
                json!({"podMetadata": {"annotations": {"{{workflow.parameters.key}}": "unconfined"}}}),
            ),
            manifest(json!({"hooks": {"status": {"templateRef": {"name": "other"}}}})),
        ] {
            assert!(
                faults(&job, "unchecked").contains("podPolicy.unchecked"),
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

        let refusal = check_new_annotations(&plain, &lifted, &queue)
            .unwrap_err()
            .to_string();
        assert!(refusal.contains("podPolicy.privileged"), "{refusal}");
        assert_eq!(check_new_annotations(&lifted, &noted, &queue), Ok(()));
        assert_eq!(check_new_annotations(&lifted, &plain, &queue), Ok(()));
    }
}
