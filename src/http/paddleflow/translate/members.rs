//! One member of a job, as a request gives it, with its flavour and file systems looked up.

use regatta_model::StringMap;
use regatta_model::job::spec::{Command, Mount};
use regatta_model::queue::Flavour;
use regatta_model::queue::volume::Volume;
use regatta_model::text::quoted;
use regatta_model::units::resources::Resources;
use serde_json::{Value, json};

use crate::http::paddleflow::fields::Fields;
use crate::http::paddleflow::words::{amounts, is_sized, spell};
use crate::http::paddleflow::{Answer, Failure, flavours, volumes};

/// What a request's names refer to.
pub struct Known {
    pub flavours: Vec<Flavour>,
    pub volumes: Vec<Volume>,
    pub user: String,
}

pub struct Member {
    pub name: String,
    pub role: String,
    pub replicas: u32,
    pub image: Option<String>,
    pub command: String,
    pub args: Vec<String>,
    pub env: StringMap,
    port: i64,
    flavour: String,
    pub resources: Resources,
    /// Empty for none.
    pub limits: Resources,
    /// Each also as PaddleFlow shows it.
    pub mounts: Vec<(Mount, Value)>,
    has_main_mount: bool,
}

pub fn refuse<T>(message: impl Into<String>) -> Answer<T> {
    Err(Failure::of("JobCreateFailed", message))
}

