//! Decides which waiting jobs start and where, and which running jobs make way for them.
//!
//! [`decide`] is a pure function from a [`World`] and the last [`Plan`] to [`Decisions`]. One call
//! is a *pass*. Start reading there; `docs/` gives the same rules as users see them.
//!
//! # Terms
//!
//! - The *world* is all that the scheduler knows, kept up to date change by change (`world/`).
//! - A *line* is one queue's waiting jobs, highest priority first and then oldest (`order.rs`).
//! - A *shape* is all that decides whether a job fits. Many jobs share one (`job.rs`).
//! - A *placement* is a pool of one cluster where a job could run (`placements.rs`).
//! - An *allocation* is the quota, and the room on nodes (`nodes.rs`), that one run holds.
//! - A *state* is a sum of allocations (`state.rs`). `current` is what is held at present. In
//!   `after_evictions` the stopping runs have gone, and the jobs that wait for that have started.
//! - The first job of a line that lacks quota or room, and cannot preempt, is *blocked*.
//! - A *reservation* says what will be spare once a blocked job has started (`backfill.rs`).
//! - The *plan* holds the blocked jobs between passes, so that a pass need look only at the lines
//!   that a change can affect (`plan.rs`).
//!
//! # How a pass decides
//!
//! Runs of draining queues, runs in a maintenance window, and gangs that are late to start are
//! evicted first (`planner.rs`). Then the lines take turns, one job at a time. The first step that
//! applies decides (`admit.rs`):
//!
//! 1. If the job has no placement, or a window, a budget (`accounting/`) or its owner's quota keeps
//!    it out, it waits and blocks nobody.
//! 2. If it fits `current`, `after_evictions` and every reservation that binds it, it is admitted.
//!    Under strict order, a job behind a blocked one skips this step.
//! 3. If it lacks room that stopping runs will free, or that preemption can, it is promised that
//!    room (`preempt/`). Behind a blocked job, this is only done to get the queue's own quota.
//! 4. Otherwise it waits. The first such job of a line is blocked, and may get a reservation.
//!
//! For example, a queue has 10 CPUs, and a run holds 4 until its timeout at noon. Job A needs all
//! 10, so it is blocked and reserves them from noon. Jobs B and C need 1 each, and so fit
//! `current`. B has no timeout and would delay A, so it waits. C will be over by 11:00, so the
//! reservation does not bind it, and it starts. If A had a higher priority than the run, the run
//! would be evicted, A would take all 10 CPUs in `after_evictions`, and both B and C would wait.
//!
//! The same passes, with a made-up clock (`simulation.rs`), give [`forecast`]s and [`replay`]s.
//!
//! # Invariants
//!
//! - No admission exceeds a quota at any level, and a job's pods are admitted all or not at all.
//! - A run holds its allocation in `current` until it has gone, even after it has been evicted.
//! - No run is preempted unless that makes the job fit, and a protected run never is while it works.
//! - A pass changes nothing in the world. Its decisions come back as changes once they are stored.
//! - A plan can be thrown away at any time. Of the reasons, only `preempting` carries over; it
//!   gives the job's line the first turn, so that the job gets what was freed for it.
//!
//! # Failure cases
//!
//! - If time runs out, the decisions so far are valid, and the next pass takes up the rest.
//! - A run on a cluster that is out of reach keeps its quota. It is not preempted, and no job is
//!   promised its room.
//! - If a cluster's nodes are not known, or a pool can grow, quota alone decides.
//! - Kubernetes picks the nodes, so a gang that fits here may not start. It is then withdrawn.

mod accounting;
mod admit;
mod backfill;
mod decisions;
mod explain;
mod extension;
pub mod forecast;
mod job;
mod nodes;
mod obstacles;
mod order;
mod placements;
mod plan;
mod planner;
mod preempt;
pub mod replay;
mod reservation;
mod searches;
mod selectors;
mod simulation;
mod state;
mod windows;
mod world;

#[cfg(test)]
mod tests;

pub use accounting::budgets::LowBudget;
pub use accounting::{PastUse, UsageRecord, Weighing};
pub use admit::decide;
pub use decisions::{Admission, Admitted, Decisions, Eviction, NewReason, name_preemptor};
pub use job::{Job, RunningJob, Shape, WaitingJob};
pub use plan::Plan;
pub use selectors::suits_pool;
pub use world::clusters::ClusterRoom;
pub use world::setup::Setup;
pub use world::{Versions, World};
