//! The feed of all events, and the webhooks that hear of them.

pub mod feed;
pub mod webhook_calls;
pub mod webhooks;
