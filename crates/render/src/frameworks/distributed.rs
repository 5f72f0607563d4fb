//! The frameworks that also run without an operator, each with the variables that its operator
//! would set.

use serde_json::json;

use super::framework::{Feature, Framework, RoleRule};
use super::peers::{Group, Peers, Plain, Split, Variables};
use crate::json::Json;
use crate::kinds::{kubeflow, paddle_paddle};
use crate::leaders::{self, RoleCount};

fn master_and_workers(replicas: u32) -> Vec<RoleCount> {
    vec![
        RoleCount::new("master", 1),
        RoleCount::new("worker", replicas - 1),
    ]
}

fn only_workers(replicas: u32) -> Vec<RoleCount> {
    vec![RoleCount::new("worker", replicas)]
}

pub const PYTORCH: Framework = Framework {
    name: "pytorch",
    roles: &[RoleRule::single("master"), RoleRule::any("worker")],
    spread: master_and_workers,
    kinds: &[&kubeflow::PYTORCH_JOB],
    plain: Some(Plain {
        port: 23456,
        split: Split::ByRank,
        env: pytorch_env,
        leaders: leaders::first_pod,
        peers_finish: true,
        launcher: None,
    }),
    features: &[Feature::ProcessesPerPod, Feature::Elastic],
    options: &[],
};

fn pytorch_env(peers: &Peers<'_>, group: &Group) -> Variables {
    let master = &peers.all[0];
    let pods = peers.all.len() as u32;
    let processes = peers.layout.processes_per_pod();
    let mut env = Variables::default();
    env.set("PET_NPROC_PER_NODE", processes);
    if let Some(elastic) = peers.layout.spec.elastic {
        env.set("PET_NNODES", format!("{}:{pods}", elastic.min_replicas));
        env.set("PET_RDZV_ENDPOINT", master.address());
        env.set("PET_RDZV_BACKEND", "c10d");
        env.set("PET_MAX_RESTARTS", elastic.max_restarts.unwrap_or(3));
        return env;
    }
    env.set("PET_NNODES", pods);
    env.set("WORLD_SIZE", pods * processes);
    env.set("MASTER_ADDR", &master.host);
    env.set("PET_MASTER_ADDR", &master.host);
    env.set("MASTER_PORT", master.port);
    env.set("PET_MASTER_PORT", master.port);
    env.set("RANK", group.rank());
    env.set("PET_NODE_RANK", group.rank());
    // Lightning reads this one. A job that sets it knows better.
    let mut roles = peers.layout.roles.iter();
    let is_set_by_role = roles.any(|role| role.settings.env.contains_key("NODE_RANK"));
    if !is_set_by_role && !peers.layout.spec.env.contains_key("NODE_RANK") {
        env.set("NODE_RANK", group.rank());
    }
    env
}

pub const TENSORFLOW: Framework = Framework {
    name: "tensorflow",
    roles: &[
        RoleRule::single("chief"),
        RoleRule::single("master"),
        RoleRule::any("ps"),
        RoleRule::any("worker"),
        RoleRule::single("evaluator"),
    ],
    spread: only_workers,
    kinds: &[&kubeflow::TF_JOB],
    plain: Some(Plain {
        port: 2222,
        split: Split::ByRole,
        env: tensorflow_env,
        leaders: leaders::chief_or_first_worker,
        peers_finish: true,
        launcher: None,
    }),
    features: &[],
    options: &[],
};

