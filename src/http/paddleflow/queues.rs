//! Queues. The minimum is the quota, and the rest up to the maximum may be borrowed.
//!
//! PaddleFlow's elastic queues borrow whatever the cluster has free, and Regatta's borrow only from queues. So they
//! share a cohort with a closed queue that has quota to spare.

use regatta_model::cluster::Cluster;
use regatta_model::queue::{Queue, QueueState};
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::{CPU, GPU, MEMORY, Resources};
use regatta_model::{StringMap, names};
use serde_json::{Value, json};

use super::failure::Recode;
use super::fields::Fields;
use super::request::{Call, Posted, all};
use super::words::{NOTE, amounts, our_name, replacing, spell_twice, stamped, their_name};
use super::{Answer, Failure, Reply};
use crate::app::auth::authorize::{Action, Resource, authorize};

const COHORT: &str = "elastic";
const SPARE: &str = "elastic-spare";
const ELASTIC: &str = "elasticQuota";
const CAPPED: &str = "volcanoCapabilityQuota";
const NOT_FOUND: (&str, &str) = ("RecordNotFound", "QueueNameNotFound");

/// The minimum and the maximum, over all of its pools.
fn bounds(queue: &Queue) -> [Resources; 2] {
    let [mut least, mut most] = <[Resources; 2]>::default();
    for allotment in queue.allotments() {
        least.add(&allotment.quota);
        most.add(&allotment.quota);
        most.add(&allotment.borrowing_limit);
    }
    [
        if queue.cohort.is_some() {
            least
        } else {
            Resources::default()
        },
        most,
    ]
}

fn note<T: serde::de::DeserializeOwned + Default>(notes: &StringMap, key: &str) -> T {
    notes
        .get(&format!("{NOTE}{key}"))
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default()
}

pub async fn clusters(call: &Call) -> Answer<Vec<Cluster>> {
    if authorize(&call.caller, Action::Read, Resource::Infrastructure).is_err() {
        return Ok(Vec::new());
    }
    all(async |paging| call.app.clusters.list_clusters(&call.caller, &paging).await).await
}

/// The name of its first cluster, and its namespace there.
pub fn place(queue: &Queue, clusters: &[Cluster]) -> (String, String) {
    let cluster = queue.clusters.first().map_or("default", String::as_str);
    let of_cluster = clusters
        .iter()
        .find(|known| known.settings.name == cluster)
        .map(|known| &known.settings.namespace);
    (
        cluster.to_owned(),
        queue
            .namespace
            .as_ref()
            .or(of_cluster)
            .cloned()
            .unwrap_or_default(),
    )
}

async fn views(call: &Call, queues: &[Queue]) -> Answer<Vec<(String, Value)>> {
    let (timestamps, clusters) = (
        call.app.catalogue.timestamps("queue").await?,
        clusters(call).await?,
    );
    let view = |queue: &Queue| {
        let ([least, most], (cluster, namespace)) = (bounds(queue), place(queue, &clusters));
        let mut item = json!({
            "name": their_name("queue", &queue.name),
            "namespace": namespace,
            "clusterName": their_name("cluster", &cluster),
            "quotaType": if queue.cohort.is_some() { ELASTIC } else { CAPPED },
            "maxResources": spell_twice(&most),
            "minResources": spell_twice(&least),
            "location": note::<StringMap>(&queue.annotations, "location"),
            "status": match queue.state {
                QueueState::Open => "open",
                QueueState::Held => "unavailable",
                QueueState::Draining => "closing",
                QueueState::Closed => "closed",
            },
        });
        let policy: Vec<String> = note(&queue.annotations, "schedulingPolicy");
        if !policy.is_empty() {
            item["schedulingPolicy"] = policy.into();
        }
        stamped("queue", &queue.name, timestamps.get(&queue.name), item)
    };
    Ok(queues.iter().map(view).collect())
}

