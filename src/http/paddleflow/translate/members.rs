//! One member of a job as a request gives it, with its flavour and file systems looked up.

use regatta_model::StringMap;
use regatta_model::job::spec::Command;
use regatta_model::units::resources::Resources;
use serde_json::{Value, json};

use super::mounts::FileSystems;
use super::{Context, refuse};
use crate::http::paddleflow::fields::Fields;
use crate::http::paddleflow::{Result, amounts, flavours};

pub struct Member {
    name: String,
    /// PaddleFlow's name for the role.
    pub role: String,
    pub replicas: u32,
    pub image: Option<String>,
    command: String,
    pub args: Vec<String>,
    env: StringMap,
    /// The port is shown again, but has no effect.
    port: i64,
    flavour_name: String,
    pub resources: Resources,
    /// This is empty if the member has no limits.
    pub limits: Resources,
    pub file_systems: FileSystems,
}

impl Member {
    /// Reads a single job, which has the fields of a member apart from `role` and `replicas`.
    pub fn read_single(fields: &Fields, context: &Context) -> Result<Self> {
        Self::read(fields, context, "worker".to_owned(), 1)
    }

    /// Reads one of the `members` of a distributed job.
    pub fn read_distributed(fields: &Fields, context: &Context) -> Result<Self> {
        let mut role = fields.text("role")?;
        if role == "pworker" {
            role = "worker".to_owned();
        }
        Self::read(fields, context, role, fields.number("replicas")?)
    }

    fn read(fields: &Fields, context: &Context, role: String, replicas: i64) -> Result<Self> {
        let port = fields.number("port")?;
        let mut env = fields.map("env")?;
        env.insert("PF_JOB_NAMESPACE".to_owned(), context.namespace.clone());
        let flavour = fields.object("flavour")?;
        let Ok(replicas @ 1..) = u32::try_from(replicas) else {
            return refuse(format!("{} must be at least 1.", fields.path("replicas")));
        };
        if !(0..65_535).contains(&port) {
            return refuse(format!("{} must be from 0 to 65534.", fields.path("port")));
        }
        let flavour_name = flavour.text("name")?;
        let resources = read_requests(&flavour_name, &flavour, context)?;
        let file_systems = FileSystems::read(fields, context)?;
        Ok(Self {
            name: fields.text("name")?,
            role,
            replicas,
            image: fields.optional_text("image")?,
            command: fields.text("command")?,
            args: fields.texts("args")?,
            limits: read_limits(&fields.object("limitFlavour")?, &env, &resources, context)?,
            env,
            port,
            flavour_name,
            resources,
            file_systems,
        })
    }

    /// Returns a variable of `env`, unless it is empty. PaddleFlow takes many settings that way.
    pub fn variable(&self, name: &str) -> Option<&str> {
        variable(&self.env, name)
    }

    pub fn restarts_on_failure(&self) -> bool {
        let policy = self.variable("PF_JOB_RESTART_POLICY");
        matches!(policy, Some("Always" | "OnFailure"))
    }

    /// Returns the variables of the member's container.
    pub fn container_env(&self) -> StringMap {
        let mut env = self.env.clone();
        if let Some(folder) = self.working_dir() {
            env.insert("PF_WORK_DIR".to_owned(), folder.to_owned());
        }
        env
    }

    /// A command runs in the member's first file system, unless `PF_MOUNT_PATH` is `none`.
    pub fn working_dir(&self) -> Option<&str> {
        let mount_path = self.variable("PF_MOUNT_PATH").unwrap_or_default();
        if self.command.is_empty() || mount_path.eq_ignore_ascii_case("none") {
            return None;
        }
        let first = self.file_systems.iter().next()?;
        Some(&first.mount.path)
    }

    /// Returns the command without the shell that it may name, or `None` if that leaves nothing.
    pub fn script(&self) -> Option<String> {
        let command = self.command.trim();
        let after_shell = command
            .strip_prefix("bash -c")
            .or_else(|| command.strip_prefix("sh -c"));
        let script = match after_shell {
            Some(rest) => unquote(rest.trim_start()),
            None => command.to_owned(),
        };
        if script.is_empty() {
            None
        } else {
            Some(script)
        }
    }

