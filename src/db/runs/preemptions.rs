//! The jobs of other queues for which runs were preempted.

use regatta_model::job::run::RunId;

use crate::db::{Connection, Result};

pub struct Preemption {
    pub attempt: i32,
    pub for_job: String,
    pub for_queue: String,
}

pub async fn insert(
    connection: &mut Connection,
    run: &RunId,
    for_job: &str,
    for_queue: &str,
) -> Result<()> {
    sqlx::query!(
        "INSERT INTO preemptions VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
        run.job,
        run.attempt,
        for_job,
        for_queue
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Returns a job's preemptions, except those for a queue that has since been deleted. A new queue
/// may have taken that name, and its users have no right to the old one's jobs.
pub async fn of_job(connection: &mut Connection, job: &str) -> Result<Vec<Preemption>> {
    sqlx::query_as!(
        Preemption,
        "SELECT attempt, for_job, for_queue
         FROM preemptions JOIN runs USING (job_id, attempt)
         WHERE job_id = $1 AND is_of_present_queue(for_queue, runs.finished_at)",
        job
    )
    .fetch_all(connection)
    .await
}