fn tensorflow_env(peers: &Peers<'_>, group: &Group) -> Variables {
    let mut env = Variables::default();
    if peers.all.len() == 1 {
        return env;
    }
    let mut cluster = json!({});
    for peer in &peers.all {
        cluster[&peer.role].push(peer.address().into());
    }
    // The index is a number only once the kubelet has expanded it, so this cannot be built as JSON.
    let task = format!(r#"{{"type":"{}","index":{}}}"#, group.role, group.index());
    let config = format!(r#"{{"cluster":{cluster},"task":{task},"environment":"cloud"}}"#);
    env.set("TF_CONFIG", config);
    env
}

/// Paddle's `master` pods are its parameter servers.
pub const PADDLE: Framework = Framework {
    name: "paddle",
    roles: &[RoleRule::any("master"), RoleRule::any("worker").required()],
    spread: only_workers,
    kinds: &[&kubeflow::PADDLE_JOB, &paddle_paddle::PaddleJob],
    plain: Some(Plain {
        port: 36543,
        split: Split::LeaderApart,
        env: paddle_env,
        leaders: leaders::whole_first_role,
        peers_finish: true,
        launcher: None,
    }),
    features: &[],
    options: &[],
};

fn paddle_env(peers: &Peers<'_>, group: &Group) -> Variables {
    let leader = &peers.all[0];
    // Paddle's launcher takes the lead only where this address is its own.
    let host = if group.is_leader_alone() {
        "$(POD_IP)"
    } else {
        leader.host.as_str()
    };
    let mut env = Variables::default();
    env.set("PADDLE_JOB_ID", &peers.layout.name);
    env.set("PADDLE_NNODES", peers.all.len());
    env.set("PADDLE_MASTER", format!("{host}:{}", leader.port));
    let has_parameter_servers = leader.role == "master";
    if has_parameter_servers {
        if group.role == "master" {
            env.set("PADDLE_SERVER_NUM", 1);
        } else {
            env.set("PADDLE_TRAINER_NUM", 1);
        }
    }
    env
}

pub const XGBOOST: Framework = Framework {
    name: "xgboost",
    roles: &[
        RoleRule::single("master").required(),
        RoleRule::any("worker"),
    ],
    spread: master_and_workers,
    kinds: &[&kubeflow::XGBOOST_JOB],
    plain: Some(Plain {
        port: 9999,
        split: Split::ByRank,
        env: xgboost_env,
        leaders: leaders::first_pod,
        peers_finish: true,
        launcher: None,
    }),
    features: &[],
    options: &[],
};

fn xgboost_env(peers: &Peers<'_>, group: &Group) -> Variables {
    let master = &peers.all[0];
    let workers = &peers.all[1..];
    let mut env = Variables::default();
    env.set("MASTER_ADDR", &master.host);
    env.set("DMLC_TRACKER_URI", &master.host);
    env.set("MASTER_PORT", master.port);
    env.set("DMLC_TRACKER_PORT", master.port);
    env.set("WORLD_SIZE", peers.all.len());
    env.set("DMLC_NUM_WORKER", peers.all.len());
    env.set("RANK", group.rank());
    env.set("DMLC_TASK_ID", group.rank());
    if let Some(first) = workers.first() {
        let hosts: Vec<&str> = workers.iter().map(|peer| peer.host.as_str()).collect();
        env.set("WORKER_PORT", first.port);
        env.set("WORKER_ADDRS", hosts.join(","));
    }
    env
}

pub const JAX: Framework = Framework {
    name: "jax",
    roles: &[RoleRule::any("worker").required()],
    spread: only_workers,
    kinds: &[&kubeflow::JAX_JOB],
    plain: Some(Plain {
        port: 6666,
        split: Split::ByRank,
        env: jax_env,
        leaders: leaders::whole_first_role,
        peers_finish: false,
        launcher: None,
    }),
    features: &[],
    options: &[],
};

fn jax_env(peers: &Peers<'_>, group: &Group) -> Variables {
    let coordinator = &peers.all[0];
    let mut env = Variables::default();
    env.set("COORDINATOR_ADDRESS", &coordinator.host);
    env.set("COORDINATOR_PORT", coordinator.port);
    env.set("JAX_COORDINATOR_ADDRESS", coordinator.address());
    env.set("NUM_PROCESSES", peers.all.len());
    env.set("JAX_NUM_PROCESSES", peers.all.len());
    env.set("PROCESS_ID", group.rank());
    env.set("JAX_PROCESS_ID", group.rank());
    env
}
