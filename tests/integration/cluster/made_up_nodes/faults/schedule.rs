//! A schedule that ticks every minute while things break.

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::json;

use crate::support::nodes::made_up;
use crate::support::server::Server;
use crate::support::{check, eventually, items, text};

/// Creates the schedule, and returns the time of its first tick.
pub async fn create(server: &Server) -> DateTime<Utc> {
    let schedule = json!({
        "name": "minutely",
        "cron": "* * * * *",
        "overlap": "allow",
        "catchUp": "all",
        "job": made_up(0.1, 0, json!({"queue": "made-up"})),
    });
    let created = server.post("/schedules", schedule).await.expect(201);
    text(&created["next"][0]).parse().unwrap()
}

/// Deletes the schedule, checks that each minute has made one job, and returns their number.
pub async fn finish(server: &Server, first_tick: DateTime<Utc>) -> usize {
    // It is deleted between two ticks, so that none is under way.
    let next_tick = eventually(async || {
        let query = "SELECT extract(epoch FROM next_at)::bigint FROM schedules";
        let next = DateTime::from_timestamp(server.database.number(query).await, 0).unwrap();
        let is_at_rest = next > first_tick && next - Utc::now() > TimeDelta::seconds(10);
        check(is_at_rest, format!("a tick is due at {next}")).map(|()| next)
    })
    .await;
    server.delete("/schedules/minutely").await.expect(204);

    let jobs = server.read("/jobs?jobSet=minutely&limit=500").await;
    let mut made: Vec<DateTime<Utc>> = items(&jobs)
        .iter()
        .map(|job| text(&job["spec"]["env"]["REGATTA_SCHEDULED_AT"]))
        .map(|time| time.parse().unwrap())
        .collect();
    made.sort();
    let minutes = 0..(next_tick - first_tick).num_minutes();
    let due: Vec<_> = minutes
        .map(|minute| first_tick + TimeDelta::minutes(minute))
        .collect();
    assert_eq!(made, due);
    made.len()
}
