//! What administrators set up for jobs to use: queues, pools, flavours and volumes.

pub mod pools;
pub mod queues;
pub mod volumes;
