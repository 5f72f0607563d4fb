//! Finds the job that a user means by the start of its id, by its name, or as `last`.

use anyhow::{Context, bail};
use regatta_client::{Client, Error};
use regatta_model::auth::User;
use regatta_model::job::Job;
use regatta_model::names::{is_job_id, job_with_number};
use regatta_model::text::quoted;
use serde_json::json;

use super::job_output::jobs_table;

pub const HELP: &str =
    "A job's id, the start of it, the name of a job of yours, or `last` for your newest";
const LAST: &str = "last";
/// A shorter start of an id is likelier to be a slip.
const SHORTEST_PREFIX: usize = 3;
const MOST_CANDIDATES: usize = 10;

/// Replaces a reference by its job's id. One that fits no job stays, for the server to refuse.
pub async fn resolve(client: &Client, reference: &mut String) -> anyhow::Result<()> {
    if is_job_id(reference) {
        return Ok(());
    }
    let caller: User = client.get(&["me"]).await?;
    let own = ("owner", caller.name.as_str());
    if reference == LAST {
        let newest = client.list::<Job>(&["jobs"], &[own], 1).await?.pop();
        let newest = newest.context("you have no job yet, so none is the last")?;
        // Submitting an array has printed the id of its first job.
        *reference = newest.array.map_or(newest.id, |array| array.id);
        return Ok(());
    }

    let mut candidates = find(client, &[own, ("exactName", reference)]).await?;
    // An array's name stands for its first job, whose number is nearly always one of these.
    for number in [0, 1] {
        let firsts = find(
            client,
            &[own, ("exactName", &format!("{reference}-{number}"))],
        )
        .await?;
        candidates.extend(
            firsts
                .into_iter()
                .filter(|job| job.array_that_it_leads().is_some()),
        );
    }
    if let Some(id) = reference.parse().ok().and_then(job_with_number) {
        candidates.extend(find(client, &[("idPrefix", &id)]).await?);
    }
    if reference.starts_with('j') && reference.len() >= SHORTEST_PREFIX {
        let mut by_id = find(client, &[("idPrefix", reference)]).await?;
        by_id.retain(|job| candidates.iter().all(|named| named.id != job.id));
        candidates.extend(by_id);
    }
    match &candidates[..] {
        [] => {}
        [only] => reference.clone_from(&only.id),
        several => {
            let shown: Vec<_> = several
                .iter()
                .take(MOST_CANDIDATES)
                .map(|job| json!(job))
                .collect();
            let more = if several.len() > shown.len() {
                "and more\n"
            } else {
                ""
            };
            bail!(
                "{} fits several jobs:\n{}{more}Name one by its id.",
                quoted(reference),
                jobs_table(&shown)?
            );
        }
    }
    Ok(())
}

async fn find(client: &Client, filter: &[(&str, &str)]) -> Result<Vec<Job>, Error> {
    client.list(&["jobs"], &filter, MOST_CANDIDATES + 1).await
}
