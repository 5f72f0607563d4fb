//! The checks on a job that need nothing but the job.

use super::{Command, JobSpec};
use crate::auth::secret::SecretSource;
use crate::problem::ValidationErrors;
use crate::units::duration::Period;
use crate::units::quantity::Quantity;
use crate::units::resources::{CPU, MEMORY, Resources};
use crate::{StringMap, names};

const MAX_FILES: usize = 100;
/// Files travel in one ConfigMap, which holds 1 MiB.
const MAX_FILE_BYTES: usize = 768 << 10;
/// Linux refuses to start a program with an argument or variable of 128 KiB.
const MAX_ARGUMENT_BYTES: usize = 120 << 10;
/// Keeps a rendered object well under the 1.5 MiB that etcd stores.
const MAX_COMMAND_AND_ENV_BYTES: usize = 256 << 10;
const MAX_LABELS: usize = 64;
const MAX_ANNOTATION_BYTES: usize = 64 << 10;
const LEAST_MEMORY: u64 = 4 << 20;
pub const MAX_REPLICAS: u32 = 10_000;
/// The most roles, ports, volumes, init containers, sidecars or ConfigMaps of one job.
pub const MAX_PARTS: usize = 32;
const MAX_SECRETS: usize = 15;

impl JobSpec {
    pub fn validate(&self) -> ValidationErrors {
        let mut faults = self.check_counts();
        for (field, text) in [("name", &self.name), ("jobSet", &self.job_set)] {
            if let Some(text) = text {
                faults.check(field, names::free_text(text, 256));
            }
        }
        if self
            .timeout
            .is_some_and(|timeout| timeout < Period::seconds(1))
        {
            faults.add("timeout", "must be at least 1s; leave it out for no limit");
        }
        if self
            .grace_period
            .is_some_and(|grace| grace > Period::days(1))
        {
            faults.add("gracePeriod", "must be at most 1d");
        }
        if let Some(folder) = &self.working_dir {
            faults.check("workingDir", names::absolute_path(folder));
        }
        for (index, name) in self.image_pull_secrets.iter().enumerate() {
            faults.check(
                format!("imagePullSecrets[{index}]"),
                names::dns_subdomain(name),
            );
        }
        match &self.topology {
            Some(topology) if topology.required.is_some() == topology.preferred.is_some() => {
                faults.add("topology", "needs either `required` or `preferred`")
            }
            Some(topology) => faults.check("topology", names::qualified(topology.label())),
            None => {}
        }
        self.check_retry(&mut faults);
        self.check_roles(&mut faults);
        self.check_helpers(&mut faults);
        self.check_ports_and_volumes(&mut faults);
        check_image(self.image.as_deref(), &mut faults);
        check_process(self.command.as_ref(), &self.env, &mut faults);
        check_resources(&self.resources, &mut faults);
        self.check_metadata(&mut faults);
        self.check_files(&mut faults);
        self.check_secrets(&mut faults);
        faults
    }

    /// Checks the lengths of the lists that rendering multiplies by one another.
    pub fn check_counts(&self) -> ValidationErrors {
        let mut faults = ValidationErrors::default();
        for (field, count) in [
            ("ports", self.ports.len()),
            ("volumes", self.volumes.len()),
            ("roles", self.roles.len()),
            ("initContainers", self.init_containers.len()),
            ("sidecars", self.sidecars.len()),
            ("configMaps", self.config_maps.len()),
        ] {
            if count > MAX_PARTS {
                faults.add(field, format!("a job can have {MAX_PARTS}; remove some"));
            }
        }
        if self.files.len() > MAX_FILES {
            faults.add(
                "files",
                format!("a job can carry {MAX_FILES} files; put the rest in the image"),
            );
        }
        if self.secrets.len() > MAX_SECRETS {
            faults.add(
                "secrets",
                format!("a job can use {MAX_SECRETS} secrets; remove some"),
            );
        }
        faults
    }

