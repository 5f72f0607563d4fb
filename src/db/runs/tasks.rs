//! Tasks, which hold the last known state of each of a run's pods.

use std::collections::HashMap;

use regatta_model::DateTime;
use regatta_model::job::completion::FinishedTasks;
use regatta_model::job::log::Stream;
use regatta_model::job::run::{RunId, Task};
use regatta_model::page::Window;

use crate::db::{Connection, Result};

/// Stores the tasks. The row of a task that has not changed is not written again.
pub async fn put_changed(connection: &mut Connection, run: &RunId, tasks: &[Task]) -> Result<()> {
    if tasks.is_empty() {
        return Ok(());
    }
    sqlx::query!(
        "INSERT INTO tasks AS old (job_id, attempt, uid, detail)
         SELECT $1, $2, detail ->> 'uid', detail FROM unnest($3::jsonb[]) AS detail
         ON CONFLICT (job_id, attempt, uid) DO UPDATE SET detail = excluded.detail
         WHERE old.detail <> excluded.detail",
        run.job,
        run.attempt,
        tasks as _
    )
    .execute(connection)
    .await?;
    Ok(())
}

pub async fn of_run(connection: &mut Connection, run: &RunId) -> Result<Vec<Task>> {
    sqlx::query_scalar!(
        r#"SELECT detail AS "task: Task" FROM tasks
           WHERE job_id = $1 AND attempt = $2
           ORDER BY number"#,
        run.job,
        run.attempt
    )
    .fetch_all(connection)
    .await
}

/// Returns the tasks that have completed in a job's runs before this one.
pub async fn completed_before(connection: &mut Connection, run: &RunId) -> Result<FinishedTasks> {
    let row = sqlx::query!(
        r#"SELECT array_agg(DISTINCT index ORDER BY index) FILTER (WHERE index IS NOT NULL) AS indexes,
                  count(*) FILTER (WHERE index IS NULL) AS "without_index!"
           FROM (SELECT (detail ->> 'index')::bigint AS index FROM tasks
                 WHERE job_id = $1 AND attempt < $2 AND detail ->> 'completed' = 'true') AS completed"#,
        run.job,
        run.attempt
    )
    .fetch_one(connection)
    .await?;
    let indexes = row.indexes.unwrap_or_default();
    Ok(FinishedTasks {
        indexes: indexes.into_iter().map(|index| index as u32).collect(),
        without_index: row.without_index as u32,
    })
}

pub struct NumberedTask {
    /// Numbers rise in the order in which tasks were first seen, and are the key for paging.
    pub number: i64,
    pub task: Task,
}

/// Returns one page of the tasks of one run, or of all the job's runs.
pub async fn of_job(
    connection: &mut Connection,
    job: &str,
    attempt: Option<i32>,
    window: &Window<i64>,
) -> Result<Vec<NumberedTask>> {
    sqlx::query_as!(
        NumberedTask,
        r#"SELECT number, detail AS "task: Task" FROM tasks
           WHERE job_id = $1 AND ($2::int IS NULL OR attempt = $2) AND number > $3
           ORDER BY number
           LIMIT $4"#,
        job,
        attempt,
        window.after.unwrap_or(0),
        window.fetch_limit()
    )
    .fetch_all(connection)
    .await
}

/// Fills in when each of a job's tasks last printed.
pub async fn add_last_output(
    connection: &mut Connection,
    job: &str,
    tasks: &mut [Task],
) -> Result<()> {
    let uids: Vec<&str> = tasks.iter().map(|task| task.uid.as_str()).collect();
    let streams = sqlx::query_scalar!(
        r#"SELECT detail AS "stream: Stream" FROM log_streams
           WHERE job_id = $1 AND detail ->> 'kind' = 'main' AND detail ->> 'pod_uid' = ANY($2)"#,
        job,
        &uids as _
    );
    let mut latest: HashMap<String, Option<i64>> = HashMap::new();
    for stream in streams.fetch_all(connection).await? {
        let time = stream.last_output();
        let of_pod = latest.entry(stream.pod_uid).or_default();
        *of_pod = time.max(*of_pod);
    }
    for task in tasks {
        task.last_output_at = latest
            .get(&task.uid)
            .copied()
            .flatten()
            .map(DateTime::from_timestamp_nanos);
    }
    Ok(())
}

/// Marks the unfinished tasks of a run as removed. It is for a run that is given up on, since
/// nothing more will be known of its pods.
pub async fn abandon(connection: &mut Connection, run: &RunId, message: &str) -> Result<()> {
    sqlx::query!(
        "UPDATE tasks
         SET detail = detail || jsonb_build_object('state', 'removed', 'message', $3::text)
         WHERE job_id = $1 AND attempt = $2 AND detail ->> 'state' IN ('pending', 'running')",
        run.job,
        run.attempt,
        message
    )
    .execute(connection)
    .await?;
    Ok(())
}
