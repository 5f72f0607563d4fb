//! Addressing and printing a job set, for `jobset`, `wait` and `cancel`.

use anyhow::{Context, bail};
use regatta_client::Client;
use regatta_model::job::Job;
use regatta_model::job::spec::ArrayPlace;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use super::output::{Output, note};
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

/// An array, and the owner of the set that it is in.
pub struct OwnedArray {
    place: ArrayPlace,
    owner: String,
}

impl OwnedArray {
    /// Finds the array of the one job that `--array` was given with.
    pub async fn of(client: &Client, ids: &[String]) -> anyhow::Result<Self> {
        let [id] = ids else {
            bail!("--array takes one job; name any one of the array");
        };
        let job: Job = client.get(&["jobs", id]).await?;
        let place = job
            .array
            .with_context(|| format!("job {id} is not part of an array; leave out --array"))?;
        Ok(Self {
            place,
            owner: job.owner,
        })
    }

    pub fn set(&self) -> JobSetName<'_> {
        JobSetName {
            name: &self.place.job_set,
            owner: Some(&self.owner),
        }
    }
}

pub fn print_job_set(set: &Value, output: &Output) -> anyhow::Result<()> {
    if let Some(count) = set["superseded"].as_u64() {
        note(format!(
            "not counted, since they have been rerun: {count} more"
        ));
    }
    output.print(set, || {
        Ok(fields_table(std::slice::from_ref(set), &COLUMNS))
    })
}
