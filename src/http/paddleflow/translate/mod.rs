//! A PaddleFlow job as a Regatta job.

pub mod members;
mod templates;

use std::collections::{HashMap, HashSet};

use regatta_model::StringMap;
use regatta_model::job::Provenance;
use regatta_model::job::spec::{Command, JobSpec, MAX_REPLICAS, Priority, Role};
use regatta_model::text::quoted;
use regatta_model::units::duration::Period;
use serde_json::{Value, json};

use super::Answer;
use super::fields::Fields;
use super::words::{our_name, priority};
use members::{Known, Member, refuse};

/// Stands in for a pod that restarts without end.
const RESTARTS: u16 = 100;
/// A job mounts far fewer paths, but each member may list them all again.
const MOST_LISTED_MOUNTS: usize = 10_000;
/// A Ray group's name is the value of a label.
const LONGEST_GROUP_NAME: usize = 63;

/// `kind` is `single`, `distributed` or `workflow`, and `namespace` is the queue's.
pub fn job(
    kind: &str,
    fields: &Fields,
    known: &Known,
    namespace: &str,
) -> Answer<(JobSpec, Provenance)> {
    let (policy, template) = (
        fields.object("schedulingPolicy")?,
        fields.raw("extensionTemplate")?,
    );
    let mut spec = JobSpec {
        name: fields.given("name")?,
        queue: Some(our_name("queue", &policy.text("queue")?)),
        priority: Priority(
            policy
                .given("priority")?
                .map_or(Ok(0), |word| priority(&word))?,
        ),
        labels: fields.map("labels")?,
        annotations: fields.map("annotations")?,
        ..JobSpec::default()
    };
    let (framework, mut members) = match kind {
        "single" => {
            check_mount_count(std::slice::from_ref(fields))?;
            (
                "standalone".to_owned(),
                vec![Member::read(fields, known, true)?],
            )
        }
        "distributed" => (
            fields.text("framework")?,
            members(fields, known, spec.queue())?,
        ),
        _ if template.is_none() => {
            return refuse("A workflow job needs an Argo Workflow in `extensionTemplate`.");
        }
        _ => (String::new(), Vec::new()),
    };
    let roles = roles(kind, &framework, &members)?;
    let mode = match framework.as_str() {
        "paddle" | "pytorch" | "tensorflow"
            if members.iter().all(|member| member.role == "worker") =>
        {
            "Collective"
        }
        "paddle" | "pytorch" | "tensorflow" => "PS",
        _ => "",
    };
    let mut volume_places = HashMap::new();
    for member in &mut members {
        member
            .env
            .insert("PF_JOB_NAMESPACE".to_owned(), namespace.to_owned());
        share(member, &mut spec, &mut volume_places)?;
    }
    let origin = json!({"type": kind, "framework": framework, "mode": mode, "members": Vec::from_iter(members.iter().map(Member::view))});
    match template {
        Some(template) => {
            spec.manifest = Some(templates::overlay(
                template,
                &framework,
                roles.iter().map(String::as_str).zip(&members),
            )?)
        }
        None if members.is_empty() => {
            return refuse("A distributed job needs `members` or an `extensionTemplate`.");
        }
        None => lay_out(&mut spec, &framework, roles, &members)?,
    }
    Ok((
        spec,
        Provenance {
            alias: fields.given("id")?,
            origin: Some(origin),
        },
    ))
}

fn members(fields: &Fields, known: &Known, queue: &str) -> Answer<Vec<Member>> {
    let read = |member: &Fields| {
        let policy = member.object("schedulingPolicy")?;
        policy
            .given("priority")?
            .map(|word| priority(&word))
            .transpose()?;
        if policy
            .given("queue")?
            .is_some_and(|own| our_name("queue", &own) != queue)
        {
            return refuse(format!(
                "{} must be empty or the job's own queue.",
                policy.path("queue")
            ));
        }
        Member::read(member, known, false)
    };
    if fields.length("members") > MAX_REPLICAS as usize {
        return refuse(format!(
            "A job can have {MAX_REPLICAS} pods, and so no more `members` than that."
        ));
    }
    let given = fields.objects("members")?;
    check_mount_count(&given)?;
    given.iter().map(read).collect()
}

fn check_mount_count(members: &[Fields]) -> Answer<()> {
    let count: usize = members.iter().map(|member| member.length("extraFS")).sum();
    if count > MOST_LISTED_MOUNTS {
        return refuse(format!(
            "`extraFS` has {count} entries in all, and the most is {MOST_LISTED_MOUNTS}."
        ));
    }
    Ok(())
}

