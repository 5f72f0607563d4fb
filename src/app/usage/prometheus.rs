//! Range queries to a cluster's Prometheus.

use std::time::Duration;

use regatta_model::DateTime;
use regatta_model::job::statistics::Point;
use regatta_render::Json;
use serde_json::Value;

use crate::app::shared::outbound::{OutboundHttp, root_cause};

const TIMEOUT: Duration = Duration::from_secs(20);

/// The times at which a query is evaluated.
#[derive(Clone, Copy)]
pub struct QueryRange {
    pub start: DateTime,
    pub end: DateTime,
    pub step_seconds: i64,
}

/// What a query gives for one pod.
pub struct PodSeries {
    pub pod: String,
    pub points: Vec<Point>,
}

/// Asks the Prometheus at `url`. The error says what went wrong, in words for the user.
pub async fn query_range(
    http: &OutboundHttp,
    url: &str,
    query: String,
    range: QueryRange,
) -> Result<Vec<PodSeries>, String> {
    let form = form_urlencoded::Serializer::new(String::new())
        .append_pair("query", &query)
        .append_pair("start", &range.start.timestamp().to_string())
        .append_pair("end", &range.end.timestamp().to_string())
        .append_pair("step", &range.step_seconds.to_string())
        .finish();
    let request = http
        .client()?
        .post(format!("{}/api/v1/query_range", url.trim_end_matches('/')))
        .timeout(TIMEOUT)
        .header("content-type", "application/x-www-form-urlencoded")
        .body(form);
    let response = request.send().await.map_err(root_cause)?;
    let status = response.status();
    let answer = response.json::<Value>().await.unwrap_or_default();
    if answer["status"].text() != "success" {
        return Err(format!("it answered {status}. {}", answer["error"].text()));
    }
    let results = answer["data"]["result"].items();
    Ok(results.iter().filter_map(parse_series).collect())
}

fn parse_series(result: &Value) -> Option<PodSeries> {
    let pod = result["metric"]["pod"].as_str()?.to_owned();
    let samples = result["values"].items();
    let points = samples.iter().filter_map(parse_point).collect();
    Some(PodSeries { pod, points })
}

/// Reads a sample such as `[1700000000.5, "0.25"]`. JSON has no NaN or infinity, so those go.
fn parse_point(sample: &Value) -> Option<Point> {
    let time = DateTime::from_timestamp(sample[0].as_f64()? as i64, 0)?;
    let value: f64 = sample[1].text().parse().ok()?;
    value.is_finite().then_some(Point { time, value })
}
