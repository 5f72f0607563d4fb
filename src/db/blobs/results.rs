//! The outputs and checkpoints of jobs.

use std::ops::Range;

use regatta_model::DateTime;
use regatta_model::job::run::RunId;
use regatta_model::job::spec::JobSpec;
use regatta_model::protocol::files::{Commit, TakenFile};
use regatta_model::storage::{Digest, ResultFile, ResultKind, StoredFile};
use sqlx::types::Json;

use crate::db::{Connection, Result, Transaction};

/// Which of a job's results to list.
#[derive(Default)]
pub struct Filter<'a> {
    pub task: Option<&'a str>,
    pub path: Option<&'a str>,
    /// Only the files after this path and task, in that order.
    pub after: Option<[&'a str; 2]>,
    pub most: Option<i64>,
}

pub struct Row {
    pub result: ResultFile,
    pub changed_at: i64,
}

impl From<Row> for TakenFile {
    fn from(row: Row) -> Self {
        Self {
            file: row.result.file,
            attempt: row.result.attempt,
            changed_at: row.changed_at,
        }
    }
}

/// A file, or a folder with the sums of all that is in it. Tasks' equal files make one entry.
pub struct FolderEntry {
    pub name: String,
    pub is_folder: bool,
    /// The first of the tasks that have written it.
    pub task: String,
    pub files: i64,
    pub bytes: i64,
    pub stored_at: DateTime,
}

/// Lists one level of results, folders first. `folder` is empty, or ends in a slash.
pub async fn folder(
    connection: &mut Connection,
    job: &str,
    kind: ResultKind,
    folder: &str,
    entries: Range<i64>,
) -> Result<Vec<FolderEntry>> {
    sqlx::query_as!(
        FolderEntry,
        r#"SELECT split_part(rest, '/', 1) AS "name!", strpos(rest, '/') > 0 AS "is_folder!",
                  min(task) AS "task!", count(*) AS "files!", sum(size)::bigint AS "bytes!",
                  max(stored_at) AS "stored_at!"
           FROM (SELECT substr(path, length($3) + 1) AS rest, blobs, size, min(task) AS task,
                        max(stored_at) AS stored_at
                 FROM results
                 WHERE job_id = $1 AND kind = $2 AND starts_with(path, $3)
                 GROUP BY path, blobs, size) files
           GROUP BY 1, 2, CASE WHEN strpos(rest, '/') = 0 THEN blobs END
           ORDER BY 2 DESC, 1, 3
           OFFSET $4 LIMIT $5"#,
        job,
        kind.as_str(),
        folder,
        entries.start,
        entries.end - entries.start
    )
    .fetch_all(connection)
    .await
}

pub async fn list(
    connection: &mut Connection,
    job: &str,
    kind: ResultKind,
    filter: &Filter<'_>,
) -> Result<Vec<Row>> {
    let [after_path, after_task] = filter.after.unwrap_or_default();
    let rows = sqlx::query!(
        r#"SELECT path, task, attempt, size, executable, blobs AS "blobs: Vec<Digest>", changed_at, stored_at
           FROM results
           WHERE job_id = $1 AND kind = $2 AND (path, task) > ($3, $4)
             AND ($5::text IS NULL OR task = $5) AND ($6::text IS NULL OR path <= $6)
           ORDER BY path, task
           LIMIT $7"#,
        job,
        kind.as_str(),
        filter.path.unwrap_or(after_path),
        after_task,
        filter.task,
        filter.path,
        filter.most
    )
    .fetch_all(connection)
    .await?;
    let mut found = Vec::new();
    for row in rows {
        let file = StoredFile {
            path: row.path,
            size: row.size as u64,
            blobs: row.blobs,
            executable: row.executable,
        };
        let result = ResultFile {
            task: row.task,
            attempt: row.attempt,
            stored_at: row.stored_at,
            file,
        };
        found.push(Row {
            result,
            changed_at: row.changed_at,
        });
    }
    Ok(found)
}

