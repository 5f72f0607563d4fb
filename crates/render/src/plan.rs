//! What accepting a job means: its faults, its charge, and what it needs of a cluster.

use regatta_model::cluster::ClusterInfo;
use regatta_model::job::demand::{Demand, PodDemand};
use regatta_model::job::run::RunId;
use regatta_model::job::spec::{Command, JobSpec, Topology};
use regatta_model::problem::ValidationErrors;
use regatta_model::protocol::RunSettings;
use regatta_model::queue::Queue;
use regatta_model::queue::volume::Volume;
use regatta_model::units::resources::Resources;
use regatta_model::units::size::json_bytes;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::checks::policy::Inspector;
use crate::pod::request;
use crate::{
    Context, Json, PodSet, Purpose, checks, frameworks, kinds, limits, manifest,
    render_within_limits,
};

#[derive(Clone)]
pub struct Plan {
    /// Over all its pods.
    pub requests: Resources,
    pub demand: Demand,
    pub warnings: Vec<String>,
}

pub fn demand(spec: &JobSpec) -> Result<Demand, ValidationErrors> {
    spec.manifest
        .as_ref()
        .map_or_else(|| frameworks::demand(spec), manifest::demand)
}

/// Checks a job by rendering it, and charges it for the pods that come out. `registered` is every volume there is.
pub fn plan(
    spec: &JobSpec,
    queue: &Queue,
    run_settings: &RunSettings,
    registered: &[Volume],
) -> Result<Plan, ValidationErrors> {
    limits::check_job(spec)?;
    let mut faults = Inspector::new(queue, registered).inspect(spec);
    faults.nest("", checks::kueue_labels(&spec.labels));
    faults.nest(
        "annotations",
        checks::topology(&serde_json::json!(spec.annotations)),
    );
    let Some(mut demand) = faults.take("", demand(spec)) else {
        return Err(faults);
    };
    let (run, info) = (
        RunId {
            job: "j00000000000".to_owned(),
            attempt: 1,
        },
        ClusterInfo {
            kinds: demand.kinds.clone(),
            ..Default::default()
        },
    );
    let context = Context {
        run: &run,
        owner: "",
        installation: "",
        cluster: "",
        info: &info,
        namespace: "default",
        run_settings,
        secret_values: None,
    };
    let Some(rendered) = faults.take("", render_within_limits(spec, &context, Purpose::Planning))
    else {
        return Err(faults);
    };

    let starts_together = rendered
        .workloads
        .iter()
        .filter_map(kinds::of)
        .all(|runtime| runtime.starts_together());
    let (mut requests, mut pods) = (Resources::default(), 0_u64);
    for (set, template) in &rendered.pod_sets {
        let each = set
            .requests
            .clone()
            .unwrap_or_else(|| request::of_pod(&template["spec"]));
        requests.add(&each.times(set.count));
        demand
            .pod_sets
            .push(pod_demand(set, template, each, starts_together));
        pods += u64::from(set.count);
    }
    // One annotation on every role is taken for the whole gang, however its roles are later split into objects.
    let shared = demand
        .pod_sets
        .first()
        .and_then(|first| first.topology.clone())
        .filter(|first| {
            demand
                .pod_sets
                .iter()
                .all(|set| set.topology.as_ref() == Some(first))
        });
    if shared.is_some() {
        demand
            .pod_sets
            .iter_mut()
            .for_each(|set| set.topology = None);
    }
    demand.topology = spec.topology.clone().or(shared);
    faults.take("", limits::check_pod_count(spec, pods));
    if requests.iter().any(|(_, amount)| !amount.is_in_range()) {
        faults.add("resources", "the total over all pods is too large");
    }
    if rendered
        .workloads
        .iter()
        .any(|object| json_bytes(object) > limits::MAX_OBJECT_BYTES)
    {
        faults.nest("", limits::object_too_large(limits::whole_job(spec)));
    }
    faults.into_result().map(|()| Plan {
        requests,
        demand,
        warnings: rendered.warnings,
    })
}

/// A job of one container without what its plan does not depend on, so that jobs with the same likeness can share one.
pub fn likeness(spec: &JobSpec) -> Option<JobSpec> {
    let is_plain =
        spec.framework.is_none() && spec.manifest.is_none() && spec.pod_template.is_none();
    (is_plain
        && spec.roles.is_empty()
        && spec.init_containers.is_empty()
        && spec.sidecars.is_empty()
        && spec.files.is_empty())
    .then(|| {
        let mut like = JobSpec {
            name: None,
            job_set: None,
            depends_on: Vec::new(),
            ..spec.clone()
        };
        // Registered volumes and host paths are open to queues by name.
        like.queue.take_if(|_| spec.volumes.is_empty());
        match &mut like.command {
            Some(Command::Shell(text)) => text.clear(),
            Some(Command::Argv(words)) => words.clear(),
            None => {}
        }
        like.env.values_mut().for_each(String::clear);
        like.labels.retain(|key, _| key.contains('/'));
        like
    })
}

/// Whether jobs of one likeness get the same plan in both queues.
pub fn plans_alike(one: &Queue, other: &Queue) -> bool {
    (&one.pod_policy, &one.kueue, &one.volcano) == (&other.pod_policy, &other.kueue, &other.volcano)
}

fn pod_demand(
    set: &PodSet,
    template: &Value,
    requests: Resources,
    starts_together: bool,
) -> PodDemand {
    fn read<T: DeserializeOwned + Default>(value: &Value) -> T {
        T::deserialize(value).unwrap_or_default()
    }

    let terms = template
        .at("/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms")
        .items()
        .iter();
    let [required, preferred] = [checks::REQUIRED_TOPOLOGY, checks::PREFERRED_TOPOLOGY]
        .map(|key| read::<Option<String>>(&template.at("/metadata/annotations")[key]));
    PodDemand {
        role: set.role.clone(),
        count: if starts_together {
            set.count
        } else {
            set.count.min(1)
        },
        requests,
        node_selector: read(template.at("/spec/nodeSelector")),
        affinity: terms
            .map(|term| {
                ["matchExpressions", "matchFields"]
                    .into_iter()
                    .flat_map(|list| read::<Vec<_>>(&term[list]))
                    .collect()
            })
            .collect(),
        tolerations: read(template.at("/spec/tolerations")),
        topology: (required.is_some() || preferred.is_some()).then_some(Topology {
            required,
            preferred,
        }),
    }
}

/// Kueue reads these labels when it admits a job, and refuses to have them changed afterwards.
pub fn check_update(
    old: &JobSpec,
    new: &JobSpec,
    is_waiting: bool,
) -> Result<(), ValidationErrors> {
    let mut faults = checks::kueue_labels(&new.labels);
    for label in checks::KUEUE_LABELS
        .into_iter()
        .filter(|label| !is_waiting && old.labels.get(*label) != new.labels.get(*label))
    {
        faults.add(
            format!("labels.{label}"),
            "can change only while the job waits",
        );
    }
    for key in [checks::REQUIRED_TOPOLOGY, checks::PREFERRED_TOPOLOGY] {
        if new.annotations.get(key) != old.annotations.get(key) {
            faults.add(
                format!("annotations.{key}"),
                "cannot change; rerun the job with another",
            );
        }
    }
    if new.annotations != old.annotations {
        faults.nest(
            "annotations",
            checks::topology(&serde_json::json!(new.annotations)),
        );
    }
    faults.into_result()
}
