//! The routes under `/api/v1`, and the documents that describe them.

pub mod accounts;
pub mod catalogue;
pub mod clusters;
pub mod document;
pub mod events;
pub mod grants;
pub mod job_schema;
pub mod job_sets;
pub mod jobs;
pub mod logs;
pub mod secrets;
pub mod submissions;
pub mod usage;
pub mod webhooks;
