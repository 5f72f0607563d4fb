//! The frameworks that also run without an operator, each with the variables that its operator would set.

use serde_json::{Map, json};

use super::peers::{Group, Peers, Plain, Split};
use super::{Framework, RoleRule, WORKER};
use crate::kinds::kubeflow::{self, first_pod, whole_first_role};

type Variables = Vec<(&'static str, String)>;

fn master_and_workers(all: u32) -> Vec<(&'static str, u32)> {
    vec![("master", 1), ("worker", all - 1)]
}

fn workers(all: u32) -> Vec<(&'static str, u32)> {
    vec![("worker", all)]
}

pub const PYTORCH: Framework = Framework {
    name: "pytorch",
    roles: &[RoleRule::lone("master"), WORKER],
    spread: master_and_workers,
    kinds: &[&kubeflow::PYTORCH_JOB],
    plain: Some(Plain {
        port: 23456,
        split: Split::ByRank,
        env: pytorch,
        leaders: first_pod,
        peers_finish: true,
    }),
    takes: &["processesPerPod", "elastic"],
};

fn pytorch(peers: &Peers<'_>, group: &Group) -> Variables {
    let (master, pods, processes) = (
        &peers.all[0],
        peers.all.len() as u32,
        peers.layout.processes_per_pod(),
    );
    let mut env = vec![("PET_NPROC_PER_NODE", processes.to_string())];
    if let Some(elastic) = peers.layout.spec.elastic {
        env.extend([
            ("PET_NNODES", format!("{}:{pods}", elastic.min_replicas)),
            (
                "PET_RDZV_ENDPOINT",
                format!("{}:{}", master.host, master.port),
            ),
            ("PET_RDZV_BACKEND", "c10d".to_owned()),
            (
                "PET_MAX_RESTARTS",
                elastic.max_restarts.unwrap_or(3).to_string(),
            ),
        ]);
        return env;
    }
    env.extend([
        ("PET_NNODES", pods.to_string()),
        ("WORLD_SIZE", (pods * processes).to_string()),
    ]);
    env.extend(["MASTER_ADDR", "PET_MASTER_ADDR"].map(|name| (name, master.host.clone())));
    env.extend(["MASTER_PORT", "PET_MASTER_PORT"].map(|name| (name, master.port.to_string())));
    env.extend(["RANK", "PET_NODE_RANK"].map(|name| (name, group.rank())));
    env
}

pub const TENSORFLOW: Framework = Framework {
    name: "tensorflow",
    roles: &[
        RoleRule::lone("chief"),
        RoleRule::lone("master"),
        RoleRule::any("ps"),
        WORKER,
        RoleRule::lone("evaluator"),
    ],
    spread: workers,
    kinds: &[&kubeflow::TF_JOB],
    plain: Some(Plain {
        port: 2222,
        split: Split::ByRole,
        env: tensorflow,
        leaders: kubeflow::chief_or_first_worker,
        peers_finish: true,
    }),
    takes: &[],
};

fn tensorflow(peers: &Peers<'_>, group: &Group) -> Variables {
    if peers.all.len() == 1 {
        return Vec::new();
    }
    let mut cluster = Map::new();
    for peer in &peers.all {
        if let Some(addresses) = cluster
            .entry(&peer.role)
            .or_insert(json!([]))
            .as_array_mut()
        {
            addresses.push(format!("{}:{}", peer.host, peer.port).into());
        }
    }
    // The index is a number only once the kubelet has expanded it, so this cannot be built as JSON.
    let task = format!(r#"{{"type":"{}","index":{}}}"#, group.role, group.index());
    vec![(
        "TF_CONFIG",
        format!(
            r#"{{"cluster":{},"task":{task},"environment":"cloud"}}"#,
            json!(cluster)
        ),
    )]
}

/// Its `master` pods are the parameter servers.
pub const PADDLE: Framework = Framework {
    name: "paddle",
    roles: &[RoleRule::any("master"), WORKER.required()],
    spread: workers,
    kinds: &[],
    plain: Some(Plain {
        port: 36543,
        split: Split::LeaderApart,
        env: paddle,
        leaders: whole_first_role,
        peers_finish: true,
    }),
    takes: &[],
};

fn paddle(peers: &Peers<'_>, group: &Group) -> Variables {
    let leader = &peers.all[0];
    // The launcher takes the lead only where this address is its own.
    let host = if group.is_leader_alone() {
        "$(POD_IP)"
    } else {
        &leader.host
    };
    let mut env = vec![
        ("PADDLE_JOB_ID", peers.layout.name.clone()),
        ("PADDLE_NNODES", peers.all.len().to_string()),
        ("PADDLE_MASTER", format!("{host}:{}", leader.port)),
    ];
    if leader.role == "master" {
        env.push((
            if group.role == "master" {
                "PADDLE_SERVER_NUM"
            } else {
                "PADDLE_TRAINER_NUM"
            },
            "1".to_owned(),
        ));
    }
    env
}

pub const XGBOOST: Framework = Framework {
    name: "xgboost",
    roles: &[RoleRule::lone("master").required(), WORKER],
    spread: master_and_workers,
    kinds: &[&kubeflow::XGBOOST_JOB],
    plain: Some(Plain {
        port: 9999,
        split: Split::ByRank,
        env: xgboost,
        leaders: first_pod,
        peers_finish: true,
    }),
    takes: &[],
};

fn xgboost(peers: &Peers<'_>, group: &Group) -> Variables {
    let (master, others) = (&peers.all[0], &peers.all[1..]);
    let mut env = Variables::new();
    env.extend(["MASTER_ADDR", "DMLC_TRACKER_URI"].map(|name| (name, master.host.clone())));
    env.extend(["MASTER_PORT", "DMLC_TRACKER_PORT"].map(|name| (name, master.port.to_string())));
    env.extend(["WORLD_SIZE", "DMLC_NUM_WORKER"].map(|name| (name, peers.all.len().to_string())));
    env.extend(["RANK", "DMLC_TASK_ID"].map(|name| (name, group.rank())));
    if let Some(first) = others.first() {
        env.extend([
            ("WORKER_PORT", first.port.to_string()),
            (
                "WORKER_ADDRS",
                Vec::from_iter(others.iter().map(|peer| peer.host.as_str())).join(","),
            ),
        ]);
    }
    env
}

pub const JAX: Framework = Framework {
    name: "jax",
    roles: &[WORKER.required()],
    spread: workers,
    kinds: &[&kubeflow::JAX_JOB],
    plain: Some(Plain {
        port: 6666,
        split: Split::ByRank,
        env: jax,
        leaders: whole_first_role,
        peers_finish: false,
    }),
    takes: &[],
};

fn jax(peers: &Peers<'_>, group: &Group) -> Variables {
    let coordinator = &peers.all[0];
    let mut env = vec![
        ("COORDINATOR_ADDRESS", coordinator.host.clone()),
        ("COORDINATOR_PORT", coordinator.port.to_string()),
        (
            "JAX_COORDINATOR_ADDRESS",
            format!("{}:{}", coordinator.host, coordinator.port),
        ),
    ];
    env.extend(
        ["NUM_PROCESSES", "JAX_NUM_PROCESSES"].map(|name| (name, peers.all.len().to_string())),
    );
    env.extend(["PROCESS_ID", "JAX_PROCESS_ID"].map(|name| (name, group.rank())));
    env
}
