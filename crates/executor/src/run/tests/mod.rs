//! Tests of the driver's rules against a scripted cluster and server, in paused time.
//!
//! The cluster has its default settings, so the times in these tests are the default graces.

mod ending;
mod harness;
mod starting;
