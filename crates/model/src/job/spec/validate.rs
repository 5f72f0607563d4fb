//! The checks on a job that need nothing but the job itself.
//!
//! Each check adds to one [`ValidationErrors`], so that the user hears of every error at once.
//! Checks that need the job's queue or its rendered objects are made at submission.

use super::{Command, Helper, JobSpec};
use crate::auth::secret::{SecretRef, SecretSource};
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
/// This limit keeps a rendered object well under the 1.5 MiB that etcd stores.
const MAX_COMMAND_AND_ENV_BYTES: usize = 256 << 10;
const MAX_LABELS: usize = 64;
const MAX_ANNOTATION_BYTES: usize = 64 << 10;
/// No container starts with less memory than this, so a smaller amount probably lacks its unit.
const LEAST_MEMORY: u64 = 4 << 20;
pub const MAX_REPLICAS: u32 = 10_000;
/// The most roles, ports, volumes, init containers, sidecars, attachments, inputs or outputs of one job.
pub const MAX_PARTS: usize = 32;
const MAX_SECRETS: usize = 15;
/// The most characters in the name of a job or of a job set.
pub(crate) const LONGEST_NAME: usize = 256;
/// What each word of a command and each entry of a map is taken to cost beside its text. Counting
/// this bounds many tiny words and entries as well.
const BYTES_AROUND_WORD: usize = 4;
const BYTES_AROUND_ENTRY: usize = 24;

impl JobSpec {
    pub fn validate(&self) -> ValidationErrors {
        let mut errors = self.check_counts();
        self.check_names(&mut errors);
        self.check_periods(&mut errors);
        self.check_pod_settings(&mut errors);
        self.check_retry(&mut errors);
        self.check_replicas(&mut errors);
        self.check_roles(&mut errors);
        check_helpers("initContainers", &self.init_containers, &mut errors);
        check_helpers("sidecars", &self.sidecars, &mut errors);
        self.check_ports(&mut errors);
        self.check_volumes(&mut errors);
        check_image(self.image.as_deref(), &mut errors);
        check_process(self.command.as_ref(), &self.env, &mut errors);
        check_resources(&self.resources, &mut errors);
        if let Some(setup) = &self.setup {
            let mut of_setup = ValidationErrors::default();
            check_process(
                Some(&Command::Shell(setup.clone())),
                &Default::default(),
                &mut of_setup,
            );
            errors.nest("setup", of_setup.unnest("command"));
        }
        self.check_metadata(&mut errors);
        self.check_files(&mut errors);
        self.check_moved_files(&mut errors);
        self.check_watching(&mut errors);
        self.check_secrets(&mut errors);
        self.check_slurm(&mut errors);
        self.check_parameters(&mut errors);
        errors
    }

    /// Checks the lengths of the lists that rendering multiplies by one another.
    pub fn check_counts(&self) -> ValidationErrors {
        let mut errors = ValidationErrors::default();
        for (field, count) in [
            ("ports", self.ports.len()),
            ("volumes", self.volumes.len()),
            ("roles", self.roles.len()),
            ("initContainers", self.init_containers.len()),
            ("sidecars", self.sidecars.len()),
            ("configMaps", self.config_maps.len()),
            ("services", self.services.len()),
            ("inputs", self.inputs.len()),
            ("outputs", self.outputs.patterns().len()),
        ] {
            if count > MAX_PARTS {
                errors.add(field, format!("a job can have {MAX_PARTS}; remove some"));
            }
        }
        if self.files.len() > MAX_FILES {
            errors.add(
                "files",
                format!("a job can carry {MAX_FILES} files; put the rest in the image"),
            );
        }
        if self.secrets.len() > MAX_SECRETS {
            errors.add(
                "secrets",
                format!("a job can use {MAX_SECRETS} secrets; remove some"),
            );
        }
        errors
    }

    fn check_names(&self, errors: &mut ValidationErrors) {
        if let Some(name) = &self.name {
            errors.check("name", names::free_text(name, LONGEST_NAME));
        }
        if let Some(job_set) = &self.job_set {
            errors.check("jobSet", names::free_text(job_set, LONGEST_NAME));
        }
    }

    fn check_periods(&self, errors: &mut ValidationErrors) {
        if let Some(timeout) = self.timeout
            && timeout < Period::seconds(1)
        {
            errors.add("timeout", "must be at least 1s; leave it out for no limit");
        }
        if let Some(grace_period) = self.grace_period
            && grace_period > Period::days(1)
        {
            errors.add("gracePeriod", "must be at most 1d");
        }
        if let Some(peer_timeout) = self.peer_timeout
            && peer_timeout > Period::days(1)
        {
            errors.add("peerTimeout", "must be at most 1d");
        }
    }

    fn check_pod_settings(&self, errors: &mut ValidationErrors) {
        if let Some(folder) = &self.working_dir {
            errors.check("workingDir", names::absolute_path(folder));
        }
        for (index, name) in self.image_pull_secrets.iter().enumerate() {
            let field = format!("imagePullSecrets[{index}]");
            errors.check(field, names::dns_subdomain(name));
        }
        if let Some(topology) = &self.topology {
            match (&topology.required, &topology.preferred) {
                (Some(label), None) | (None, Some(label)) => {
                    errors.check("topology", names::qualified(label));
                }
                _ => errors.add("topology", "needs either `required` or `preferred`"),
            }
        }
    }