impl Member {
    /// A single job has no role and no count.
    pub fn read(fields: &Fields, known: &Known, is_single: bool) -> Answer<Self> {
        let (role, replicas) = if is_single {
            ("worker".to_owned(), 1)
        } else {
            (fields.text("role")?, fields.number("replicas")?)
        };
        let (port, env, given) = (
            fields.number("port")?,
            fields.map("env")?,
            fields.object("flavour")?,
        );
        let Some(replicas) = u32::try_from(replicas).ok().filter(|count| *count > 0) else {
            return refuse(format!("{} must be at least 1.", fields.path("replicas")));
        };
        if !(0..65_535).contains(&port) {
            return refuse(format!("{} must be from 0 to 65534.", fields.path("port")));
        }
        let flavour = given.text("name")?;
        let resources = match flavour.as_str() {
            "" | "customFlavour" => Some(amounts(&given, &Resources::default())?)
                .filter(is_sized)
                .unwrap_or_else(|| flavours::sized(1, 1, 0)),
            name => flavours::find(&known.flavours, name)?.resources.clone(),
        };
        let main = Some(fields.object("fs")?).filter(|fs| {
            ["name", "id"]
                .iter()
                .any(|key| fs.given(key).is_ok_and(|text| text.is_some()))
        });
        let mounts = main
            .iter()
            .chain(&fields.objects("extraFS")?)
            .map(|fs| mount(fs, known))
            .collect::<Answer<_>>()?;
        Ok(Self {
            name: fields.text("name")?,
            role: if role == "pworker" {
                "worker".to_owned()
            } else {
                role
            },
            replicas,
            image: fields.given("image")?,
            command: fields.text("command")?,
            args: fields.texts("args")?,
            limits: limits(&fields.object("limitFlavour")?, &env, &resources, known)?,
            env,
            port,
            flavour,
            resources,
            mounts,
            has_main_mount: main.is_some(),
        })
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.env
            .get(name)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    pub fn work_folder(&self) -> Option<&str> {
        let is_wanted = self
            .variable("PF_MOUNT_PATH")
            .is_none_or(|path| !path.eq_ignore_ascii_case("none"));
        self.mounts
            .first()
            .filter(|_| is_wanted && !self.command.is_empty())
            .map(|(mount, _)| mount.path.as_str())
    }

    /// The command without the shell that it may name.
    pub fn line(&self) -> Option<String> {
        let line = self.command.trim();
        let script = ["bash -c", "sh -c"]
            .iter()
            .find_map(|shell| line.strip_prefix(shell))
            .map(str::trim_start);
        // What follows `sh -c` is often quoted as one word, which would be taken for a program's name.
        let script = script.map(|script| {
            shlex::split(script)
                .filter(|words| words.len() == 1)
                .map_or(script.to_owned(), |mut words| words.remove(0))
        });
        Some(script.unwrap_or_else(|| line.to_owned())).filter(|line| !line.is_empty())
    }

    /// PaddleFlow's shell goes on after a command fails, and Regatta's would stop.
    pub fn program(&self) -> Option<Command> {
        let line = self.line()?;
        Some(match self.args.is_empty() {
            true => Command::Shell(format!("set +e; {line}")),
            false => Command::Argv(
                ["sh", "-c", &line]
                    .into_iter()
                    .map(str::to_owned)
                    .chain(self.args.iter().cloned())
                    .collect(),
            ),
        })
    }

    /// Without what belongs to the whole job and can change.
    pub fn view(&self) -> Value {
        let named = |name: &str, mut amounts: Value| {
            amounts["name"] = name.into();
            amounts
        };
        let mut mounts = self.mounts.iter().map(|(_, shown)| shown);
        let main = self
            .has_main_mount
            .then(|| mounts.next())
            .flatten()
            .cloned()
            .unwrap_or(json!({"name": "", "type": ""}));
        let limits = if self.limits == self.resources {
            &Resources::default()
        } else {
            &self.limits
        };
        json!({
            "name": self.name,
            "role": self.role,
            "replicas": self.replicas,
            "image": self.image.as_deref().unwrap_or_default(),
            "command": self.command,
            "args": self.args,
            "env": self.env,
            "port": self.port,
            "flavour": named(&self.flavour, spell(&self.resources, "")),
            "limitFlavour": named(if self.limits.is_empty() { "NONE" } else { "" }, spell(limits, "")),
            "fs": main,
            "extraFS": Vec::from_iter(mounts),
        })
    }
}

fn limits(
    given: &Fields,
    env: &StringMap,
    requests: &Resources,
    known: &Known,
) -> Answer<Resources> {
    let from_env = env
        .get("PF_JOB_LIMIT_FLAVOUR")
        .filter(|name| !name.is_empty());
    if from_env
        .unwrap_or(&given.text("name")?)
        .eq_ignore_ascii_case("none")
    {
        return Ok(Resources::default());
    }
    let limits = match from_env {
        Some(name) => flavours::find(&known.flavours, name)?.resources.clone(),
        None => amounts(given, &Resources::default())?,
    };
    Ok(if is_sized(&limits) {
        limits
    } else {
        requests.clone()
    })
}

fn mount(fs: &Fields, known: &Known) -> Answer<(Mount, Value)> {
    let (name, given_id) = (fs.text("name")?, fs.text("id")?);
    let is_meant = |volume: &&Volume| {
        volume.name == name || (name.is_empty() && given_id == volumes::id_of(&volume.name))
    };
    let Some(volume) = known.volumes.iter().find(is_meant) else {
        return refuse(format!(
            "{}: there is no file system {} that you can use.",
            fs.path("name"),
            quoted(if name.is_empty() { &given_id } else { &name })
        ));
    };
    // Scripts spell this path out, with the id that PaddleFlow would have made.
    let id = if given_id.is_empty() {
        format!("fs-{}-{name}", known.user)
    } else {
        given_id
    };
    let path = fs
        .given("mountPath")?
        .unwrap_or_else(|| format!("/home/paddleflow/storage/mnt/{id}"));
    let mount = Mount {
        name: volume.name.clone(),
        path: path.trim_end_matches('/').to_owned(),
        sub_path: fs.given("subPath")?,
        read_only: fs.flag("readOnly")?,
    };
    let mut shown = json!({"id": id, "name": volume.name, "type": volumes::type_of(volume), "mountPath": path, "readOnly": mount.read_only});
    [
        ("hostPath", &volume.host_path),
        ("subPath", &mount.sub_path),
    ]
    .iter()
    .filter(|(_, text)| text.is_some())
    .for_each(|(key, text)| shown[key] = json!(text));
    Ok((mount, shown))
}
