//! Tells the host names of a manifest's own pods and Services from other text, and renames them.
//!
//! A manifest named `bert` may say `--addr=bert-master-0`, which has to follow the run's name. It
//! may also say `/ckpt/bert-master-0/last.pt`, which must not. So a word is renamed only if all of
//! it is such a name, and if the text around it does not show it to be a path.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use super::words::{self, Word, is_placeholder};
use crate::context::Context;
use crate::json::Json;
use crate::kinds::Runtime;
use crate::workload::HostPattern;

/// After these a host follows. Under other schemes, such as `s3://`, a bare name is a bucket's.
const BEFORE_HOSTS: [&str; 12] = [
    "tcp://",
    "udp://",
    "http://",
    "https://",
    "ws://",
    "grpc://",
    "ssh://",
    "ray://",
    "spark://",
    "redis://",
    "etcd://",
    "/dev/tcp/",
];
/// A variable or flag whose name ends like this holds a host.
const TITLES_OF_HOSTS: [&str; 13] = [
    "addr",
    "address",
    "host",
    "hosts",
    "hostname",
    "endpoint",
    "server",
    "service",
    "service_name",
    "svc",
    "domain",
    "master",
    "leader",
];
/// A variable or flag whose name ends like this holds a path.
const TITLES_OF_PATHS: [&str; 7] = [
    "dir", "path", "file", "folder", "output", "prefix", "bucket",
];
/// No kind has more indexes in a host name.
const MOST_INDEXES: usize = 2;

pub struct Renamer {
    old_name: String,
    new_name: String,
    old_namespace: Option<String>,
    new_namespace: String,
    patterns: HashSet<HostPattern>,
    /// Maps the old name of each of the run's Services to its new one.
    services: HashMap<String, String>,
    /// The values of `hostname` and `subdomain` in the manifest's pod templates.
    hostnames: HashSet<String>,
    subdomains: HashSet<String>,
    /// Maps each host that has been renamed to its new name.
    changes: BTreeMap<String, String>,
}

/// What the text around a word says of it.
#[derive(Clone, Copy, PartialEq)]
enum Usage {
    Host,
    Path,
    Unclear,
}

impl Renamer {
    /// `manifest` must still have its own name and namespace.
    pub fn new(runtime: &dyn Runtime, manifest: &Value, context: &Context<'_>) -> Self {
        let names = runtime.host_names(manifest);
        let new_name = context.run.object_name();
        let mut services = HashMap::new();
        if let Some(service) = names.service {
            services.insert(service, new_name.clone());
        }
        let sets = runtime.pod_sets(manifest);
        let of_templates = |field: &str| -> HashSet<String> {
            sets.iter()
                .filter_map(|set| manifest.at(&set.template)["spec"][field].as_str())
                .map(str::to_owned)
                .collect()
        };
        let metadata = &manifest["metadata"];
        Self {
            old_name: metadata["name"].text().to_owned(),
            new_name,
            old_namespace: metadata["namespace"].as_str().map(str::to_owned),
            new_namespace: context.namespace.to_owned(),
            patterns: names.pods.into_iter().collect(),
            services,
            hostnames: of_templates("hostname"),
            subdomains: of_templates("subdomain"),
            changes: BTreeMap::new(),
        }
    }

    pub fn old_name(&self) -> &str {
        &self.old_name
    }

    pub fn new_name(&self) -> &str {
        &self.new_name
    }

    pub fn add_service(&mut self, old_name: String, new_name: String) {
        self.services.insert(old_name, new_name);
    }

    /// Returns the new name of one of the run's Services.
    pub fn service(&self, old_name: &str) -> Option<&str> {
        self.services.get(old_name).map(String::as_str)
    }

    pub fn take_changes(&mut self) -> BTreeMap<String, String> {
        std::mem::take(&mut self.changes)
    }

    /// Writes a new host name so that it holds for each run, since warnings are made before any.
    pub fn with_any_runs_name(&self, host: &str) -> String {
        let namespace = format!(".{}", self.new_namespace);
        host.replace(&self.new_name, "RUN")
            .replace(&namespace, ".NAMESPACE")
    }

    /// Returns the text with its hosts renamed. `title` is the name of the variable or flag whose
    /// value it is.
    pub fn rename_in_text(&mut self, text: &str, title: &str) -> String {
        let mut renamed = String::new();
        let mut copied = 0;
        let mut previous = as_title(title);
        for word in words::of(text) {
            let usage = usage_of(&word, previous);
            if usage != Usage::Path
                && let Some(host) = self.rename(&word.labels, usage)
            {
                renamed.push_str(&text[copied..word.before.len()]);
                renamed.push_str(&host);
                copied = word.before.len() + word.text.len();
                self.changes.insert(word.text.to_owned(), host);
            } else {
                previous = as_title(word.text);
            }
        }
        renamed.push_str(&text[copied..]);
        renamed
    }

