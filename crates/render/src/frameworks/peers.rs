//! Runs distributed training without an operator, as Indexed Jobs whose pods find one another
//! through a headless Service.
//!
//! A pod's *index* counts within its role, and its *rank* counts across all roles. A variable can
//! hold a pod's index in its Job, but the kubelet cannot add anything to it. So a pod whose number
//! is not that index needs a Job of its own, in which the number is a constant.

use std::fmt::Display;
use std::net::Ipv4Addr;
use std::ops::Range;

use regatta_model::job::completion::{Completion, Leaders};
use regatta_model::job::demand::PlainNeeds;
use regatta_model::job::spec::{JobSpec, Role};
use regatta_model::problem::ValidationErrors;
use regatta_model::units::size::Size;
use serde_json::{Value, json};

use super::peer_folder::{self, PeerFile};
use super::template::MAIN;
use crate::context::Purpose;
use crate::json::Json;
use crate::kinds::job;
use crate::layout::{Layout, without_token};
use crate::leaders::{LeaderRule, RoleCount};
use crate::limits;
use crate::metadata::{self, FIRST_INDEX_LABEL, ROLE_LABEL};
use crate::pod::agent::Place;
use crate::pod::{defaults, overlay, shell};
use crate::workload::Rendered;

/// Holds a pod's index in its Job. Kubernetes' own variable for that comes last, where no other
/// variable can refer to it.
const INDEX_VARIABLE: &str = regatta_agent::peers::INDEX_VARIABLE;
const INDEX_FIELD: &str = "metadata.annotations['batch.kubernetes.io/job-completion-index']";
/// Local processes share one address, so each run takes ports of its own from this range, which is
/// below the ephemeral ports.
const LOCAL_PORTS: Range<u32> = 10_000..30_000;

/// Tells elastic PyTorch's first worker that it hosts the rendezvous. It would otherwise decide that
/// from one look-up of its own name, which fails if DNS is a moment behind.
const NAME_RENDEZVOUS_HOST: &str = r#"[ "$REGATTA_INDEX" != 0 ] ||
    export PET_RDZV_CONF="is_host=1${PET_RDZV_CONF:+,$PET_RDZV_CONF}""#;

/// What a framework needs to run as plain Jobs.
pub struct Plain {
    /// The port on which the pods reach one another.
    pub port: u16,
    pub split: Split,
    /// Makes the variables that the framework's operator would set in a group's pods.
    pub env: fn(&Peers<'_>, &Group) -> Variables,
    pub leaders: LeaderRule,
    /// Whether the other pods end by themselves at about the time that the leaders do.
    pub peers_finish: bool,
    pub launcher: Option<Launcher>,
}

/// What a framework needs beyond variables, if its pods do not all just run the job's command.
pub struct Launcher {
    pub needs: PlainNeeds,
    /// Returns a field of the job that only the operator can honour.
    pub field_needing_operator: fn(&JobSpec) -> Option<String>,
    /// Makes the script that the pods of a role run.
    pub script: fn(&JobSpec, &str, &Role, Place) -> Result<String, ValidationErrors>,
    /// Makes the files that each pod gets, beside the run's key.
    pub files: fn(&Peers<'_>) -> Vec<PeerFile>,
}

/// How pods are put in Jobs.
#[derive(Clone, Copy, PartialEq)]
pub enum Split {
    /// Pods need their ranks, so they share one Job if all are alike, and otherwise get one each.
    ByRank,
    /// Each role gets one Job.
    ByRole,
    /// Each role gets one Job, except that the very first pod gets a Job of its own.
    LeaderApart,
}

/// The entries of a container's `env`, in the order in which they were set.
#[derive(Default)]
pub struct Variables(Vec<Value>);

impl Variables {
    pub fn set(&mut self, name: &str, value: impl Display) {
        self.0
            .push(json!({"name": name, "value": value.to_string()}));
    }

    /// Has the kubelet set a variable from a field of the pod.
    fn set_from_field(&mut self, name: &str, path: &str) {
        let source = json!({"fieldRef": {"fieldPath": path}});
        self.0.push(json!({"name": name, "valueFrom": source}));
    }
}

/// The pods of one Job.
#[derive(Clone)]
pub struct Group {
    pub role: String,
    count: u32,
    first_index: u32,
    pub first_rank: u32,
    /// The position in the layout of the role whose template these pods have.
    pub role_position: usize,
}

impl Group {
    /// Returns a pod's index, as text that the kubelet expands.
    pub fn index(&self) -> String {
        self.own_number(self.first_index)
    }

