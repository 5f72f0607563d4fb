//! The pods of a live run that have finished, and the quota that they have given back.

use std::collections::BTreeMap;

use regatta_model::job::completion::{Completion, GivenBack};
use regatta_model::job::demand::Demand;
use regatta_model::job::run::RunId;
use sqlx::types::Json;

use crate::db::{Connection, Result};

pub struct Tally {
    pub demand: Demand,
    pub completion: Option<Json<Completion>>,
    /// How many pods of each role have finished for good.
    pub finished: Json<BTreeMap<String, u32>>,
}

/// Counts the pods whose containers have all ended, and that no other pod will replace.
pub async fn tally(connection: &mut Connection, run: &RunId) -> Result<Tally> {
    sqlx::query_as!(
        Tally,
        r#"SELECT demand AS "demand: _", completion AS "completion: _", (
               SELECT coalesce(jsonb_object_agg(role, pods), '{}')
               FROM (SELECT detail ->> 'role' AS role, count(*) AS pods FROM tasks
                     WHERE job_id = $1 AND attempt = $2
                       AND (detail @> '{"completed": true}'
                            OR (detail @> '{"state": "failed"}' AND completion @> '{"outlivesFailures": true}'))
                       AND NOT detail @> '{"containers": [{"state": "running"}]}'
                     GROUP BY 1) by_role) AS "finished!: _"
           FROM runs JOIN jobs ON id = job_id
           WHERE job_id = $1 AND attempt = $2"#,
        run.job,
        run.attempt
    )
    .fetch_one(connection)
    .await
}

/// Stores what has been given back, which only ever grows.
pub async fn give_back(connection: &mut Connection, run: &RunId, all: &GivenBack) -> Result<()> {
    sqlx::query!(
        "UPDATE runs SET finished_pods = $3, given_back = $4
         WHERE job_id = $1 AND attempt = $2 AND finished_pods < $3",
        run.job,
        run.attempt,
        all.pods as i32,
        &all.resources as _
    )
    .execute(connection)
    .await?;
    Ok(())
}