    /// Renames a name of the form `[POD.][SERVICE.][NAMESPACE[.svc...]]`, if it is the job's own.
    fn rename(&self, labels: &[&str], usage: Usage) -> Option<String> {
        let (first, domain) = labels.split_first()?;
        let is_qualified = labels.contains(&"svc");
        let under_service = domain.first().and_then(|label| self.subdomain(label));
        let mut renamed = Vec::new();
        let mut rest = domain;
        if let Some(pattern) = self.pattern_of(first) {
            // A name such as `train-0` is as likely to be a shard of data.
            if pattern.stem.is_empty() && under_service.is_none() && usage != Usage::Host {
                return None;
            }
            renamed.push(format!(
                "{}{}",
                self.new_name,
                &first[self.old_name.len()..]
            ));
        } else if under_service.is_some() && (is_qualified || self.may_be_pod(first)) {
            renamed.push((*first).to_owned());
        } else {
            let has_namespace = domain
                .first()
                .is_some_and(|label| self.is_own_namespace(label));
            if !is_qualified && !has_namespace && usage != Usage::Host {
                return None;
            }
            renamed.push(self.service(first)?.to_owned());
            return self.with_namespace(renamed, domain, labels);
        }
        if let Some(service) = under_service {
            renamed.push(service.to_owned());
            rest = &domain[1..];
        }
        self.with_namespace(renamed, rest, labels)
    }

    /// Ends a new name with the rest of the old one. It returns `None` if that rest is not the job's
    /// namespace, as in `bert-master-0.log`, or if nothing has changed from `old`.
    fn with_namespace(&self, mut new: Vec<String>, rest: &[&str], old: &[&str]) -> Option<String> {
        if let Some((namespace, cluster_domain)) = rest.split_first() {
            let is_qualified = cluster_domain.first() == Some(&"svc");
            // A manifest that names no namespace may have been applied in any.
            let is_own =
                self.is_own_namespace(namespace) || (is_qualified && self.old_namespace.is_none());
            if namespace.is_empty() || is_placeholder(namespace) {
                new.push((*namespace).to_owned());
            } else if is_own && (is_qualified || cluster_domain.is_empty()) {
                new.push(self.new_namespace.clone());
            } else {
                return None;
            }
            new.extend(cluster_domain.iter().map(|label| (*label).to_owned()));
        }
        (new != old).then(|| new.join("."))
    }

    fn is_own_namespace(&self, label: &str) -> bool {
        label == self.old_namespace.as_deref().unwrap_or("default")
    }

    /// Returns the new name of a Service that pods can be under. A subdomain whose Service is not in
    /// the file keeps its name.
    fn subdomain(&self, label: &str) -> Option<&str> {
        let kept = self.subdomains.get(label).map(String::as_str);
        self.service(label).or(kept)
    }

    /// Returns the pattern by which a label is the name of one of the job's pods.
    fn pattern_of(&self, label: &str) -> Option<HostPattern> {
        if self.old_name.is_empty() {
            return None;
        }
        let mut stem = label.strip_prefix(&self.old_name)?;
        for indexes in 0..=MOST_INDEXES {
            let pattern = HostPattern {
                stem: stem.to_owned(),
                indexes,
            };
            if self.patterns.contains(&pattern) {
                return Some(pattern);
            }
            stem = without_index(stem)?;
        }
        None
    }

    /// Tells whether a label that does not show the job's name can still stand for one of its pods,
    /// as `$(hostname)` and `$(JOB_NAME)-0` do.
    fn may_be_pod(&self, label: &str) -> bool {
        if !is_placeholder(label) {
            return self.hostnames.contains(label);
        }
        let lower = label.to_lowercase();
        without_index(label).is_some() || lower.contains("host") || lower.contains("pod")
    }
}

/// Takes a dash and an index off the end. An index is a number, or a placeholder for one.
fn without_index(label: &str) -> Option<&str> {
    let (stem, index) = label.rsplit_once('-')?;
    let is_number = !index.is_empty() && index.bytes().all(|byte| byte.is_ascii_digit());
    (is_number || is_placeholder(index)).then_some(stem)
}

/// Takes the brackets off the end of a variable's name, as in `${HOST}`.
fn as_title(word: &str) -> &str {
    word.trim_end_matches([')', '}'])
}

/// Tells whether text begins with a colon and a port, as opposed to a tag such as `:8b`.
fn begins_with_port(text: &str) -> bool {
    let Some(port) = text.strip_prefix(':') else {
        return false;
    };
    let rest = port.trim_start_matches(|digit: char| digit.is_ascii_digit());
    let is_number = rest.len() < port.len()
        && !rest.starts_with(|next: char| next.is_ascii_alphabetic() || next == '.');
    is_number || is_placeholder(port)
}

/// `previous` is the word before this one, which may be the name of a variable or flag.
fn usage_of(word: &Word<'_>, previous: &str) -> Usage {
    let has_port = begins_with_port(word.after);
    let is_address = word.before.ends_with("://") && (has_port || word.labels.len() > 1);
    if is_address
        || BEFORE_HOSTS
            .iter()
            .any(|start| word.before.ends_with(start))
    {
        return Usage::Host;
    }
    let is_in_path = word.before.ends_with('/') || word.after.starts_with('/');
    let title = previous.as_bytes();
    let is_titled = |ends: &[&str]| {
        ends.iter().any(|end| {
            let start = title.len().saturating_sub(end.len());
            title[start..].eq_ignore_ascii_case(end.as_bytes())
        })
    };
    if is_in_path {
        Usage::Path
    } else if has_port || is_titled(&TITLES_OF_HOSTS) {
        Usage::Host
    } else if is_titled(&TITLES_OF_PATHS) && word.labels.len() == 1 {
        Usage::Path
    } else {
        Usage::Unclear
    }
}