    /// Returns a pod's rank, as text that the kubelet expands.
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

    fn job_name(&self, run_name: &str) -> String {
        if self.first_index == 0 {
            format!("{run_name}-{}", self.role)
        } else {
            format!("{run_name}-{}-{}", self.role, self.first_index)
        }
    }
}

/// One pod, as the others reach it.
pub struct Peer {
    pub role: String,
    /// The pod's own name for itself, which is `host` without a domain.
    pub name: String,
    pub host: String,
    pub port: u32,
}

impl Peer {
    pub fn address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }
}

pub struct Peers<'a> {
    pub layout: &'a Layout<'a>,
    /// Every pod of the run, in rank order.
    pub all: Vec<Peer>,
}

/// Makes the Jobs of a run, and their Service.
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

    let mut groups = split_into_groups(plain.split, layout);
    let peers = Peers {
        layout,
        all: list_peers(plain, layout, &groups),
    };
    limits::check_plain_jobs(groups.len(), size_of_jobs(plain, &peers, &groups))?;
    if purpose == Purpose::Planning && plain.split == Split::ByRank {
        groups = join_by_role(&groups);
    }
    let workloads = groups
        .iter()
        .map(|group| indexed_job(plain, &peers, group))
        .collect();
    let mut rendered = Rendered {
        workloads,
        companions: vec![headless_service(layout)],
        completion: completion(plain, layout, &groups),
        ..Default::default()
    };
    if let Some(launcher) = &plain.launcher {
        peer_folder::check_pod_count(&peers)?;
        peer_folder::add(&mut rendered, layout, &(launcher.files)(&peers));
        rendered.field_needing_agent = (launcher.needs == PlainNeeds::Agent).then_some("framework");
    }
    Ok(rendered)
}

fn split_into_groups(split: Split, layout: &Layout<'_>) -> Vec<Group> {
    let all_alike = layout
        .roles
        .iter()
        .all(|role| role.template == layout.roles[0].template);
    if split == Split::ByRank && all_alike {
        return vec![Group {
            role: "worker".to_owned(),
            count: layout.pods(),
            first_index: 0,
            first_rank: 0,
            role_position: 0,
        }];
    }
    let mut groups = Vec::new();
    let mut rank = 0;
    for (role_position, role) in layout.roles.iter().enumerate() {
        let mut index = 0;
        while index < role.replicas {
            let count = match split {
                Split::ByRank => 1,
                Split::LeaderApart if rank == 0 => 1,
                Split::LeaderApart | Split::ByRole => role.replicas - index,
            };
            groups.push(Group {
                role: role.name.clone(),
                count,
                first_index: index,
                first_rank: rank,
                role_position,
            });
            index += count;
            rank += count;
        }
    }
    groups
}

/// Returns the groups of each role in turn.
fn by_role(groups: &[Group]) -> impl Iterator<Item = &[Group]> {
    groups.chunk_by(|one, next| one.role_position == next.role_position)
}

/// Joins each role's groups into one. A role's Jobs ask the same of a cluster as one Job with all
/// their pods, which is less to render and to store.
fn join_by_role(groups: &[Group]) -> Vec<Group> {
    let mut joined = Vec::new();
    for of_role in by_role(groups) {
        joined.push(Group {
            count: of_role.iter().map(|group| group.count).sum(),
            ..of_role[0].clone()
        });
    }
    joined
}

fn list_peers(plain: &Plain, layout: &Layout<'_>, groups: &[Group]) -> Vec<Peer> {
    let run_name = &layout.name;
    let first_local_port = first_local_port(run_name);
    let mut peers = Vec::new();
    for group in groups {
        for offset in 0..group.count {
            let role = group.role.clone();
            let peer = if layout.context.info.local {
                Peer {
                    role,
                    name: Ipv4Addr::from_bits(
                        Ipv4Addr::LOCALHOST.to_bits() + group.first_rank + offset,
                    )
                    .to_string(),
                    host: "127.0.0.1".to_owned(),
                    port: first_local_port + group.first_rank + offset,
                }
            } else {
                let name = format!("{}-{offset}", group.job_name(run_name));
                Peer {
                    role,
                    host: format!("{name}.{run_name}"),
                    name,
                    port: plain.port.into(),
                }
            };
            peers.push(peer);
        }
    }
    peers
}

