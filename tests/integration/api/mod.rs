mod access;
mod events;
mod input;
mod jobs;
mod logs;
mod operations;
mod secrets;
mod submitting;
