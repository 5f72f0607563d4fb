//! Holds a job to its queue's pod policy.
//!
//! It goes by field names, wherever they are in what the user wrote, and so covers every kind and every depth at once.
//! Some operators read field names in any case, so it does too.

use serde_json::Value;

use super::names_config_map;
use crate::model::names::{OBJECT_PREFIX, OWN_DOMAIN};
use crate::model::policy::is_templated;
use crate::model::problem::{Faults, join_path};
use crate::model::queue::Queue;
use crate::model::spec::JobSpec;
use crate::model::text::quoted;
use crate::model::volume::Volume;
use crate::runtime::Json;
use crate::runtime::kinds::spark;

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

pub struct Inspector<'a> {
    queue: &'a Queue,
    registered: &'a [Volume],
    faults: Faults,
}

impl<'a> Inspector<'a> {
    pub fn new(queue: &'a Queue, registered: &'a [Volume]) -> Self {
        Self { queue, registered, faults: Faults::default() }
    }

    pub fn inspect(mut self, spec: &JobSpec) -> Faults {
        for (index, secret) in spec.secrets.iter().enumerate().filter(|(_, secret)| !secret.is_stored()) {
            self.secret(&secret.name, &format!("secrets[{index}].name"));
        }
        for (index, name) in spec.image_pull_secrets.iter().enumerate() {
            self.secret(name, &format!("imagePullSecrets[{index}]"));
        }
        for (key, value) in &spec.options {
            let path = format!("options.{key}");
            match key.as_str() {
                "serviceAccount" => self.service_account(value, &path),
                _ if spark::is_unchecked_setting(key) => self.unchecked(&path),
                _ => {}
            }
        }
        let of_roles = spec.roles.iter().map(|(name, role)| (format!("roles.{name}.podTemplate"), &role.pod_template));
        for (path, given) in
            of_roles.chain([("podTemplate".to_owned(), &spec.pod_template), ("manifest".to_owned(), &spec.manifest)])
        {
            given.iter().for_each(|given| self.walk(given, "", &path));
        }
        self.faults
    }

    fn walk(&mut self, value: &Value, parent: &str, path: &str) {
        match value {
            Value::Array(items) => {
                items.iter().enumerate().for_each(|(index, item)| self.walk(item, parent, &format!("{path}[{index}]")))
            }
            Value::Object(fields) => {
                for (key, field) in fields.iter().filter(|(_, field)| !field.is_null()) {
                    // Go folds two letters from outside ASCII into `s` and `k`.
                    let (word, path) = (key.to_lowercase().replace('ſ', "s"), join_path(path, key));
                    match parent {
                        "labels" | "annotations" | "labelsfrom" if key.starts_with(OWN_DOMAIN) => {
                            self.faults.add(path, "is set by Regatta; remove it")
                        }
                        "labels" | "annotations" | "labelsfrom" => {}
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
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let is_on = !matches!(text.to_lowercase().as_str(), "false" | "no" | "off" | "0" | "" | "[]" | "{}");
        let holds_secret = parent.ends_with("secret")
            || matches!(parent, "secretref" | "secretkeyref" | "secrets" | "imagepullsecrets");
        match (parent, key) {
            (_, "hostnetwork" | "hostpid" | "hostipc" | "hostport") if is_on && !policy.host_namespaces => {
                self.refuse(path, "the node's namespaces and ports", "hostNamespaces")
            }
            (_, "privileged" | "hostprocess") if is_on => self.privilege(path),
            ("capabilities", "add")
                if value
                    .items()
                    .iter()
                    .any(|name| !PLAIN_CAPABILITIES.contains(&name.text().trim_start_matches("CAP_"))) =>
            {
                self.privilege(path)
            }
            ("seccompprofile" | "apparmorprofile", "type") | (_, "procmount")
                if matches!(text.as_str(), "Unconfined" | "Unmasked") =>
            {
                self.privilege(path)
            }
            ("selinuxoptions", "type" | "user" | "role") | (_, "sysctls") => self.privilege(path),
            ("hostpath", "path") if !policy.allows_host_path(&text) => {
                self.refuse(path, &format!("the host path {}", quoted(&text)), "hostPaths")
            }
            (_, "serviceaccountname" | "serviceaccount") => self.service_account(&text, path),
            (_, "secretname") => self.secret(&text, path),
            (_, "name") if holds_secret => self.secret(&text, path),
            (_, "imagepullsecrets") => {
                value.items().iter().filter_map(Value::as_str).for_each(|name| self.secret(name, path))
            }
            (_, "claimname")
                if is_templated(&text) || self.registered.iter().any(|volume| volume.claim.as_ref() == Some(&text)) =>
            {
                self.faults.add(path, "this claim may be a registered volume; mount it through the job's `volumes`");
            }
            ("volumes" | "volumemounts", "name") if text.starts_with("regatta-") || is_templated(&text) => {
                self.faults.add(path, "names that begin with `regatta-` are Regatta's own; choose another")
            }
            (_, "mirrorvolumemounts") if is_on => self.unchecked(path),
            ("volumes", source) if !PLAIN_VOLUMES.contains(&source) => self.unchecked(path),
            (_, "priorityclassname" | "priorityclass" | "podpriorityclassname")
                if text.starts_with("system-") || is_templated(&text) =>
            {
                self.unchecked(path)
            }
            ("runtimeref", "kind") if text != "ClusterTrainingRuntime" => self.unchecked(path),
            (_, "servicetype") if text == "ClusterIP" => {}
            // An autoscaler's metric has a `resource` too, and only Argo's has an action.
            (_, "resource")
                if value
                    .as_object()
                    .is_none_or(|fields| !fields.keys().any(|key| key.eq_ignore_ascii_case("action"))) => {}
            _ if UNCHECKED.contains(&key) && is_on => self.unchecked(path),
            _ if names_config_map(parent, key) && (text.starts_with(OBJECT_PREFIX) || is_templated(&text)) => {
                self.faults.add(path, "may be another run's ConfigMap; name your own")
            }
            _ => {}
        }
    }

    fn secret(&mut self, name: &str, path: &str) {
        if !self.queue.pod_policy.allows_secret(name) {
            self.refuse(path, &format!("the Secret {}", quoted(name)), "secrets");
        }
    }

    fn service_account(&mut self, name: &str, path: &str) {
        if !self.queue.pod_policy.allows_service_account(name) {
            self.refuse(path, &format!("the service account {}", quoted(name)), "serviceAccounts");
        }
    }

    fn privilege(&mut self, path: &str) {
        if !self.queue.pod_policy.privileged {
            self.refuse(path, "privileged containers", "privileged");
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