/// Hashes a run's name to a port, so that local runs rarely meet.
fn first_local_port(run_name: &str) -> u32 {
    let port_count = LOCAL_PORTS.end - LOCAL_PORTS.start;
    let mut hash = 0;
    for byte in run_name.bytes() {
        hash = (hash * 131 + u32::from(byte)) % port_count;
    }
    LOCAL_PORTS.start + hash
}

/// Estimates the size of all the Jobs. Those of one role differ only in their numbers, so the first
/// stands for the rest.
fn size_of_jobs(plain: &Plain, peers: &Peers<'_>, groups: &[Group]) -> Size {
    /// A toleration is a map with a key, an operator and an effect.
    const TOLERATION: Size = Size {
        maps: 1,
        values: 4,
        bytes: 60,
    };
    let layout = peers.layout;
    let pod_defaults = &layout.context.info.preferences.pod_defaults;
    // A Job and its template are both marked.
    let marks = metadata::size_of_marks(layout.spec).times(2);
    let mut total = Size::default();
    for of_role in by_role(groups) {
        let first = &of_role[0];
        let role = &layout.roles[first.role_position];
        let resources = role.settings.resources.to_kubernetes();
        let devices = resources.keys().filter(|name| name.contains('/')).count();
        let job = indexed_job(plain, peers, first);
        let each = Size::of(&job)
            .plus(marks)
            .plus(TOLERATION.times(devices))
            .plus(defaults::size_to_add(
                job.at("/spec/template"),
                pod_defaults,
            ));
        total = total.plus(each.times(of_role.len()));
    }
    total
}

fn indexed_job(plain: &Plain, peers: &Peers<'_>, group: &Group) -> Value {
    let layout = peers.layout;
    let mut spec = job::indexed(pod_template(plain, peers, group), group.count);
    if let Some(elastic) = layout.spec.elastic {
        let budget = job::restart_budget(elastic.max_restarts.map(u32::from), group.count);
        spec.remove("/backoffLimitPerIndex");
        spec["backoffLimit"] = budget.into();
        *spec.make("/template/spec/restartPolicy") = "OnFailure".into();
    }
    json!({
        "apiVersion": job::KIND.api_version,
        "kind": job::KIND.name,
        "metadata": {"name": group.job_name(&layout.name)},
        "spec": spec,
    })
}

fn pod_template(plain: &Plain, peers: &Peers<'_>, group: &Group) -> Value {
    let layout = peers.layout;
    // These two come first, so that the framework's variables can refer to them.
    let mut env = Variables::default();
    env.set_from_field(INDEX_VARIABLE, INDEX_FIELD);
    env.set_from_field("POD_IP", "status.podIP");
    let of_framework = (plain.env)(peers, group);
    env.0.extend(of_framework.0);

    let labels = json!({ROLE_LABEL: group.role, FIRST_INDEX_LABEL: group.first_index.to_string()});
    let additions = json!({
        "metadata": {"labels": labels},
        "spec": {"subdomain": layout.name, "containers": [{"env": env.0}]},
    });
    let mut template = without_token(layout.roles[group.role_position].template.clone());
    overlay::merge(&mut template, &additions, MAIN);
    let main = template.make("/spec/containers/0");
    if layout.spec.elastic.is_some() && shell::can_take_prelude(main) {
        shell::add_prelude(main, NAME_RENDEZVOUS_HOST);
    }
    template
}

/// Makes the Service that gives each pod a host name, even before the pod is ready.
fn headless_service(layout: &Layout<'_>) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": layout.name},
        "spec": {
            "clusterIP": "None",
            "publishNotReadyAddresses": true,
            "selector": metadata::run_labels(layout.context.run),
        },
    })
}

fn completion(plain: &Plain, layout: &Layout<'_>, groups: &[Group]) -> Completion {
    if layout.spec.elastic.is_some() {
        // An elastic job has no fixed leader, so the success of any one worker is the job's.
        let any_worker = Leaders {
            below: u32::MAX,
            ..Leaders::first("worker", 1)
        };
        return Completion {
            leaders: Some(any_worker),
            peers_finish: true,
            ..Default::default()
        };
    }
    let roles: Vec<RoleCount> = join_by_role(groups)
        .iter()
        .map(|group| RoleCount::new(&group.role, group.count))
        .collect();
    Completion {
        pods: Some(layout.pods()),
        leaders: Some((plain.leaders)(&roles)),
        gang: true,
        peers_finish: plain.peers_finish,
        ..Default::default()
    }
}