/// Regatta's name for each member's role.
fn roles(kind: &str, framework: &str, members: &[Member]) -> Answer<Vec<String>> {
    let names: &[(&str, &str)] = match framework {
        _ if kind != "distributed" => &[("worker", "main")],
        "paddle" | "pytorch" => &[
            ("pserver", "master"),
            ("master", "master"),
            ("worker", "worker"),
        ],
        "tensorflow" => &[("pserver", "ps"), ("master", "ps"), ("worker", "worker")],
        "mpi" => &[("master", "launcher"), ("worker", "worker")],
        "ray" => &[("master", "head"), ("worker", "worker")],
        "spark" => &[("driver", "driver"), ("executor", "executor")],
        other => {
            return refuse(format!(
                "Regatta does not run the framework {}; use paddle, pytorch, tensorflow, mpi, ray or spark.",
                quoted(other)
            ));
        }
    };
    let mut roles = Vec::<String>::new();
    let mut taken = HashSet::new();
    for (index, member) in members.iter().enumerate() {
        let Some((_, role)) = names.iter().find(|(theirs, _)| *theirs == member.role) else {
            let allowed = Vec::from_iter(names.iter().map(|(theirs, _)| *theirs)).join(", ");
            return refuse(format!(
                "members[{index}].role is {}, and {framework} has {allowed}.",
                quoted(&member.role)
            ));
        };
        let role = match (framework, *role) {
            ("ray", "worker") => member
                .variable("RAY_JOB_WORKER_GROUP_NAME")
                .map_or(format!("worker-{index}"), str::to_owned),
            _ => (*role).to_owned(),
        };
        if !taken.insert(role.clone()) {
            return refuse(format!(
                "members[{index}] repeats the role of an earlier member; give one member all of its replicas."
            ));
        }
        roles.push(role);
    }
    Ok(roles)
}

/// Takes in what Regatta sets for a whole job and PaddleFlow for each member.
///
/// `volume_places` has the place in `spec.volumes` of each path that is mounted so far.
fn share(
    member: &Member,
    spec: &mut JobSpec,
    volume_places: &mut HashMap<String, usize>,
) -> Answer<()> {
    let mut own_paths = HashSet::new();
    for (mount, _) in &member.mounts {
        let is_repeated = !own_paths.insert(mount.path.as_str());
        match volume_places.get(&mount.path).copied() {
            None => {
                volume_places.insert(mount.path.clone(), spec.volumes.len());
                spec.volumes.push(mount.clone());
            }
            Some(place) if spec.volumes[place] == *mount || is_repeated => {}
            Some(_) => {
                return refuse(format!(
                    "Two members mount different things at {}; all members share their mounts.",
                    quoted(&mount.path)
                ));
            }
        }
    }
    if matches!(
        member.variable("PF_JOB_RESTART_POLICY"),
        Some("Always" | "OnFailure")
    ) {
        (spec.retry.limit, spec.retry.backoff) = (RESTARTS, Some(Period::seconds(10)));
    }
    Ok(())
}

/// The variables of a member's container.
pub fn environment(member: &Member) -> StringMap {
    let mut env = member.env.clone();
    env.extend(
        member
            .work_folder()
            .map(|folder| ("PF_WORK_DIR".to_owned(), folder.to_owned())),
    );
    env
}

fn lay_out(
    spec: &mut JobSpec,
    framework: &str,
    roles: Vec<String>,
    members: &[Member],
) -> Answer<()> {
    for (name, member) in roles.into_iter().zip(members) {
        let mut role = Role {
            replicas: Some(member.replicas),
            image: member.image.clone(),
            command: member.program(),
            env: environment(member),
            resources: member.resources.clone(),
            limits: member.limits.clone(),
            ..Role::default()
        };
        let mut container = json!({"workingDir": member.work_folder()});
        match framework {
            "ray" => for_ray(spec, &name, member, &mut role, &mut container)?,
            "spark" => for_spark(spec, member, &mut role)?,
            _ if role.command.is_none() && !member.args.is_empty() => {
                container["args"] = templates::literal(&member.args)
            }
            _ => {}
        }
        let is_plain = container
            .as_object()
            .is_some_and(|fields| fields.values().all(Value::is_null));
        role.pod_template = (!is_plain).then(|| json!({"spec": {"containers": [container]}}));
        spec.roles.insert(name, role);
    }
    if let Some(role) = spec
        .roles
        .remove("main")
        .filter(|_| framework == "standalone")
    {
        (spec.image, spec.command, spec.env, spec.pod_template) =
            (role.image, role.command, role.env, role.pod_template);
        (spec.resources, spec.limits) = (role.resources, role.limits);
        return for_single(spec, &members[0]);
    }
    spec.framework = Some(framework.to_owned());
    // PaddleFlow's scripts count one rank for each pod.
    spec.processes_per_pod = ["pytorch", "mpi"].contains(&framework).then_some(1);
    if framework == "spark" {
        spec.image = members
            .iter()
            .find(|member| member.role == "driver")
            .and_then(|driver| driver.image.clone());
        spec.roles.entry("executor".to_owned()).or_default().image = None;
    }
    Ok(())
}

