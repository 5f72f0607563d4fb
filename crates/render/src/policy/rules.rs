//! The field names and values that the pod policy knows.
//!
//! The lists of field names are in lower case, since some operators read field names in any case.

use serde_json::Value;

use crate::json::Json;

pub const APPARMOR_ANNOTATION: &str = "container.apparmor.security.beta.kubernetes.io/";
const SECCOMP_ANNOTATIONS: [&str; 2] = [
    "seccomp.security.alpha.kubernetes.io/pod",
    "container.seccomp.security.alpha.kubernetes.io/",
];
/// With one of these values a field asks for nothing.
const OFF: [&str; 7] = ["false", "no", "off", "0", "", "[]", "{}"];
/// Any container may add these capabilities. They are Kubernetes' baseline, and what RDMA needs.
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
/// Any pod may use these fields of a volume. Another source could reach storage that is registered
/// for other queues.
pub const PLAIN_VOLUMES: [&str; 10] = [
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
/// These fields decide at run time what is created, or reach past the scheduler or the quota.
pub const UNCHECKED: [&str; 26] = [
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
/// The keys of these maps are the user's own words, so they must not be read as field names.
pub const FREE_MAPS: [&str; 12] = [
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

/// Spark settings with these endings change only a pod's size or its start.
const HARMLESS_SPARK_SETTINGS: [&str; 5] = [
    ".request.cores",
    ".limit.cores",
    ".memoryOverheadFactor",
    ".container.image.pullPolicy",
    ".allocation.batch.size",
];

/// Tells whether a field with this value asks for something.
pub fn is_on(text: &str) -> bool {
    !is_any_of(text, &OFF)
}

/// Tells whether a list of capabilities goes beyond those that any container may add.
pub fn adds_privilege(capabilities: &Value) -> bool {
    capabilities
        .items()
        .iter()
        .any(|name| !PLAIN_CAPABILITIES.contains(&name.text().trim_start_matches("CAP_")))
}

/// Tells whether the `name` inside a field of this name is that of a Secret.
pub fn refers_to_secret(field: &str) -> bool {
    field.ends_with("secret")
        || matches!(
            field,
            "secretref" | "secretkeyref" | "secrets" | "imagepullsecrets"
        )
}

/// Tells whether the field `key`, inside the field `parent`, holds the name of a ConfigMap.
pub fn names_config_map(parent: &str, key: &str) -> bool {
    const REFERENCES: [&str; 4] = ["configMap", "configMapRef", "configMapKeyRef", "configMaps"];
    is_any_of(key, &["sparkConfigMap", "hadoopConfigMap"])
        || (key.eq_ignore_ascii_case("name") && is_any_of(parent, &REFERENCES))
}

/// Tells Argo's `resource`, which acts on any object, from that of an autoscaler's metric.
pub fn has_action(resource: &Value) -> bool {
    resource
        .entries()
        .any(|(key, _)| key.eq_ignore_ascii_case("action"))
}

/// Tells whether an annotation asks for an AppArmor or seccomp profile that is neither the
/// container runtime's nor the node's.
pub fn lifts_confinement(key: &str, value: &str) -> bool {
    if value == "runtime/default" || value.starts_with("localhost/") {
        return false;
    }
    if key.starts_with(APPARMOR_ANNOTATION) {
        return !value.is_empty();
    }
    let is_seccomp = SECCOMP_ANNOTATIONS
        .iter()
        .any(|prefix| key.starts_with(prefix));
    is_seccomp && value != "docker/default"
}

/// Tells whether a Spark setting can change what Spark's pods are, beyond their size.
pub fn is_unchecked_spark_setting(key: &str) -> bool {
    let key = key.trim();
    // With `=` or a line break, a key could carry a second setting.
    if key.contains(['=', '\n']) || matches!(key, "spark.master" | "spark.submit.deployMode") {
        return true;
    }
    let has_harmless_end = HARMLESS_SPARK_SETTINGS.iter().any(|end| key.ends_with(end));
    let is_harmless = has_harmless_end && key.matches('.').count() <= 4;
    key.starts_with("spark.kubernetes.") && !is_harmless
}

fn is_any_of(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(text))
}
