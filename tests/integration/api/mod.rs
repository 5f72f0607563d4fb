//! Tests of the REST API. Each test has a server and a database of its own.

mod access;
mod backlog;
mod clusters;
mod database_faults;
mod events;
mod executor_faults;
mod frameworks;
mod greedy_users;
mod input;
mod jobs;
mod large_inputs;
mod lasting_rights;
mod logs;
mod many;
mod operations;
mod queues;
mod replicas;
mod retries;
mod scheduler_faults;
mod schedules;
mod secrets;
mod submitting;
mod time_limits;
mod webhooks;
