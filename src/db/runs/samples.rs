//! What the agent has measured of each pod.

use regatta_model::job::run::RunId;
use regatta_model::job::samples::{Curve, Totals};
use sqlx::types::Json;

use crate::db::packed::{pack, unpack};
use crate::db::{Connection, Result};

const SECONDS_PER_HOUR: f64 = 3600.0;
const GIBIBYTE: f64 = (1_u64 << 30) as f64;

#[derive(Default)]
pub struct Measured {
    pub totals: Totals,
    pub curve: Curve,
}

pub async fn of_pod(
    connection: &mut Connection,
    run: &RunId,
    pod_uid: &str,
) -> Result<Option<Measured>> {
    sqlx::query!(
        r#"SELECT totals AS "totals: Json<Totals>", curve FROM task_statistics
           WHERE job_id = $1 AND attempt = $2 AND pod_uid = $3"#,
        run.job,
        run.attempt,
        pod_uid
    )
    .try_map(|row| {
        Ok(Measured {
            totals: row.totals.0,
            curve: unpack(&row.curve)?,
        })
    })
    .fetch_optional(connection)
    .await
}

pub async fn put(
    connection: &mut Connection,
    run: &RunId,
    pod_uid: &str,
    measured: &Measured,
) -> Result<()> {
    let totals = &measured.totals;
    let gpu_seconds = totals
        .gpus
        .as_ref()
        .map(|gpus| gpus.busy_seconds * f64::from(gpus.count));
    let seconds = [
        Some(totals.core_seconds),
        Some(totals.byte_seconds / GIBIBYTE),
        gpu_seconds,
    ];
    let used = seconds.map(|figure| figure.map(|seconds| seconds / SECONDS_PER_HOUR));
    sqlx::query!(
        "INSERT INTO task_statistics VALUES ($1, $2, $3, $4, $5, $6)
         ON CONFLICT (job_id, attempt, pod_uid) DO UPDATE SET totals = $4, used = $5, curve = $6",
        run.job,
        run.attempt,
        pod_uid,
        Json(totals) as _,
        used.as_slice() as &[Option<f64>],
        pack(&measured.curve)?
    )
    .execute(connection)
    .await?;
    Ok(())
}

pub struct PodTotals {
    pub pod_uid: String,
    pub totals: Json<Totals>,
}

pub async fn totals_of_run(connection: &mut Connection, run: &RunId) -> Result<Vec<PodTotals>> {
    sqlx::query_as!(
        PodTotals,
        r#"SELECT pod_uid, totals AS "totals: _" FROM task_statistics WHERE job_id = $1 AND attempt = $2"#,
        run.job,
        run.attempt
    )
    .fetch_all(connection)
    .await
}
