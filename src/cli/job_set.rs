//! Addressing and printing a job set, for `jobset` and `wait`.

use regatta_client::Client;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use super::output::Output;
use super::table::fields_table;

/// The fields of a job set that people see.
pub const COLUMNS: [&str; 4] = ["name", "owner", "total", "counts"];

#[derive(Clone, Copy)]
pub struct JobSetName<'a> {
    pub name: &'a str,
    /// `None` stands for the caller.
    pub owner: Option<&'a str>,
}

impl JobSetName<'_> {
    /// A request for the set itself, or for the route that `below` names under it.
    pub fn request(self, client: &Client, method: Method, below: &[&str]) -> RequestBuilder {
        let mut path = vec!["jobsets", self.name];
        path.extend_from_slice(below);
        client
            .request(method, &path)
            .query(&[("owner", self.owner)])
    }

    pub async fn get(self, client: &Client) -> regatta_client::Result<Value> {
        client.fetch(self.request(client, Method::GET, &[])).await
    }
}

pub fn print_job_set(set: &Value, output: &Output) -> anyhow::Result<()> {
    output.print(set, || {
        Ok(fields_table(std::slice::from_ref(set), &COLUMNS))
    })
}