    fn check_replicas(&self, errors: &mut ValidationErrors) {
        for (name, role) in &self.roles {
            let field = format!("roles.{name}.replicas");
            errors.check(field, check_replica_count(role.replicas));
        }
        errors.check("replicas", check_replica_count(self.replicas));
        errors.check(
            "processesPerPod",
            check_replica_count(self.processes_per_pod),
        );
        if self.replicas.is_some() && !self.roles.is_empty() {
            errors.add(
                "replicas",
                "cannot be given beside `roles`; set it in each role",
            );
        }
    }

    fn check_roles(&self, errors: &mut ValidationErrors) {
        for (name, role) in &self.roles {
            let role_errors = check_container(
                role.image.as_deref(),
                role.command.as_ref(),
                &role.env,
                &role.resources,
            );
            errors.nest(&format!("roles.{name}"), role_errors);
        }
    }

    /// Each port is compared with the earlier ones, so ports past the limit are left to
    /// [`Self::check_counts`].
    fn check_ports(&self, errors: &mut ValidationErrors) {
        for (index, port) in self.ports.iter().enumerate().take(MAX_PARTS) {
            let name = port.name();
            errors.check(format!("ports[{index}].name"), names::port_name(&name));
            let is_repeated = self.ports[..index]
                .iter()
                .any(|earlier| earlier.port == port.port || earlier.name() == name);
            if port.port == 0 || is_repeated {
                errors.add(
                    format!("ports[{index}].port"),
                    "must be from 1 to 65535, with a number and a name of its own",
                );
            }
        }
    }

    fn check_volumes(&self, errors: &mut ValidationErrors) {
        for (index, mount) in self.volumes.iter().enumerate() {
            let field = format!("volumes[{index}].path");
            errors.check(field, names::absolute_path(&mount.path));

            if let Some(sub_path) = &mount.sub_path {
                let field = format!("volumes[{index}].subPath");
                if sub_path.starts_with('/') {
                    errors.add(field, "must not begin with `/`");
                } else {
                    errors.check(field, names::path(sub_path));
                }
            }
        }
    }

    fn check_metadata(&self, errors: &mut ValidationErrors) {
        for (key, value) in &self.labels {
            errors.check(format!("labels.{key}"), names::user_label(key, value));
        }
        if self.labels.len() > MAX_LABELS {
            let message = format!("a job can have {MAX_LABELS} labels; remove some");
            errors.add("labels", message);
        }
        for key in self.annotations.keys() {
            errors.check(format!("annotations.{key}"), names::user_key(key));
        }
        if size_of_map(&self.annotations) > MAX_ANNOTATION_BYTES {
            let most = MAX_ANNOTATION_BYTES >> 10;
            let message = format!("hold more than {most} KiB; shorten them");
            errors.add("annotations", message);
        }
    }

    /// Each file is compared with every other, so a job with too many files is left to
    /// [`Self::check_counts`].
    fn check_files(&self, errors: &mut ValidationErrors) {
        if self.files.len() > MAX_FILES {
            return;
        }
        let mut total_bytes = 0;
        for (path, file) in &self.files {
            let field = format!("files.{path}");
            errors.check(&field, names::path(path));
            match file.bytes() {
                Ok(bytes) => total_bytes += bytes.len(),
                Err(message) => errors.add(&field, message),
            }
            let as_folder = format!("{path}/");
            if self.files.keys().any(|other| other.starts_with(&as_folder)) {
                errors.add(
                    field,
                    "is both a file and the folder of another file; rename one",
                );
            }
        }
        if total_bytes > MAX_FILE_BYTES {
            let total = total_bytes.div_ceil(1024);
            let most = MAX_FILE_BYTES >> 10;
            let message = format!(
                "hold {total} KiB, and the most is {most} KiB; put large files in the image"
            );
            errors.add("files", message);
        }
    }

    /// Each secret is compared with the earlier ones, so a job with too many secrets is left to
    /// [`Self::check_counts`].
    fn check_secrets(&self, errors: &mut ValidationErrors) {
        if self.secrets.len() > MAX_SECRETS {
            return;
        }
        for (index, secret) in self.secrets.iter().enumerate() {
            let mut secret_errors = ValidationErrors::default();
            check_secret_source(secret, &mut secret_errors);
            self.check_secret_targets(secret, &self.secrets[..index], &mut secret_errors);
            errors.nest(&format!("secrets[{index}]"), secret_errors);
        }
    }

