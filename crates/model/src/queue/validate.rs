//! The checks on the queues, cohorts, pools and flavours that an administrator submits.

use std::collections::HashSet;

use super::budget::Budget;
use super::cohort::Cohort;
use super::{Allotment, Flavour, Pool, Queue};
use crate::job::spec::check_resources;
use crate::names;
use crate::problem::{ValidationErrors, join_path};
use crate::text::unknown;
use crate::units::duration::Period;
use crate::units::quantity::Quantity;
use crate::units::resources::Resources;

/// The two limits that an allotment can put on its dealings with the cohort.
#[derive(Clone, Copy, PartialEq)]
enum Limit {
    Borrowing,
    Lending,
}

impl Limit {
    fn field(self) -> &'static str {
        match self {
            Self::Borrowing => "borrowingLimit",
            Self::Lending => "lendingLimit",
        }
    }
}

impl Queue {
    /// Checks the queue, which may refer only to these pools and clusters.
    pub fn validate(&self, pools: &[Pool], clusters: &[String]) -> Result<(), ValidationErrors> {
        let mut errors = ValidationErrors::default();
        errors.nest("jobDefaults", self.job_defaults.validate());
        if let Some(volume) = &self.checkpoint_volume {
            errors.check("checkpointVolume", names::word(volume));
        }
        self.check_names(&mut errors);
        self.check_kueue(&mut errors);
        self.check_numbers(&mut errors);
        self.check_clusters(clusters, &mut errors);
        let sharing = Sharing {
            owner: Owner::Queue,
            has_parent: self.cohort.is_some(),
            top_level: [&self.quota, &self.borrowing_limit, &self.lending_limit],
            has_pools: !self.pools.is_empty(),
            allotments: self.allotments(),
            weight: self.weight,
            usage_half_life: self.usage_half_life,
            budget: self.budget.as_ref(),
        };
        sharing.check(pools, &mut errors);
        errors.into_result()
    }

    fn check_names(&self, errors: &mut ValidationErrors) {
        errors.check("name", names::dns_label(&self.name));
        if self.name == "default-queue" {
            errors.add(
                "name",
                "is what PaddleFlow's clients call the queue `default`; choose another",
            );
        }
        for (field, name) in [
            ("namespace", &self.namespace),
            ("cohort", &self.cohort),
            ("kueue", &self.kueue),
            ("volcano", &self.volcano),
        ] {
            if let Some(name) = name {
                errors.check(field, names::dns_label(name));
            }
        }
    }

    fn check_kueue(&self, errors: &mut ValidationErrors) {
        if self.kueue.is_none() {
            return;
        }
        let has_quota = self
            .allotments()
            .iter()
            .any(|allotment| !allotment.quota.is_empty());
        if has_quota || self.volcano.is_some() {
            errors.add(
                "kueue",
                "only one system can admit a job; remove `quota` and `volcano`, or `kueue`",
            );
        }
    }

    fn check_numbers(&self, errors: &mut ValidationErrors) {
        for (name, amount) in self.defaults.iter() {
            if amount == Quantity::ZERO {
                errors.add(format!("defaults.{name}"), "must be more than zero");
            }
        }
        if self.ready_timeout < Period::seconds(1) {
            errors.add("readyTimeout", "must be at least 1s");
        }
        for (field, timeout) in [
            ("defaultTimeout", self.default_timeout),
            ("maxTimeout", self.max_timeout),
        ] {
            if timeout.is_some_and(|timeout| timeout < Period::seconds(1)) {
                errors.add(field, "must be at least 1s; leave it out for no limit");
            }
        }
        if let Some(most) = self.max_timeout
            && self.default_timeout > Some(most)
        {
            errors.add(
                "defaultTimeout",
                format!("is above maxTimeout, which is {most}"),
            );
        }
        if self.max_jobs_per_user == Some(0) {
            errors.add(
                "maxJobsPerUser",
                "must be at least 1; to take no jobs, set `state: closed`",
            );
        }
        if let Some(idle) = &self.idle {
            errors.nest("idle", idle.validate());
        }
    }

    fn check_clusters(&self, known: &[String], errors: &mut ValidationErrors) {
        for (index, name) in self.clusters.iter().enumerate() {
            if errors.is_full() {
                break;
            }
            if !known.contains(name) {
                let message = unknown("cluster", name, known);
                errors.add(format!("clusters[{index}]"), message);
            }
        }
    }
}