/// Returns the owner of a job whose run is live on a cluster, and keeps that run from ending until
/// the transaction has.
pub async fn pin_run(tx: &mut Transaction, run: &RunId, cluster: &str) -> Result<Option<String>> {
    sqlx::query_scalar!(
        "SELECT owner FROM runs JOIN jobs ON id = job_id
         WHERE job_id = $1 AND attempt = $2 AND runs.cluster = $3 AND num_nulls(runs.finished_at) = 1
         FOR SHARE OF runs",
        run.job,
        run.attempt,
        cluster
    )
    .fetch_optional(&mut **tx)
    .await
}

/// Returns only those fields of a job's spec that say which files it gets and gives.
pub async fn moved_files(connection: &mut Connection, job: &str) -> Result<Option<JobSpec>> {
    let spec = sqlx::query_scalar!(
        r#"SELECT jsonb_strip_nulls(jsonb_build_object(
                      'inputs', spec -> 'inputs', 'outputs', spec -> 'outputs', 'files', spec -> 'files',
                      'resumeFrom', spec -> 'resumeFrom', 'checkpointVolume', spec -> 'checkpointVolume'
                  )) AS "spec!: Json<JobSpec>"
           FROM job_specs WHERE job_id = $1"#,
        job
    )
    .fetch_optional(connection)
    .await?;
    Ok(spec.map(|spec| spec.0))
}

/// Gives a job the checkpoints of another job of the same owner, as those of a run 0.
pub async fn copy_checkpoints(
    tx: &mut Transaction,
    from: &str,
    to: &str,
    owner: &str,
) -> Result<()> {
    sqlx::query!(
        "INSERT INTO results (job_id, kind, path, task, owner, attempt, size, executable, blobs, changed_at, stored_at)
         SELECT $2, kind, path, task, owner, 0, size, executable, blobs, changed_at, stored_at
         FROM results WHERE job_id = $1 AND kind = 'checkpoint' AND owner = $3
         ORDER BY path, task
         ON CONFLICT DO NOTHING",
        from,
        to,
        owner
    )
    .execute(&mut **tx)
    .await?;
    Ok(())
}

pub struct Totals {
    pub files: i64,
    pub bytes: i64,
}

/// Applies a commit, and returns what the job then has of that kind.
pub async fn apply(
    tx: &mut Transaction,
    run: &RunId,
    task: &str,
    owner: &str,
    commit: &Commit,
) -> Result<Totals> {
    let kind = commit.kind.as_str();
    sqlx::query!(
        "DELETE FROM results WHERE job_id = $1 AND kind = $2 AND task = $3 AND path = ANY($4)",
        run.job,
        kind,
        task,
        &commit.removed
    )
    .execute(&mut **tx)
    .await?;
    sqlx::query!(
        "INSERT INTO results (job_id, kind, task, owner, attempt, path, size, executable, blobs, changed_at)
         SELECT $1, $2, $3, $4, $5, path, size, coalesce(executable, false), blobs, (taken ->> 'changedAt')::bigint
         FROM jsonb_array_elements($6) AS taken,
              jsonb_to_record(taken -> 'file') AS file (path text, size bigint, executable boolean, blobs text[])
         ON CONFLICT (job_id, kind, path, task) DO UPDATE
         SET attempt = excluded.attempt, size = excluded.size, executable = excluded.executable,
             blobs = excluded.blobs, changed_at = excluded.changed_at, stored_at = now()",
        run.job,
        kind,
        task,
        owner,
        run.attempt,
        Json(&commit.files) as _
    )
    .execute(&mut **tx)
    .await?;
    sqlx::query_as!(
        Totals,
        r#"SELECT count(*) AS "files!", coalesce(sum(size), 0)::bigint AS "bytes!"
           FROM results WHERE job_id = $1 AND kind = $2"#,
        run.job,
        kind
    )
    .fetch_one(&mut **tx)
    .await
}
