//! The rules that choose a job's leaders: the pods whose success is the job's success.
//!
//! A framework follows the same rule with and without its operator, so kinds and frameworks share
//! these.

use regatta_model::job::completion::Leaders;

/// How many pods a role has.
pub struct RoleCount {
    pub role: String,
    pub count: u32,
}

impl RoleCount {
    pub fn new(role: &str, count: u32) -> Self {
        Self {
            role: role.to_owned(),
            count,
        }
    }
}

/// Chooses the leaders among roles that are given in rank order.
pub type LeaderRule = fn(&[RoleCount]) -> Leaders;

pub fn first_pod(roles: &[RoleCount]) -> Leaders {
    match roles.first() {
        Some(first) => Leaders::first(&first.role, 1),
        None => Leaders::first("", 1),
    }
}

pub fn whole_first_role(roles: &[RoleCount]) -> Leaders {
    match roles.first() {
        Some(first) => Leaders::first(&first.role, first.count),
        None => Leaders::first("", 1),
    }
}

/// Passes over TensorFlow's parameter servers, which never end by themselves.
pub fn chief_or_first_worker(roles: &[RoleCount]) -> Leaders {
    match roles.iter().find(|entry| entry.role != "ps") {
        Some(leader) => Leaders::first(&leader.role, 1),
        None => first_pod(roles),
    }
}