impl Cohort {
    /// Checks the cohort by itself. [`super::cohort::check_tree`] checks its place among the others.
    pub fn validate(&self, pools: &[Pool]) -> Result<(), ValidationErrors> {
        let mut errors = ValidationErrors::default();
        errors.check("name", names::dns_label(&self.name));
        if let Some(parent) = &self.parent {
            errors.check("parent", names::dns_label(parent));
        }
        let sharing = Sharing {
            owner: Owner::Cohort,
            has_parent: self.parent.is_some(),
            top_level: [&self.quota, &self.borrowing_limit, &self.lending_limit],
            has_pools: !self.pools.is_empty(),
            allotments: self.allotments(),
            weight: self.weight,
            usage_half_life: self.usage_half_life,
            budget: self.budget.as_ref(),
        };
        sharing.check(pools, &mut errors);
        errors.into_result()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Queue,
    Cohort,
}

/// The settings that queues and cohorts have in common.
struct Sharing<'a> {
    owner: Owner,
    has_parent: bool,
    /// The fields `quota`, `borrowingLimit` and `lendingLimit`.
    top_level: [&'a Resources; 3],
    has_pools: bool,
    allotments: Vec<Allotment>,
    weight: u32,
    usage_half_life: Option<Period>,
    budget: Option<&'a Budget>,
}

impl Sharing<'_> {
    fn check(&self, pools: &[Pool], errors: &mut ValidationErrors) {
        if !(1..=10_000).contains(&self.weight) {
            errors.add("weight", "must be from 1 to 10000");
        }
        let half_lives = Period::seconds(1)..=Period::days(365);
        if self
            .usage_half_life
            .is_some_and(|half_life| !half_lives.contains(&half_life))
        {
            errors.add("usageHalfLife", "must be from 1s to 365d");
        }
        if let Some(budget) = self.budget {
            errors.nest("budget", budget.validate());
        }
        self.check_allotments(pools, errors);
    }

    fn check_allotments(&self, pools: &[Pool], errors: &mut ValidationErrors) {
        let has_top_level_quota = self.top_level.iter().any(|amounts| !amounts.is_empty());
        if has_top_level_quota && self.has_pools {
            errors.add(
                "pools",
                "cannot be given beside `quota` and its limits; move those into one of the pools",
            );
        }

        let known: Vec<&str> = pools.iter().map(|pool| pool.name.as_str()).collect();
        let mut listed = HashSet::new();
        for (index, allotment) in self.allotments.iter().enumerate() {
            if errors.is_full() {
                break;
            }
            // Without `pools`, the user wrote the allotment's fields at the top level.
            let path = if self.has_pools {
                format!("pools[{index}]")
            } else {
                String::new()
            };
            let pool = allotment.pool.as_str();
            if !known.contains(&pool) {
                errors.add(join_path(&path, "pool"), unknown("pool", pool, &known));
            } else if !listed.insert(pool) {
                errors.add(join_path(&path, "pool"), "is listed twice; keep one");
            }
            self.check_limit(allotment, Limit::Borrowing, &path, errors);
            self.check_limit(allotment, Limit::Lending, &path, errors);
        }
    }

    /// Checks one limit of the allotment that the user wrote at `path`.
    fn check_limit(
        &self,
        allotment: &Allotment,
        limit: Limit,
        path: &str,
        errors: &mut ValidationErrors,
    ) {
        let amounts = match limit {
            Limit::Borrowing => &allotment.borrowing_limit,
            Limit::Lending => &allotment.lending_limit,
        };
        let field = join_path(path, limit.field());
        if !self.has_parent && !amounts.is_empty() {
            let above = match self.owner {
                Owner::Queue => "cohort",
                Owner::Cohort => "parent",
            };
            errors.add(
                field,
                format!("needs a `{above}` to borrow from or lend to"),
            );
            return;
        }
        // A cohort's limits also cover its members' quotas.
        if self.owner == Owner::Cohort {
            return;
        }
        for (name, amount) in amounts.iter() {
            match allotment.quota.get(name) {
                None => errors.add(
                    format!("{field}.{name}"),
                    "limits a resource that has no quota; add one, if only 0",
                ),
                Some(quota) if limit == Limit::Lending && amount > quota => errors.add(
                    format!("{field}.{name}"),
                    format!("is more than the quota of {quota}"),
                ),
                Some(_) => {}
            }
        }
    }
}

impl Pool {
    pub fn validate(&self) -> Result<(), ValidationErrors> {
        let mut errors = ValidationErrors::default();
        errors.check("name", names::dns_label(&self.name));
        for (key, value) in &self.node_selector {
            errors.check(format!("nodeSelector.{key}"), names::label(key, value));
        }
        for (index, toleration) in self.tolerations.iter().enumerate() {
            errors.check(format!("tolerations[{index}]"), toleration.validate());
        }
        errors.into_result()
    }
}

impl Flavour {
    pub fn validate(&self) -> Result<(), ValidationErrors> {
        let mut errors = ValidationErrors::default();
        errors.check("name", names::word(&self.name));
        if self.resources.is_empty() {
            errors.add("resources", "name at least one amount, such as {cpu: 4}");
        }
        check_resources(&self.resources, &mut errors);
        errors.into_result()
    }
}
