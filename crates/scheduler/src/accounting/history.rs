//! Recent use as one number, by which users and the members of a cohort take turns.

use std::collections::BTreeMap;

use regatta_model::DateTime;
use regatta_model::queue::tree::MemberId;
use regatta_model::units::amounts::Amounts;

use super::meter::hours_of;
use super::{Accounting, Weighing};
use crate::world::World;
use crate::world::setup::Catalogue;

/// What is held counts as if it had been used for this part of the half-life already. Otherwise one
/// user's burst would take all that is free before any of it showed.
const ADVANCE: f64 = 0.1;
/// Where nothing has a quota, resources are compared by what a GPU usually comes with.
const USUAL_PROPORTIONS: Amounts = Amounts {
    cpus: 8.0,
    memory_gib: 64.0,
    gpus: 1.0,
};

/// What use is a share of, in a queue or a cohort: the quota of its whole tree.
pub fn whole_of(catalogue: &Catalogue, member: MemberId) -> Amounts {
    let root = catalogue.tree().root(member);
    let quota = Amounts::of(&catalogue.ledger.total_quota(root));
    if quota == Amounts::default() {
        USUAL_PROPORTIONS
    } else {
        quota
    }
}

impl Accounting {
    fn recent_use(&self, gauge: usize, user: Option<&str>, whole: Amounts, now: DateTime) -> f64 {
        let gauge = &self.gauges[gauge];
        let meter = gauge.read(user, now);
        let mut used = meter.used();
        if let Weighing::HalfLife(half_life) = gauge.subject.weighing {
            used += meter.held() * (hours_of(half_life) * ADVANCE);
        }
        used.dominant_share(whole)
    }

    /// It is 0 in a queue whose users do not take turns.
    pub fn use_of_user(&self, queue: MemberId, user: &str, now: DateTime) -> f64 {
        let wiring = &self.wiring[queue.0];
        wiring.of_users.map_or(0.0, |gauge| {
            self.recent_use(gauge, Some(user), wiring.whole, now)
        })
    }

    /// The member's use, divided by its weight. It is 0 in a cohort whose members do not take turns.
    pub fn use_in_cohort(&self, catalogue: &Catalogue, id: MemberId, now: DateTime) -> f64 {
        let member = catalogue.tree().member(id);
        match (self.wiring[id.0].in_cohort, member.parent) {
            (Some(gauge), Some(cohort)) => {
                let whole = self.wiring[cohort.0].whole;
                self.recent_use(gauge, None, whole, now) / f64::from(member.weight)
            }
            _ => 0.0,
        }
    }
}

impl World {
    /// Each user's part of the queue's recent use. Returns `None` if its users do not take turns.
    pub fn recent_use(&self, queue: &str) -> Option<BTreeMap<String, f64>> {
        let queue = self.catalogue.tree().queue(queue)?;
        let accounting = &self.accounting;
        let gauge = &accounting.gauges[accounting.wiring[queue.0].of_users?];
        let mut parts = BTreeMap::new();
        for user in gauge.users.keys() {
            parts.insert(user.clone(), accounting.use_of_user(queue, user, self.now));
        }
        parts.retain(|_, part| *part > 0.0);
        let sum: f64 = parts.values().sum();
        parts.values_mut().for_each(|part| *part /= sum);
        Some(parts)
    }
}