/// Lays a request's resources and notes over a queue.
fn apply(fields: &Fields, queue: &mut Queue) -> Answer<()> {
    let [old_least, old_most] = bounds(queue);
    let read = |name, old| {
        amounts(&fields.object(name)?, old)
            .recode(&[("InvalidArguments", "InvalidComputeResource")])
    };
    let (mut least, mut most) = (
        read("minResources", &old_least)?,
        read("maxResources", &old_most)?,
    );
    if queue.name.is_empty() || (&least, &most) != (&old_least, &old_most) {
        if queue.cohort.is_none() && most.iter().all(|(_, amount)| amount == Quantity::ZERO) {
            most = Resources::default();
        } else if queue.name.is_empty() {
            // What a new PaddleFlow queue does not list, it does not have.
            most.fill_from(
                &[CPU, MEMORY, GPU]
                    .into_iter()
                    .map(|name| (name, Quantity::ZERO))
                    .collect(),
            );
        }
        if queue.cohort.is_none() {
            queue.quota = most;
        } else if let Some((name, _)) = least
            .iter()
            .find(|(name, amount)| *amount > most.get(name).unwrap_or_default())
        {
            return Err(Failure::of(
                "InvalidComputeResource",
                format!("The minimum of {name} is more than its maximum."),
            ));
        } else {
            least.fill_from(&most.times(0));
            most.subtract(&least);
            (queue.quota, queue.borrowing_limit) = (least, most);
        }
    }
    let (mut location, mut policy): (StringMap, Vec<String>) = (
        note(&queue.annotations, "location"),
        note(&queue.annotations, "schedulingPolicy"),
    );
    location.extend(fields.map("location")?);
    location.retain(|_, value| !value.is_empty());
    for word in fields.texts("schedulingPolicy")? {
        policy.retain(|known| known != word.trim_end_matches('-'));
        policy.extend(Some(word).filter(|word| !word.ends_with('-')));
    }
    queue.annotations.extend(
        [
            ("location", json!(location)),
            ("schedulingPolicy", json!(policy)),
        ]
        .map(|(key, value)| (format!("{NOTE}{key}"), value.to_string())),
    );
    Ok(())
}

/// In PaddleFlow, a queue with a maximum has none of the devices that it does not list.
pub fn check_devices(queue: &Queue, spec: &regatta_model::job::spec::JobSpec) -> Answer<()> {
    let [_, most] = bounds(queue);
    let asked = spec
        .roles
        .values()
        .map(|role| &role.resources)
        .chain([&spec.resources])
        .flat_map(Resources::iter);
    let mut unlisted = asked.filter(|(name, amount)| {
        name.contains('/') && *amount > Quantity::ZERO && most.get(name).is_none()
    });
    match unlisted.next().filter(|_| most.iter().next().is_some()) {
        Some((name, _)) => Err(Failure::of(
            "JobCreateFailed",
            format!("The job needs {name}, and the queue's maximum has none."),
        )),
        None => Ok(()),
    }
}

/// Has the cohort offer each of the queue's resources. An amount that an administrator has lowered stays.
async fn lend_to(call: &Call, queue: &Queue) -> Answer<()> {
    if queue.cohort.as_deref() != Some(COHORT) {
        return Ok(());
    }
    let plenty = |name: &str| {
        Quantity::from_units(if name == CPU || name.contains(GPU) {
            1 << 20
        } else {
            1 << 50
        })
    };
    let offered: Resources = queue
        .quota
        .iter()
        .map(|(name, _)| (name, plenty(name)))
        .collect();
    match call.app.catalogue.queue(&call.caller, SPARE).await {
        Ok(mut spare) => {
            spare.quota.fill_from(&offered);
            call.app
                .catalogue
                .update_queue(&call.caller, SPARE, (&json!({"quota": spare.quota})).into())
                .await?
        }
        Err(_) => {
            let spare = Queue {
                state: QueueState::Closed,
                cohort: queue.cohort.clone(),
                quota: offered,
                ..Queue::named(SPARE)
            };
            call.app.catalogue.create_queue(&call.caller, spare).await?
        }
    };
    Ok(())
}