    fn check_roles(&self, faults: &mut ValidationErrors) {
        let counts = self
            .roles
            .iter()
            .map(|(name, role)| (format!("roles.{name}.replicas"), role.replicas));
        for (field, count) in counts.chain([
            ("replicas".to_owned(), self.replicas),
            ("processesPerPod".to_owned(), self.processes_per_pod),
        ]) {
            if count.is_some_and(|count| !(1..=MAX_REPLICAS).contains(&count)) {
                faults.add(field, format!("must be from 1 to {MAX_REPLICAS}"));
            }
        }
        if self.replicas.is_some() && !self.roles.is_empty() {
            faults.add(
                "replicas",
                "cannot be given beside `roles`; set it in each role",
            );
        }
        for (name, role) in &self.roles {
            faults.nest(
                &format!("roles.{name}"),
                check_container(
                    role.image.as_deref(),
                    role.command.as_ref(),
                    &role.env,
                    &role.resources,
                ),
            );
        }
    }

    fn check_helpers(&self, faults: &mut ValidationErrors) {
        for (field, helpers) in [
            ("initContainers", &self.init_containers),
            ("sidecars", &self.sidecars),
        ] {
            for (index, helper) in helpers.iter().enumerate() {
                let mut own = check_container(
                    helper.image.as_deref(),
                    helper.command.as_ref(),
                    &helper.env,
                    &helper.resources,
                );
                own.check("name", names::dns_label(&helper.name));
                faults.nest(&format!("{field}[{index}]"), own);
            }
        }
    }

    fn check_ports_and_volumes(&self, faults: &mut ValidationErrors) {
        for (index, port) in self.ports.iter().enumerate().take(MAX_PARTS) {
            faults.check(
                format!("ports[{index}].name"),
                names::port_name(&port.name()),
            );
            if port.port == 0
                || self.ports[..index]
                    .iter()
                    .any(|other| other.port == port.port || other.name() == port.name())
            {
                faults.add(
                    format!("ports[{index}].port"),
                    "must be from 1 to 65535, with a number and a name of its own",
                );
            }
        }
        for (index, mount) in self.volumes.iter().enumerate() {
            faults.check(
                format!("volumes[{index}].path"),
                names::absolute_path(&mount.path),
            );
            if let Some(path) = &mount.sub_path {
                let relative = if path.starts_with('/') {
                    Err("must not begin with `/`".to_owned())
                } else {
                    names::path(path)
                };
                faults.check(format!("volumes[{index}].subPath"), relative);
            }
        }
    }

    fn check_metadata(&self, faults: &mut ValidationErrors) {
        for (key, value) in &self.labels {
            faults.check(
                format!("labels.{key}"),
                names::user_key(key).and_then(|()| names::label_value(value)),
            );
        }
        if self.labels.len() > MAX_LABELS {
            faults.add(
                "labels",
                format!("a job can have {MAX_LABELS} labels; remove some"),
            );
        }
        for key in self.annotations.keys() {
            faults.check(format!("annotations.{key}"), names::user_key(key));
        }
        if size_of_map(&self.annotations) > MAX_ANNOTATION_BYTES {
            faults.add(
                "annotations",
                format!(
                    "hold more than {} KiB; shorten them",
                    MAX_ANNOTATION_BYTES >> 10
                ),
            );
        }
    }

    /// Each file is compared with every other, so too many are left to [`Self::check_counts`].
    fn check_files(&self, faults: &mut ValidationErrors) {
        if self.files.len() > MAX_FILES {
            return;
        }
        let mut total = 0;
        for (path, file) in &self.files {
            let field = format!("files.{path}");
            faults.check(&field, names::path(path));
            faults.check(&field, file.bytes().map(|bytes| total += bytes.len()));
            if self.files.keys().any(|other| {
                other
                    .strip_prefix(path.as_str())
                    .is_some_and(|rest| rest.starts_with('/'))
            }) {
                faults.add(
                    field,
                    "is both a file and the folder of another file; rename one",
                );
            }
        }
        if total > MAX_FILE_BYTES {
            let (total, most) = (total.div_ceil(1024), MAX_FILE_BYTES >> 10);
            faults.add(
                "files",
                format!(
                    "hold {total} KiB, and the most is {most} KiB; put large files in the image"
                ),
            );
        }
    }