    /// Checks that a secret goes to a variable or a file that nothing else has taken.
    fn check_secret_targets(
        &self,
        secret: &SecretRef,
        earlier: &[SecretRef],
        errors: &mut ValidationErrors,
    ) {
        if let Some(name) = &secret.env {
            errors.check("env", names::env_name(name));
            let is_repeated = earlier.iter().any(|other| other.env == secret.env);
            if is_repeated || self.env.contains_key(name) {
                errors.add("env", "this variable is already set; keep one");
            }
        }
        if let Some(path) = &secret.path {
            let checked = names::absolute_path(path).and_then(|()| names::path(path));
            errors.check("path", checked);
            let is_repeated = earlier.iter().any(|other| other.path == secret.path);
            if is_repeated || self.files.contains_key(path) {
                errors.add("path", "this path is already taken; keep one");
            }
        }
        if secret.env.is_none() && secret.path.is_none() {
            errors.add("env", "say where the value goes, with `env` or `path`");
        }
    }
}

/// Checks the fields that say where a secret's value comes from.
fn check_secret_source(secret: &SecretRef, errors: &mut ValidationErrors) {
    match (secret.source, &secret.key) {
        (Some(SecretSource::Cluster), Some(key)) => {
            errors.check("name", names::dns_subdomain(&secret.name));
            // Keys follow the rule for variables, but may begin with a digit.
            if key.is_empty() || names::env_name(&format!("_{key}")).is_err() {
                errors.add(
                    "key",
                    "is not a valid key; use letters, digits, `_`, `-` and `.`",
                );
            }
        }
        (Some(SecretSource::Cluster), None) => {
            errors.add("key", "is required for a cluster's Secret");
        }
        (_, Some(_)) => errors.add(
            "key",
            "only a cluster's Secret has keys; add `source: cluster`",
        ),
        (_, None) => errors.check("name", names::word(&secret.name)),
    }
}

fn check_replica_count(count: Option<u32>) -> Result<(), String> {
    match count {
        None | Some(1..=MAX_REPLICAS) => Ok(()),
        Some(_) => Err(format!("must be from 1 to {MAX_REPLICAS}")),
    }
}

fn check_helpers(field: &str, helpers: &[Helper], errors: &mut ValidationErrors) {
    for (index, helper) in helpers.iter().enumerate() {
        let mut helper_errors = check_container(
            helper.image.as_deref(),
            helper.command.as_ref(),
            &helper.env,
            &helper.resources,
        );
        helper_errors.check("name", names::dns_label(&helper.name));
        errors.nest(&format!("{field}[{index}]"), helper_errors);
    }
}

fn check_container(
    image: Option<&str>,
    command: Option<&Command>,
    env: &StringMap,
    resources: &Resources,
) -> ValidationErrors {
    let mut errors = ValidationErrors::default();
    check_image(image, &mut errors);
    check_process(command, env, &mut errors);
    check_resources(resources, &mut errors);
    errors
}

fn check_image(image: Option<&str>, errors: &mut ValidationErrors) {
    if let Some(image) = image {
        errors.check("image", names::image(image));
    }
}

/// Checks that Linux can start a process with this command and these variables.
fn check_process(command: Option<&Command>, env: &StringMap, errors: &mut ValidationErrors) {
    let words = match command {
        Some(Command::Shell(script)) => std::slice::from_ref(script),
        Some(Command::Argv(words)) => words.as_slice(),
        None => &[],
    };
    let has_program = words.first().is_some_and(|word| !word.trim().is_empty());
    if command.is_some() && !has_program {
        errors.add(
            "command",
            "is empty; leave it out to run the image's own entry point",
        );
    }
    if words.iter().any(|word| word.len() > MAX_ARGUMENT_BYTES) {
        errors.add("command", argument_too_long());
    }
    for (name, value) in env {
        let field = format!("env.{name}");
        errors.check(&field, names::env_name(name));
        if value.len() > MAX_ARGUMENT_BYTES {
            errors.add(field, argument_too_long());
        }
    }

    let command_bytes: usize = words
        .iter()
        .map(|word| word.len() + BYTES_AROUND_WORD)
        .sum();
    if command_bytes + size_of_map(env) > MAX_COMMAND_AND_ENV_BYTES {
        let most = MAX_COMMAND_AND_ENV_BYTES >> 10;
        errors.add(
            "env",
            format!("`command` and `env` hold more than {most} KiB; send long text in `files`"),
        );
    }
}

fn argument_too_long() -> String {
    let most = MAX_ARGUMENT_BYTES >> 10;
    format!("is longer than {most} KiB; send long text in `files`")
}

/// Refuses amounts of CPU and memory with which no container could run.
pub fn check_resources(resources: &Resources, errors: &mut ValidationErrors) {
    let bytes = resources.get(MEMORY).unwrap_or_default().units();
    if (1..LEAST_MEMORY).contains(&bytes) {
        errors.add(
            "resources.memory",
            format!("is {bytes} bytes, too little for any container; write it like 512Mi or 16Gi"),
        );
    }
    for name in [CPU, MEMORY] {
        if resources.get(name) == Some(Quantity::ZERO) {
            errors.add(
                format!("resources.{name}"),
                "must be more than zero; leave it out for the queue's default",
            );
        }
    }
}

fn size_of_map(map: &StringMap) -> usize {
    map.iter()
        .map(|(key, value)| key.len() + value.len() + BYTES_AROUND_ENTRY)
        .sum()
}
