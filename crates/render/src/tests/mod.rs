//! Tests of the crate as a whole, which render and plan jobs that are written as JSON.

mod agent;
mod charging;
mod contract;
mod fields;
mod hosts;
mod layouts;
mod limits;
mod manifests;
mod operators;
mod pod_policy;
mod status;
mod support;
mod validation;
