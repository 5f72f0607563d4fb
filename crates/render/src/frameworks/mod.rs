//! Frameworks: the roles that each has, and the kinds that can run it.

mod distributed;
mod peers;

use peers::Plain;
use regatta_model::job::demand::{Demand, Way};
use regatta_model::job::spec::{JobSpec, OperatorUse};
use regatta_model::problem::ValidationErrors;
use regatta_model::text::unknown;
use regatta_model::units::size::json_bytes;
use serde_json::json;

use crate::kinds::{self, job, jobset, kubeflow, paddle_paddle, ray, spark, trainjob, workflow};
pub use crate::layout::{Layout, RoleLayout};
use crate::{Context, Overrides, Purpose, Rendered, Runtime, limits};

pub struct Framework {
    pub name: &'static str,
    /// In rank order, leader first. Empty if any names will do.
    pub roles: &'static [RoleRule],
    /// Shares `replicas` out among the roles.
    pub spread: fn(u32) -> Vec<(&'static str, u32)>,
    /// Best first.
    pub kinds: &'static [&'static dyn Runtime],
    /// How it runs without an operator, if it can.
    pub plain: Option<Plain>,
    /// Which of `processesPerPod`, `elastic` and the keys of `options` it takes. A `*` at the end matches any rest.
    pub takes: &'static [&'static str],
}

pub struct RoleRule {
    pub name: &'static str,
    pub least: u32,
    pub most: u32,
    /// It only directs the others, and so does not inherit the job's devices.
    pub directs: bool,
}

impl RoleRule {
    const fn any(name: &'static str) -> Self {
        Self {
            name,
            least: 0,
            most: u32::MAX,
            directs: false,
        }
    }

    const fn lone(name: &'static str) -> Self {
        Self {
            most: 1,
            ..Self::any(name)
        }
    }

    const fn required(self) -> Self {
        Self { least: 1, ..self }
    }

    const fn directing(self) -> Self {
        Self {
            directs: true,
            ..self
        }
    }
}

const WORKER: RoleRule = RoleRule::any("worker");

pub const ALL: &[Framework] = &[
    Framework {
        name: "standalone",
        roles: &[RoleRule::any("main").required()],
        spread: |all| vec![("main", all)],
        kinds: &[&job::Job],
        plain: None,
        takes: &[],
    },
    distributed::PYTORCH,
    distributed::TENSORFLOW,
    Framework {
        kinds: &[&kubeflow::PADDLE_JOB, &paddle_paddle::PaddleJob],
        ..distributed::PADDLE
    },
    distributed::XGBOOST,
    distributed::JAX,
    Framework {
        name: "mpi",
        roles: &[
            RoleRule::lone("launcher").required().directing(),
            WORKER.required(),
        ],
        spread: |all| vec![("launcher", 1), ("worker", all)],
        kinds: &[&kubeflow::MPI_JOB_V2, &kubeflow::MPI_JOB_V1],
        plain: None,
        takes: &["processesPerPod", "mpiImplementation"],
    },
    Framework {
        name: "ray",
        roles: &[],
        spread: |all| vec![("head", 1), ("worker", all - 1)],
        kinds: &[&ray::RayJob],
        plain: None,
        takes: &["rayVersion", "runtimeEnv", "rayStartParams.*"],
    },
    Framework {
        name: "spark",
        roles: &[
            RoleRule::lone("driver").required().directing(),
            RoleRule::any("executor").required(),
        ],
        spread: |all| vec![("driver", 1), ("executor", all)],
        kinds: &[&spark::SparkApplication],
        plain: None,
        takes: &["mainClass", "sparkVersion", "serviceAccount", "spark.*"],
    },
    Framework {
        name: "trainjob",
        roles: &[RoleRule::any("node").required()],
        spread: |all| vec![("node", all)],
        kinds: &[&trainjob::TrainJob],
        plain: None,
        takes: &["processesPerPod", "runtime"],
    },
    Framework {
        name: "jobset",
        roles: &[],
        spread: |all| vec![("worker", all)],
        kinds: &[&jobset::JobSet],
        plain: None,
        takes: &[],
    },
    Framework {
        name: "argo",
        roles: &[RoleRule::lone("step").required()],
        spread: |all| vec![("step", all)],
        kinds: &[&workflow::Workflow],
        plain: None,
        takes: &["serviceAccount"],
    },
];

fn find(spec: &JobSpec) -> Result<&'static Framework, ValidationErrors> {
    let name = spec.framework.as_deref().unwrap_or(ALL[0].name);
    let names = || Vec::from_iter(ALL.iter().map(|framework| framework.name));
    ALL.iter()
        .find(|framework| framework.name == name)
        .ok_or_else(|| ValidationErrors::of("framework", unknown("framework", name, &names())))
}

pub fn demand(spec: &JobSpec) -> Result<Demand, ValidationErrors> {
    let framework = find(spec)?;
    let Some(operator) = framework.kinds[0].operator() else {
        return Ok(Demand::default());
    };
    match (spec.operator, framework.plain.is_some()) {
        (Some(OperatorUse::Never), true) => Ok(Demand::default()),
        (Some(OperatorUse::Never), false) => Err(ValidationErrors::of(
            "operator",
            format!("framework {} cannot run without {operator}", framework.name),
        )),
        (choice, has_plain) => Ok(Demand {
            kinds: framework
                .kinds
                .iter()
                .map(|runtime| runtime.kind().id())
                .collect(),
            operator: operator.to_owned(),
            can_run_plain: has_plain && choice != Some(OperatorUse::Always),
            insists_on_auto: choice == Some(OperatorUse::Auto),
            ..Demand::default()
        }),
    }
}

pub fn render(
    spec: &JobSpec,
    context: &Context<'_>,
    purpose: Purpose,
) -> Result<Rendered, ValidationErrors> {
    let (framework, demand) = (find(spec)?, demand(spec)?);
    let layout = Layout::of(framework, spec, context)?;
    let runtime = match (demand.way_on(context.info), &framework.plain) {
        (Some(Way::Plain), Some(plain)) => return peers::render(plain, &layout, purpose),
        (Some(Way::Plain), None) => framework.kinds[0],
        (Some(Way::Operator(id)), _) => kinds::ALL
            .iter()
            .copied()
            .find(|runtime| runtime.kind().id() == id)
            .unwrap_or(framework.kinds[0]),
        (None, _) => {
            return Err(ValidationErrors::of(
                "framework",
                demand.explain_missing([context.info]),
            ));
        }
    };
    let kind = runtime.kind();
    let mut object = json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": layout.name}});
    object["spec"] = runtime.build(&layout)?;
    // The templates are in the object now, and a large job should not hold them twice.
    drop(layout);
    limits::check_estimate(spec, json_bytes(&object))?;
    runtime.take_over(&mut object, &mut Overrides::default());
    // Whatever containers an overlay has added, the job's own command decides.
    let mut bare = object.clone();
    for set in runtime.pod_sets(&object) {
        bare.pointer_mut(&format!("{}/spec/containers", set.template))
            .and_then(|list| list.as_array_mut())
            .into_iter()
            .for_each(|list| list.truncate(1));
    }
    Ok(Rendered {
        completion: runtime.completion(&bare),
        workloads: vec![object],
        ..Default::default()
    })
}