    /// Each secret is compared with the earlier ones, so too many are left to [`Self::check_counts`].
    fn check_secrets(&self, faults: &mut ValidationErrors) {
        if self.secrets.len() > MAX_SECRETS {
            return;
        }
        for (index, secret) in self.secrets.iter().enumerate() {
            let field = |name: &str| format!("secrets[{index}].{name}");
            let earlier = &self.secrets[..index];
            match (secret.source, &secret.key) {
                (Some(SecretSource::Cluster), Some(key)) => {
                    faults.check(field("name"), names::dns_subdomain(&secret.name));
                    // Keys follow the rule for variables, but may begin with a digit.
                    if key.is_empty() || names::env_name(&format!("_{key}")).is_err() {
                        faults.add(
                            field("key"),
                            "is not a valid key; use letters, digits, `_`, `-` and `.`",
                        );
                    }
                }
                (Some(SecretSource::Cluster), None) => {
                    faults.add(field("key"), "is required for a cluster's Secret")
                }
                (_, Some(_)) => faults.add(
                    field("key"),
                    "only a cluster's Secret has keys; add `source: cluster`",
                ),
                (_, None) => faults.check(field("name"), names::word(&secret.name)),
            }
            if let Some(name) = &secret.env {
                faults.check(field("env"), names::env_name(name));
                if self.env.contains_key(name)
                    || earlier.iter().any(|other| other.env == secret.env)
                {
                    faults.add(field("env"), "this variable is already set; keep one");
                }
            }
            if let Some(path) = &secret.path {
                faults.check(
                    field("path"),
                    names::absolute_path(path).and_then(|()| names::path(path)),
                );
                if self.files.contains_key(path)
                    || earlier.iter().any(|other| other.path == secret.path)
                {
                    faults.add(field("path"), "this path is already taken; keep one");
                }
            }
            if secret.env.is_none() && secret.path.is_none() {
                faults.add(
                    field("env"),
                    "say where the value goes, with `env` or `path`",
                );
            }
        }
    }
}

fn check_container(
    image: Option<&str>,
    command: Option<&Command>,
    env: &StringMap,
    resources: &Resources,
) -> ValidationErrors {
    let mut faults = ValidationErrors::default();
    check_image(image, &mut faults);
    check_process(command, env, &mut faults);
    check_resources(resources, &mut faults);
    faults
}

fn check_image(image: Option<&str>, faults: &mut ValidationErrors) {
    let is_reference = |image: &str| {
        (1..=512).contains(&image.len())
            && image
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "._-/:@+[]".contains(c))
    };
    if image.is_some_and(|image| !is_reference(image)) {
        faults.add(
            "image",
            "is not an image reference; write it like `python:3.12`",
        );
    }
}

fn check_process(command: Option<&Command>, env: &StringMap, faults: &mut ValidationErrors) {
    let too_long = || {
        format!(
            "is longer than {} KiB; send long text in `files`",
            MAX_ARGUMENT_BYTES >> 10
        )
    };
    let words = match command {
        Some(Command::Shell(script)) => std::slice::from_ref(script),
        Some(Command::Argv(words)) => words.as_slice(),
        None => &[],
    };
    if command.is_some()
        && words
            .first()
            .is_none_or(|program| program.trim().is_empty())
    {
        faults.add(
            "command",
            "is empty; leave it out to run the image's own entry point",
        );
    }
    if words.iter().any(|word| word.len() > MAX_ARGUMENT_BYTES) {
        faults.add("command", too_long());
    }
    for (name, value) in env {
        faults.check(format!("env.{name}"), names::env_name(name));
        if value.len() > MAX_ARGUMENT_BYTES {
            faults.add(format!("env.{name}"), too_long());
        }
    }
    if words.iter().map(|word| word.len() + 4).sum::<usize>() + size_of_map(env)
        > MAX_COMMAND_AND_ENV_BYTES
    {
        let most = MAX_COMMAND_AND_ENV_BYTES >> 10;
        faults.add(
            "env",
            format!("`command` and `env` hold more than {most} KiB; send long text in `files`"),
        );
    }
}

pub fn check_resources(resources: &Resources, faults: &mut ValidationErrors) {
    if let Some(bytes) = resources
        .get(MEMORY)
        .map(Quantity::units)
        .filter(|bytes| (1..LEAST_MEMORY).contains(bytes))
    {
        faults.add(
            "resources.memory",
            format!("is {bytes} bytes, too little for any container; write it like 512Mi or 16Gi"),
        );
    }
    for name in [CPU, MEMORY] {
        if resources.get(name) == Some(Quantity::ZERO) {
            faults.add(
                format!("resources.{name}"),
                "must be more than zero; leave it out for the queue's default",
            );
        }
    }
}

/// Counts what an entry costs in JSON too, so that many tiny entries are bounded as well.
fn size_of_map(map: &StringMap) -> usize {
    map.iter()
        .map(|(key, value)| key.len() + value.len() + 24)
        .sum()
}
