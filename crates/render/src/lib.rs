//! Turns jobs into Kubernetes objects, and reads those objects' status. This crate does no I/O.
//!
//! # Terms
//!
//! - A *workload* is an object that makes pods, such as a Job or a PyTorchJob. A *companion* is an
//!   object that the pods need beside it, such as a Service or a Secret.
//! - A *kind* is a Kubernetes type of workload. Its [`Runtime`] tells the shared code where the pod
//!   templates are, how to hold the object back, and what its status means.
//! - A *framework*, such as `pytorch`, is what a user names. It says which roles a job may have,
//!   and which kinds can run it.
//! - A *manifest* is a workload that the user wrote. A job has a framework or a manifest.
//!
//! # From a job to objects
//!
//! [`render`] works in two steps. First the framework lays the job's roles out as workloads, or the
//! manifest brings its own. Then the shared code marks those workloads as the run's, steers their
//! pods and holds them back. [`plan()`] checks a job by rendering it, and charges it for the pods
//! that come out.
//!
//! # Layers
//!
//! A module imports only from the layers above it in this table, and never from the crate's root.
//!
//! | Layer | Modules | Purpose |
//! |---|---|---|
//! | 1 | `json` | Lenient access to objects that are held as JSON |
//! | 2 | `context`, `workload`, `leaders` | The types that all later layers share |
//! | 3 | `layout`, `metadata`, `companions` | A job's roles, and a run's labels and data |
//! | 4 | `pod` | Editing a pod template, and reading a pod's requests and status |
//! | 5 | `limits`, `policy` | What a job is refused for |
//! | 6 | `kinds` | The [`Runtime`] trait, and its implementation for each kind |
//! | 7 | `frameworks`, `manifest` | The two ways from a job to its workloads |
//! | 8 | `placement`, `handover`, `ports` | The steps that all workloads share |
//! | 9 | `pipeline` | [`render`], which calls those steps in order |
//! | 10 | `plan` | [`plan()`], which accepts or refuses a job |
//! | 11 | `devices` | Adding the devices that a job claims to its plan |
//!
//! A new kind implements [`Runtime`] under `kinds/`, and a new framework is an entry in
//! `frameworks/catalogue.rs`. `docs/internals/adding.md` has all the steps for both.

mod companions;
mod context;
mod devices;
mod frameworks;
pub mod handover;
mod json;
pub mod kinds;
pub mod layout;
mod leaders;
mod limits;
mod manifest;
pub mod metadata;
mod pipeline;
mod placement;
mod plan;
mod pod;
mod policy;
mod ports;
#[cfg(test)]
mod tests;
mod workload;

pub use context::{Context, Purpose};
pub use devices::DeviceSource;
pub use json::Json;
pub use kinds::{Overrides, Runtime};
pub use limits::{MAX_ESTIMATED_BYTES, planning_memory, rendering_memory};
pub use pipeline::render;
pub use plan::{JobStage, Plan, check_update, plan, plan_cache_key, plans_alike};
pub use pod::agent;
pub use pod::{Kill, PodFailure, PodView, WORK_FOLDER, request};
pub use policy::check_new_annotations;
pub use regatta_model::job::completion::{Completion, Leaders};
pub use workload::{
    FailureCause, Kind, Phase, PodSet, Rendered, RenderedPodSet, Status, WorkloadFailure,
};
