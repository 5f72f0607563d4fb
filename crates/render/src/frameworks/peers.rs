//! Distributed training without an operator: Indexed Jobs whose pods find one another through a headless Service.

use regatta_model::problem::ValidationErrors;
use regatta_model::units::size::Size;
use serde_json::{Value, json};

use super::Layout;
use crate::kinds::job;
use crate::metadata::{self, ATTEMPT_LABEL, FIRST_INDEX_LABEL, JOB_LABEL, ROLE_LABEL};
use crate::pod::template::MAIN;
use crate::pod::{defaults, overlay};
use crate::{Completion, Json, Leaders, Purpose, Rendered, limits};

const INDEX_VARIABLE: &str = "REGATTA_INDEX";
/// Local processes share one address, so each run takes ports of its own from below the ephemeral range.
const LOCAL_PORTS: std::ops::Range<u32> = 10_000..30_000;

/// What a framework needs to run as plain Jobs.
pub struct Plain {
    pub port: u16,
    pub split: Split,
    /// The variables that the framework's operator would set.
    pub env: fn(&Peers<'_>, &Group) -> Vec<(&'static str, String)>,
    /// Whose success is the job's, given each role with its count.
    pub leaders: fn(&[(&str, u32)]) -> Leaders,
    pub peers_finish: bool,
}

/// How pods are put in Jobs. A variable can hold a pod's index in its Job, but nothing can be added to it.
#[derive(Clone, Copy, PartialEq)]
pub enum Split {
    /// Ranks run across roles: one Job if all pods are alike, or else one for each pod.
    ByRank,
    ByRole,
    /// By role, with the very first pod in a Job of its own.
    LeaderApart,
}

/// The pods of one Job.
#[derive(Clone)]
pub struct Group {
    pub role: String,
    count: u32,
    first_index: u32,
    first_rank: u32,
    /// Which of the layout's roles has its template.
    role_position: usize,
}

impl Group {
    /// Within the role, as text that the kubelet expands.
    pub fn index(&self) -> String {
        self.own_number(self.first_index)
    }

    pub fn rank(&self) -> String {
        self.own_number(self.first_rank)
    }

    pub fn is_leader_alone(&self) -> bool {
        self.first_rank == 0 && self.count == 1
    }

    fn own_number(&self, first: u32) -> String {
        if self.count == 1 {
            first.to_string()
        } else {
            format!("$({INDEX_VARIABLE})")
        }
    }

    fn job_name(&self, stem: &str) -> String {
        if self.first_index == 0 {
            format!("{stem}-{}", self.role)
        } else {
            format!("{stem}-{}-{}", self.role, self.first_index)
        }
    }
}

/// One pod, as the others reach it.
pub struct Peer {
    pub role: String,
    pub host: String,
    pub port: u32,
}

pub struct Peers<'a> {
    pub layout: &'a Layout<'a>,
    /// In rank order.
    pub all: Vec<Peer>,
}

pub fn render(
    plain: &Plain,
    layout: &Layout<'_>,
    purpose: Purpose,
) -> Result<Rendered, ValidationErrors> {
    let pods: u64 = layout
        .roles
        .iter()
        .map(|role| u64::from(role.replicas))
        .sum();
    limits::check_pod_count(layout.spec, pods)?;
    let (groups, name, run) = (
        groups(plain.split, layout),
        &layout.name,
        layout.context.run,
    );
    let first_local_port = LOCAL_PORTS.start
        + name.bytes().fold(0, |hash, byte| {
            (hash * 131 + u32::from(byte)) % LOCAL_PORTS.len() as u32
        });
    let peer = |group: &Group, offset: u32| {
        let (host, port) = match layout.context.info.local {
            true => (
                "127.0.0.1".to_owned(),
                first_local_port + group.first_rank + offset,
            ),
            false => (
                format!("{}-{offset}.{name}", group.job_name(name)),
                plain.port.into(),
            ),
        };
        Peer {
            role: group.role.clone(),
            host,
            port,
        }
    };
    let peers = Peers {
        layout,
        all: groups
            .iter()
            .flat_map(|group| (0..group.count).map(move |offset| peer(group, offset)))
            .collect(),
    };
    limits::check_plain_jobs(groups.len(), size_of_jobs(plain, &peers, &groups))?;
    let groups = match (purpose, plain.split) {
        (Purpose::Planning, Split::ByRank) => join_by_role(&groups),
        _ => groups,
    };
    let workloads = groups
        .iter()
        .map(|group| indexed_job(group, (plain.env)(&peers, group), layout))
        .collect();

    let selector = json!({JOB_LABEL: run.job, ATTEMPT_LABEL: run.attempt.to_string()});
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name},
        "spec": {"clusterIP": "None", "publishNotReadyAddresses": true, "selector": selector},
    });
    let mut counts: Vec<(&str, u32)> = Vec::new();
    for group in &groups {
        match counts.last_mut().filter(|(role, _)| *role == group.role) {
            Some((_, count)) => *count += group.count,
            None => counts.push((&group.role, group.count)),
        }
    }
    let completion = match layout.spec.elastic {
        Some(_) => Completion {
            leaders: Some(Leaders {
                below: u32::MAX,
                ..Leaders::first("worker", 1)
            }),
            peers_finish: true,
            ..Default::default()
        },
        None => Completion {
            pods: Some(layout.pods()),
            leaders: Some((plain.leaders)(&counts)),
            gang: true,
            peers_finish: plain.peers_finish,
            spawned: None,
        },
    };
    Ok(Rendered {
        workloads,
        companions: vec![service],
        completion,
        ..Default::default()
    })
}

