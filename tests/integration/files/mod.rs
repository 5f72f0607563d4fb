//! Code, outputs and checkpoints, on the local back end.

mod code;
mod interruptions;
mod results;
mod storage;