fn for_single(spec: &mut JobSpec, member: &Member) -> Answer<()> {
    let mut pod = spec.pod_template.take().unwrap_or_default();
    if let Some(node) = member.variable("K3S_NODE_NAME") {
        pod["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": node});
    }
    if member.variable("PF_PADDLE_PARA_JOB").is_some() {
        let (name, file) = (
            spec.name.clone().unwrap_or_default(),
            member
                .variable("PF_PADDLE_PARA_CONFIG_FILE")
                .unwrap_or_default(),
        );
        let Some((folder, _)) = file
            .rsplit_once('/')
            .filter(|(folder, _)| folder.starts_with('/'))
        else {
            return refuse(
                "PF_PADDLE_PARA_CONFIG_FILE must be the absolute path of a file in a folder of the node.",
            );
        };
        let priority = if member
            .variable("PF_PADDLE_PARA_PRIORITY")
            .is_some_and(|word| word.eq_ignore_ascii_case("high"))
        {
            "0"
        } else {
            "1"
        };
        spec.annotations.extend([
            ("paddle-para/job-name".to_owned(), name.clone()),
            ("paddle-para/priority".to_owned(), priority.to_owned()),
        ]);
        spec.env.extend([
            ("FLAGS_job_name".to_owned(), name),
            ("GPU_CONFIG_FILE".to_owned(), file.to_owned()),
        ]);
        pod["spec"]["volumes"] = json!([{"name": "paddle-para", "hostPath": {"path": folder, "type": "DirectoryOrCreate"}}]);
        pod["spec"]["containers"] = json!([{"workingDir": member.work_folder(), "volumeMounts": [{"name": "paddle-para", "mountPath": folder}]}]);
    }
    spec.pod_template = Some(pod).filter(|pod| !pod.is_null());
    Ok(())
}

/// `args` as the options of `ray start`.
pub fn ray_parameters(member: &Member) -> Answer<Vec<(&str, &str)>> {
    let pairs: Option<_> = member
        .args
        .iter()
        .map(|pair| {
            pair.split_once(':')
                .map(|(key, value)| (key.trim(), value.trim()))
        })
        .collect();
    pairs.map_or_else(
        || refuse("The `args` of a Ray member must each be KEY:VALUE."),
        Ok,
    )
}

fn for_ray(
    spec: &mut JobSpec,
    name: &str,
    member: &Member,
    role: &mut Role,
    container: &mut Value,
) -> Answer<()> {
    // The name is copied into the key of each of the member's `args`.
    if name.len() > LONGEST_GROUP_NAME {
        return refuse(format!(
            "RAY_JOB_WORKER_GROUP_NAME is {}, which is too long; shorten it.",
            quoted(name)
        ));
    }
    role.command = None;
    spec.options.extend(
        ray_parameters(member)?
            .into_iter()
            .map(|(key, value)| (format!("rayStartParams.{name}.{key}"), value.to_owned())),
    );
    if name == "head" {
        spec.command = member
            .line()
            .map(|line| Command::Shell(format!("set +e; {line}")));
        spec.options
            .extend(ray_environment(member).map(|text| ("runtimeEnv".to_owned(), text)));
        if let Some(line) = member.variable("RAY_JOB_HEADER_PRE_STOP") {
            container["lifecycle"] =
                json!({"preStop": {"exec": {"command": ["/bin/sh", "-c", line]}}});
        }
    }
    Ok(())
}

/// KubeRay once took it in base64, and now takes the text.
pub fn ray_environment(member: &Member) -> Option<String> {
    use base64::prelude::*;
    let given = member.variable("RAY_JOB_RUNTIME_ENV")?;
    let decoded = BASE64_STANDARD
        .decode(given)
        .ok()
        .and_then(|bytes| String::from_utf8(bytes).ok());
    Some(
        decoded
            .filter(|text| !text.contains('\0'))
            .unwrap_or_else(|| given.to_owned()),
    )
}

fn for_spark(spec: &mut JobSpec, member: &Member, role: &mut Role) -> Answer<()> {
    role.command = None;
    if member.role == "driver" {
        let Some(file) = member.variable("PF_JOB_SPARK_MAIN_FILE") else {
            return refuse("A Spark driver needs PF_JOB_SPARK_MAIN_FILE in its `env`.");
        };
        spec.command = Some(Command::Argv(
            [file]
                .into_iter()
                .chain(member.variable("PF_JOB_SPARK_ARGUMENTS"))
                .map(str::to_owned)
                .collect(),
        ));
        let options = [
            ("sparkVersion", Some("3.0.0")),
            ("serviceAccount", Some("spark")),
            ("mainClass", member.variable("PF_JOB_SPARK_MAIN_CLASS")),
        ];
        spec.options.extend(
            options
                .into_iter()
                .filter_map(|(key, value)| Some((key.to_owned(), value?.to_owned()))),
        );
    }
    Ok(())
}
