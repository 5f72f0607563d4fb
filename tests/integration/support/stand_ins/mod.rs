//! Stand-ins for the operators, each of which acts in one test's namespace.
//!
//! They do what the real ones were seen to do, and above all what is awkward: they replace pods,
//! restart containers, and admit again what they have suspended. With `REGATTA_TEST_REAL_OPERATOR`
//! set they do nothing, and the same tests run against the operators that the cluster has.

mod job_set;
pub mod kueue;
mod mpi;
mod ray;
mod scene;
mod trainer;
mod training;

use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use super::cluster::Namespace;
use super::operators::{Crd, JOB_SET, MPI_V2, RAY, TRAIN_JOB, TRAINING};
use scene::{Scene, is_being_deleted};

const PAUSE: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, PartialEq)]
pub enum Operator {
    Training,
    JobSet,
    /// It needs [`Operator::JobSet`] beside it.
    Trainer,
    Mpi,
    KubeRay,
    /// It admits Jobs, and the kinds of the operators beside it.
    Kueue,
}

impl Operator {
    fn crds(self) -> &'static [Crd] {
        match self {
            Self::Training => &TRAINING,
            Self::JobSet => &[JOB_SET],
            Self::Trainer => &[TRAIN_JOB],
            Self::Mpi => &[MPI_V2],
            Self::KubeRay => &[RAY],
            Self::Kueue => &[],
        }
    }
}

pub fn are_operators_real() -> bool {
    std::env::var("REGATTA_TEST_REAL_OPERATOR").is_ok()
}

/// Installs the operators' CRDs, and plays their parts until the result is dropped.
pub async fn play(namespace: &Namespace, operators: &[Operator]) -> Option<AbortOnDropHandle<()>> {
    if are_operators_real() {
        return None;
    }
    for crd in operators.iter().flat_map(|operator| operator.crds()) {
        crd.install(namespace).await;
    }
    let namespace = namespace.clone();
    let operators = operators.to_vec();
    let playing = async move {
        loop {
            act_once(&namespace, &operators).await;
            tokio::time::sleep(PAUSE).await;
        }
    };
    Some(AbortOnDropHandle::new(tokio::spawn(playing)))
}

async fn act_once(namespace: &Namespace, operators: &[Operator]) {
    let scene = Scene::read(namespace).await;
    let mut workloads = Vec::new();
    for operator in operators {
        for crd in operator.crds() {
            for object in scene.all(crd.resource).await {
                if is_being_deleted(&object) && *operator != Operator::Trainer {
                    continue;
                }
                match operator {
                    Operator::Training => training::reconcile(&scene, *crd, &object).await,
                    Operator::JobSet => job_set::reconcile(&scene, &object).await,
                    Operator::Trainer => trainer::reconcile(&scene, &object).await,
                    Operator::Mpi => mpi::reconcile(&scene, &object).await,
                    Operator::KubeRay => ray::reconcile(&scene, &object).await,
                    Operator::Kueue => {}
                }
                workloads.push(kueue::Workload {
                    resource: crd.resource,
                    object,
                });
            }
        }
    }
    if operators.contains(&Operator::Kueue) {
        kueue::reconcile(&scene, workloads).await;
    }
}