pub async fn create(Posted(call, fields): Posted) -> Reply {
    call.require_admin("OnlyRootAllowed")?;
    let name = fields
        .given("name")?
        .ok_or_else(|| Failure::of("QueueNameNotFound", "A queue needs a `name`."))?;
    names::dns_label(&name).map_err(|why| Failure::of("InvalidNamePattern", why))?;
    if name == SPARE {
        return Err(Failure::of(
            "QueueNameDuplicated",
            "This name is taken by the queue that elastic queues borrow from.",
        ));
    }
    let cluster = call
        .app
        .clusters
        .cluster(
            &call.caller,
            &our_name("cluster", &fields.text("clusterName")?),
        )
        .await;
    let cluster = cluster
        .recode(&[("RecordNotFound", "ClusterNotFound")])?
        .settings;
    if cluster.cordoned {
        return Err(Failure::of(
            "InvalidClusterStatus",
            "The cluster is offline.",
        ));
    }
    let (namespace, allowed) = (
        fields.text("namespace")?,
        note::<Vec<String>>(&cluster.annotations, "namespaceList"),
    );
    names::dns_label(&namespace)
        .map_err(|why| Failure::of("NamespaceNotFound", format!("namespace: {why}")))?;
    if !allowed.is_empty() && !allowed.contains(&namespace) {
        return Err(Failure::of(
            "NamespaceNotFound",
            format!("The cluster's namespaces are {}.", allowed.join(", ")),
        ));
    }
    let cohort = match fields.text("quotaType")?.as_str() {
        "" | ELASTIC => Some(COHORT.to_owned()),
        CAPPED => None,
        _ => {
            return Err(Failure::of(
                "QueueQuotaTypeIsNotSupported",
                format!("`quotaType` must be {ELASTIC} or {CAPPED}."),
            ));
        }
    };
    let mut queue = Queue {
        namespace: Some(namespace),
        clusters: vec![cluster.name],
        cohort,
        ..Queue::default()
    };
    // PaddleFlow orders jobs by priority, and does not stop one for another of its queue.
    queue.preemption.within_queue = false;
    apply(&fields, &mut queue)?;
    let created = call
        .app
        .catalogue
        .create_queue(
            &call.caller,
            Queue {
                name: our_name("queue", &name),
                ..queue
            },
        )
        .await;
    lend_to(
        &call,
        &created.recode(&[("DuplicatedName", "QueueNameDuplicated")])?,
    )
    .await?;
    Ok(json!({"name": name}).into())
}

pub async fn visible(call: &Call) -> Answer<Vec<Queue>> {
    let mut queues =
        all(async |paging| call.app.catalogue.list_queues(&call.caller, &paging).await).await?;
    queues.retain(|queue| queue.name != SPARE);
    Ok(queues)
}

pub async fn list(call: Call) -> Reply {
    let mut queues = visible(&call).await?;
    queues.retain(|queue| {
        call.query("name")
            .is_none_or(|name| our_name("queue", name) == queue.name)
    });
    call.page_of("queueList", views(&call, &queues).await?)
}

pub async fn find(call: &Call, name: &str) -> Answer<Queue> {
    call.app
        .catalogue
        .queue(&call.caller, &our_name("queue", name))
        .await
        .recode(&[NOT_FOUND])
}

pub async fn get(call: Call) -> Reply {
    let queues = [find(&call, &call.name).await?];
    let ([_, mut idle], mut used) = (bounds(&queues[0]), Resources::default());
    call.app
        .catalogue
        .queue_statuses(&call.caller, &queues)
        .await?
        .iter()
        .flat_map(|status| status.used.values())
        .for_each(|part| used.add(part));
    idle.subtract(&used);
    let mut item = views(&call, &queues).await?.remove(0).1;
    (item["usedResources"], item["idleResources"]) = (spell_twice(&used), spell_twice(&idle));
    Ok(item.into())
}

pub async fn update(Posted(call, fields): Posted) -> Reply {
    call.require_admin("OnlyRootAllowed")?;
    let old = call
        .app
        .catalogue
        .queue(&call.caller, &our_name("queue", &call.name))
        .await?;
    let mut new = old.clone();
    apply(&fields, &mut new)?;
    let patch = json!({"quota": replacing(&old.quota, &new.quota), "borrowingLimit": replacing(&old.borrowing_limit, &new.borrowing_limit), "annotations": new.annotations});
    let updated = call
        .app
        .catalogue
        .update_queue(&call.caller, &old.name, (&patch).into())
        .await
        .recode(&[("InvalidArguments", "QueueUpdateFailed")])?;
    lend_to(&call, &updated).await?;
    Ok(views(&call, &[updated]).await?.remove(0).1.into())
}

pub async fn delete(call: Call) -> Answer<()> {
    let deleted = call
        .app
        .catalogue
        .delete_queue(&call.caller, &our_name("queue", &call.name))
        .await;
    deleted.recode(&[
        NOT_FOUND,
        ("ActionNotAllowed", "QueueIsInUse"),
        ("AccessDenied", "OnlyRootAllowed"),
    ])
}
