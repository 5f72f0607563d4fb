mod model;
mod runtime;
mod scheduler;
mod service;
mod store;