/// About how large all the Jobs will be. Those of one role differ only in their numbers, so one stands for the rest.
fn size_of_jobs(plain: &Plain, peers: &Peers<'_>, groups: &[Group]) -> Size {
    /// A toleration is a map with a key, an operator and an effect.
    const TOLERATION: Size = Size {
        maps: 1,
        values: 4,
        bytes: 60,
    };
    let layout = peers.layout;
    // A Job and its template are both marked.
    let marks = metadata::size_of_marks(layout.spec).times(2);
    let mut total = Size::default();
    for of_role in groups.chunk_by(|one, next| one.role_position == next.role_position) {
        let first = &of_role[0];
        let resources = layout.roles[first.role_position]
            .settings
            .resources
            .to_kubernetes();
        let tolerations =
            TOLERATION.times(resources.keys().filter(|name| name.contains('/')).count());
        let job = indexed_job(first, (plain.env)(peers, first), layout);
        let of_cluster = defaults::size_to_add(
            job.at("/spec/template"),
            &layout.context.info.preferences.pod_defaults,
        );
        let each = Size::of(&job)
            .plus(marks)
            .plus(tolerations)
            .plus(of_cluster);
        total = total.plus(each.times(of_role.len()));
    }
    total
}

/// A role's Jobs ask the same of a cluster as one Job with all their pods, which is less to render and to store.
fn join_by_role(groups: &[Group]) -> Vec<Group> {
    let join = |of_role: &[Group]| Group {
        count: of_role.iter().map(|group| group.count).sum(),
        ..of_role[0].clone()
    };
    groups
        .chunk_by(|one, next| one.role_position == next.role_position)
        .map(join)
        .collect()
}

fn groups(split: Split, layout: &Layout<'_>) -> Vec<Group> {
    let (mut groups, mut rank) = (Vec::new(), 0);
    let alike = layout
        .roles
        .iter()
        .all(|role| role.template == layout.roles[0].template);
    if split == Split::ByRank && alike {
        return vec![Group {
            role: "worker".to_owned(),
            count: layout.pods(),
            first_index: 0,
            first_rank: 0,
            role_position: 0,
        }];
    }
    for (role_position, role) in layout.roles.iter().enumerate() {
        let mut index = 0;
        while index < role.replicas {
            let is_alone = split == Split::ByRank || (split == Split::LeaderApart && rank == 0);
            let count = if is_alone { 1 } else { role.replicas - index };
            groups.push(Group {
                role: role.name.clone(),
                count,
                first_index: index,
                first_rank: rank,
                role_position,
            });
            (index, rank) = (index + count, rank + count);
        }
    }
    groups
}

fn indexed_job(group: &Group, env: Vec<(&str, String)>, layout: &Layout<'_>) -> Value {
    let from_field = |name: &str, path: &str| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    // Kubernetes appends its own variable for the index last, where no other can refer to it.
    let known_to_kubelet = [
        from_field(
            INDEX_VARIABLE,
            "metadata.annotations['batch.kubernetes.io/job-completion-index']",
        ),
        from_field("POD_IP", "status.podIP"),
    ];
    let env: Vec<_> = known_to_kubelet
        .into_iter()
        .chain(
            env.into_iter()
                .map(|(name, value)| json!({"name": name, "value": value})),
        )
        .collect();
    let labels = json!({ROLE_LABEL: group.role, FIRST_INDEX_LABEL: group.first_index.to_string()});
    let mut template = Layout::without_token(layout.roles[group.role_position].template.clone());
    overlay::merge(
        &mut template,
        &json!({"metadata": {"labels": labels}, "spec": {"subdomain": layout.name, "containers": [{"env": env}]}}),
        MAIN,
    );
    let mut spec = job::indexed(template, group.count);
    if let Some(elastic) = layout.spec.elastic {
        spec.remove("/backoffLimitPerIndex");
        spec.merge(&json!({"backoffLimit": job::restart_budget(elastic.max_restarts.map(u32::from), group.count), "template": {"spec": {"restartPolicy": "OnFailure"}}}));
    }
    json!({"apiVersion": job::KIND.api_version, "kind": job::KIND.name, "metadata": {"name": group.job_name(&layout.name)}, "spec": spec})
}
