//! PaddleFlow's minimum and maximum of a queue, expressed as Regatta's quotas.
//!
//! A *capped* queue has only a maximum, which is its quota. An *elastic* queue's minimum is its
//! quota, and the rest up to its maximum is its borrowing limit.
//!
//! PaddleFlow's elastic queues borrow whatever the cluster has free, while Regatta's queues borrow
//! only from each other. So elastic queues share a cohort with a closed *spare queue*, which has
//! plenty of quota to lend.

use regatta_model::job::spec::JobSpec;
use regatta_model::queue::{Queue, QueueState};
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::{CPU, GPU, MEMORY, Resources};
use serde_json::json;

use super::failure::Recode;
use super::fields::Fields;
use super::{Call, Code, Failure, Result, amounts};

pub const ELASTIC_COHORT: &str = "elastic";
pub const SPARE_QUEUE: &str = "elastic-spare";

/// Any queue that can borrow counts as elastic, whichever cohort it is in.
pub fn is_elastic(queue: &Queue) -> bool {
    queue.cohort.is_some()
}

#[derive(Default, PartialEq)]
pub struct Bounds {
    pub min: Resources,
    pub max: Resources,
}

impl Bounds {
    /// Sums a queue's bounds over all of its pools.
    pub fn of(queue: &Queue) -> Self {
        let mut bounds = Self::default();
        for allotment in queue.allotments() {
            if is_elastic(queue) {
                bounds.min.add(&allotment.quota);
            }
            bounds.max.add(&allotment.quota);
            bounds.max.add(&allotment.borrowing_limit);
        }
        bounds
    }

    /// Reads a request's `minResources` and `maxResources`, and lays them over `base`.
    fn read_over(fields: &Fields, base: &Self) -> Result<Self> {
        let read = |name: &str, base: &Resources| {
            amounts::read_over(&fields.object(name)?, base)
                .recode(Code::InvalidArguments, Code::InvalidComputeResource)
        };
        Ok(Self {
            min: read("minResources", &base.min)?,
            max: read("maxResources", &base.max)?,
        })
    }

    fn write_to(self, queue: &mut Queue) -> Result<()> {
        let Self { mut min, mut max } = self;
        if !is_elastic(queue) {
            // A maximum of all zeros means no limit, which in Regatta is an empty quota.
            let is_unlimited = max.iter().all(|(_, amount)| amount == Quantity::ZERO);
            queue.quota = if is_unlimited {
                Resources::default()
            } else {
                max
            };
            return Ok(());
        }
        for (name, amount) in min.iter() {
            if amount > max.get(name).unwrap_or_default() {
                let message = format!("The minimum of {name} is more than its maximum.");
                return Err(Failure::new(Code::InvalidComputeResource, message));
            }
        }
        // A resource that the quota does not name would be unlimited, so each gets at least a zero.
        min.fill_from(&max.times(0));
        max.subtract(&min);
        queue.quota = min;
        queue.borrowing_limit = max;
        Ok(())
    }
}

/// Gives a new queue the bounds in a request.
pub fn set_initial_bounds(queue: &mut Queue, fields: &Fields) -> Result<()> {
    let mut bounds = Bounds::read_over(fields, &Bounds::of(queue))?;
    // A new PaddleFlow queue has none of what it does not list.
    let zeros: Resources = [CPU, MEMORY, GPU]
        .into_iter()
        .map(|name| (name, Quantity::ZERO))
        .collect();
    bounds.max.fill_from(&zeros);
    bounds.write_to(queue)
}

/// Lays the bounds in a request over a queue's. If they change nothing, the quotas stay as they
/// are, since Regatta's own API may have set them in ways that bounds cannot express.
pub fn update_bounds(queue: &mut Queue, fields: &Fields) -> Result<()> {
    let old = Bounds::of(queue);
    let new = Bounds::read_over(fields, &old)?;
    if new == old {
        return Ok(());
    }
    new.write_to(queue)
}

/// In PaddleFlow, a queue with a maximum has none of the devices that it does not list.
pub fn check_devices(queue: &Queue, spec: &JobSpec) -> Result<()> {
    let max = Bounds::of(queue).max;
    if max.is_empty() {
        return Ok(());
    }
    let of_roles = spec.roles.values().map(|role| &role.resources);
    for resources in of_roles.chain([&spec.resources]) {
        for (name, amount) in resources.iter() {
            let is_device = name.contains('/');
            if is_device && amount > Quantity::ZERO && max.get(name).is_none() {
                let message = format!("The job needs {name}, and the queue's maximum has none.");
                return Err(Failure::new(Code::JobCreateFailed, message));
            }
        }
    }
    Ok(())
}

/// Has the spare queue offer each of an elastic queue's resources, and creates it if need be. An
/// amount that an administrator has lowered stays as it is.
pub async fn stock_spare_queue(call: &Call, borrower: &Queue) -> Result<()> {
    if borrower.cohort.as_deref() != Some(ELASTIC_COHORT) {
        return Ok(());
    }
    let offered: Resources = borrower
        .quota
        .iter()
        .map(|(name, _)| (name, plenty_of(name)))
        .collect();
    let Call { app, caller, .. } = call;
    if let Ok(mut spare) = app.catalogue.queue(caller, SPARE_QUEUE).await {
        spare.quota.fill_from(&offered);
        let patch = json!({"quota": spare.quota});
        app.catalogue
            .update_queue(caller, SPARE_QUEUE, (&patch).into())
            .await?;
    } else {
        let spare = Queue {
            state: QueueState::Closed,
            cohort: borrower.cohort.clone(),
            quota: offered,
            ..Queue::named(SPARE_QUEUE)
        };
        app.catalogue.create_queue(caller, spare).await?;
    }
    Ok(())
}

/// Returns more of a resource than any cluster has.
fn plenty_of(resource: &str) -> Quantity {
    let is_processor = resource == CPU || resource.contains(GPU);
    Quantity::from_units(if is_processor { 1 << 20 } else { 1 << 50 })
}