    /// Returns the command of the member's container.
    pub fn container_command(&self) -> Option<Command> {
        let script = self.script()?;
        if self.args.is_empty() {
            return Some(shell_command(&script));
        }
        let mut words = vec!["sh".to_owned(), "-c".to_owned(), script];
        words.extend_from_slice(&self.args);
        Some(Command::Argv(words))
    }

    /// Shows the member as PaddleFlow does, without what belongs to the whole job and can change.
    pub fn view(&self) -> Value {
        let mut flavour = amounts::flavour_view(&self.resources);
        flavour["name"] = self.flavour_name.as_str().into();
        let main_fs = match &self.file_systems.main {
            Some(main) => main.view.clone(),
            None => json!({"name": "", "type": ""}),
        };
        let extra_fs: Vec<&Value> = self.file_systems.extra.iter().map(|fs| &fs.view).collect();
        json!({
            "name": self.name,
            "role": self.role,
            "replicas": self.replicas,
            "image": self.image.as_deref().unwrap_or_default(),
            "command": self.command,
            "args": self.args,
            "env": self.env,
            "port": self.port,
            "flavour": flavour,
            "limitFlavour": self.limits_view(),
            "fs": main_fs,
            "extraFS": extra_fs,
        })
    }

    /// Limits that equal the requests are the default, and are shown without amounts.
    fn limits_view(&self) -> Value {
        let mut view = if self.limits == self.resources {
            amounts::flavour_view(&Resources::default())
        } else {
            amounts::flavour_view(&self.limits)
        };
        let name = if self.limits.is_empty() { "NONE" } else { "" };
        view["name"] = name.into();
        view
    }
}

/// Runs a script as PaddleFlow's shell does, which goes on after a command fails. Regatta's shell
/// would stop.
pub fn shell_command(script: &str) -> Command {
    Command::Shell(format!("set +e; {script}"))
}

/// What follows `sh -c` is often quoted as one word, which would be taken for a program's name.
fn unquote(script: &str) -> String {
    match shlex::split(script).as_deref() {
        Some([word]) => word.clone(),
        _ => script.to_owned(),
    }
}

fn variable<'a>(env: &'a StringMap, name: &str) -> Option<&'a str> {
    let value = env.get(name)?;
    if value.is_empty() { None } else { Some(value) }
}

/// A member names a flavour or gives its own amounts. With neither, it gets 1 CPU and 1 GiB.
fn read_requests(name: &str, flavour: &Fields, context: &Context) -> Result<Resources> {
    if !name.is_empty() && name != "customFlavour" {
        return Ok(flavours::find(&context.flavours, name)?.resources.clone());
    }
    let custom = amounts::read(flavour)?;
    if amounts::has_cpu_and_memory(&custom) {
        Ok(custom)
    } else {
        Ok(flavours::SMALLEST.resources())
    }
}

/// `PF_JOB_LIMIT_FLAVOUR` wins over `limitFlavour`. The name `none` means no limits, and limits
/// that are missing or incomplete default to the requests.
fn read_limits(
    limit_flavour: &Fields,
    env: &StringMap,
    requests: &Resources,
    context: &Context,
) -> Result<Resources> {
    let name_in_env = variable(env, "PF_JOB_LIMIT_FLAVOUR");
    let name_in_body = limit_flavour.text("name")?;
    let name = name_in_env.unwrap_or(&name_in_body);
    if name.eq_ignore_ascii_case("none") {
        return Ok(Resources::default());
    }
    let limits = match name_in_env {
        Some(name) => flavours::find(&context.flavours, name)?.resources.clone(),
        None => amounts::read(limit_flavour)?,
    };
    if amounts::has_cpu_and_memory(&limits) {
        Ok(limits)
    } else {
        Ok(requests.clone())
    }
}
