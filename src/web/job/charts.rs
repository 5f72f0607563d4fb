//! The tab with the curves of a job's metrics, and of what its tasks use against their requests.

use maud::{Markup, html};
use regatta_model::job::Job;
use regatta_model::job::efficiency::{Efficiency, ResourceUse};
use regatta_model::job::metrics::MetricSeries;
use regatta_model::job::statistics::{Series, StatisticsQuery, StatisticsSource};

use super::metric_curves::{self, JobSeries};
use super::{Tab, chosen_run, frame, run_choices};
use crate::app::Error;
use crate::web::error::PageResult;
use crate::web::parts::chart::{self, COLOURS, Curve, Heights, Point, TimeUnit, swatch};
use crate::web::parts::format::{file_size, significant};
use crate::web::parts::forms::{Choice, filter_menu};
use crate::web::parts::{prose, table};
use crate::web::request::PageRequest;

const MOST_TASKS_DRAWN: usize = 32;

struct Gauge {
    metric: &'static str,
    title: &'static str,
    /// What 100% stands for.
    whole: &'static str,
}

const GAUGES: [Gauge; 4] = [
    Gauge {
        metric: "gpu_util",
        title: "GPU",
        whole: "all of the task's GPUs",
    },
    Gauge {
        metric: "gpu_memory_util",
        title: "GPU memory",
        whole: "all that the GPUs have",
    },
    Gauge {
        metric: "cpu_usage_rate",
        title: "CPU",
        whole: "the request",
    },
    Gauge {
        metric: "memory_usage_rate",
        title: "Memory",
        whole: "the request",
    },
];

pub async fn page(request: PageRequest) -> PageResult {
    let app = &request.app;
    let caller = &request.caller;
    let job = app.jobs.job(caller, &request.id).await?;
    let run = chosen_run(&request, &job)?.filter(|_| job.attempts > 0);
    let metrics = app.jobs.metrics(caller, &job.id).await?.items;
    let efficiency = app.usage.efficiency(caller, &job.id, run).await?;
    let source = (!efficiency.tasks.is_empty()).then_some(StatisticsSource::Agent);
    let query = StatisticsQuery {
        run,
        source,
        ..StatisticsQuery::default()
    };
    let series = match app.usage.statistics(caller, &job.id, &query).await {
        Ok(statistics) => Ok(statistics.items),
        Err(Error::Conflict { .. }) => Ok(Vec::new()),
        Err(Error::Upstream(why)) => Err(why),
        Err(error) => return Err(error.into()),
    };
    let runs = run_choices(&job, Choice::new("", "Latest run"));
    let content = html! {
        section #metrics data-live {
            h2 { "Metrics" }
            (metric_cards(&job, &metrics))
        }
        .heading {
            h2 { "Resources" }
            form.filters #resource-run method="dialog" data-instant data-live {
                @if job.attempts > 1 {
                    (filter_menu("run", "Run", &runs, &run.map(|run| run.to_string()).unwrap_or_default()))
                }
            }
        }
        section #resources data-live {
            @match &series {
                Ok(series) => (resources(&efficiency, series)),
                Err(why) => p.error { (why) },
            }
        }
    };
    Ok(frame(caller, &job, Tab::Charts, content))
}

fn metric_cards(job: &Job, metrics: &[MetricSeries]) -> Markup {
    html! {
        @if job.spec.metrics.is_empty() {
            p.card.hint {
                (prose("With `metrics: [loss]`, a job gets a curve of every `loss` that its program prints."))
            }
        } @else if metrics.is_empty() {
            p.card.hint { "It has printed no value of " (job.spec.metrics.join(", ")) " so far." }
        }
        .charts {
            @for series in metrics {
                @let of_job = JobSeries { job: &job.id, label: &series.task, colour: 0, series };
                section.card id={ "metric-" (series.name) } {
                    h3 { (series.name) }
                    p.hint { (extremes(series)) }
                    (metric_curves::draw(&series.name, &[of_job]))
                }
            }
        }
    }
}

fn extremes(series: &MetricSeries) -> Markup {
    html! {
        @if let Some(last) = series.points.last() {
            "Last "
            @if let Some(value) = last.value { strong { (significant(value)) } }
            @if let Some(word) = last.not_finite { strong.error { (word) } }
        }
        @if let (Some(least), Some(most)) = (series.min, series.max) {
            " · least " (significant(least)) " · most " (significant(most))
        }
    }
}

fn resources(efficiency: &Efficiency, series: &[Series]) -> Markup {
    let mut tasks: Vec<&str> = Vec::new();
    for one in series {
        if !tasks.contains(&one.task.as_str()) {
            tasks.push(&one.task);
        }
    }
    let is_cut = tasks.len() > MOST_TASKS_DRAWN;
    tasks.truncate(MOST_TASKS_DRAWN);
    html! {
        @if series.is_empty() {
            p.card.hint {
                "Nothing has been measured so far. Figures come from the agent in a job's pods, or from "
                "the cluster's Prometheus."
            }
        }
        @if let Some(summary) = &efficiency.summary {
            p #efficiency { (summary) }
        }
        @if tasks.len() > 1 {
            p.legend #legend {
                @for (colour, task) in tasks.iter().enumerate().take(COLOURS) {
                    span data-curve=(task) { (swatch(colour)) (task) }
                }
                @if is_cut {
                    span.hint { "Only the first " (MOST_TASKS_DRAWN) " tasks are drawn." }
                }
            }
        }
        .charts #gauges {
            @for gauge in &GAUGES {
                (gauge_card(gauge, &tasks, series))
            }
        }
        @if !efficiency.tasks.is_empty() {
            #efficiencies { (efficiency_table(efficiency)) }
        }
    }
}

fn gauge_card(gauge: &Gauge, tasks: &[&str], series: &[Series]) -> Markup {
    let times = series
        .iter()
        .flat_map(|one| &one.points)
        .map(|point| point.time);
    let (Some(start), Some(end)) = (times.clone().min(), times.max()) else {
        return html! {};
    };
    let unit = TimeUnit::for_span((end - start).as_seconds_f64());
    let mut curves = Vec::new();
    for one in series.iter().filter(|one| one.metric == gauge.metric) {
        let Some(colour) = tasks.iter().position(|task| *task == one.task) else {
            continue;
        };
        let points = one.points.iter().map(|point| Point {
            x: (point.time - start).as_seconds_f64() / unit.seconds,
            y: point.value * 100.0,
        });
        curves.push(Curve {
            key: one.task.clone(),
            label: one.task.clone(),
            colour,
            stretches: vec![points.collect()],
        });
    }
    html! {
        @if !curves.is_empty() {
            section.card id=(gauge.metric) {
                h3 { (gauge.title) }
                p.hint { "The dashed line is " (gauge.whole) "." }
                (chart::curves(gauge.title, unit.name, Heights::Percent, &curves))
            }
        }
    }
}

fn efficiency_table(efficiency: &Efficiency) -> Markup {
    let count = |number: f64| ((number * 100.0).round() / 100.0).to_string();
    let against_request =
        |used: f64, of: ResourceUse, write: &dyn Fn(f64) -> String| match of.requested {
            Some(requested) => format!("{} of {}", write(used), write(requested)),
            None => write(used),
        };
    let rows = html! {
        @for task in &efficiency.tasks {
            tr data-curve=(task.task) {
                td.figure { (task.task) }
                td.figure { (against_request(task.cpu.mean, task.cpu, &count)) }
                td.figure { (against_request(task.memory.peak, task.memory, &file_size)) }
                td.figure {
                    @if let Some(gpu) = task.gpu { (against_request(gpu.mean, gpu, &count)) } @else { "–" }
                }
            }
        }
    };
    table(
        &[
            "Task",
            "CPUs, on average",
            "Memory, at its peak",
            "GPUs, on average",
        ],
        rows,
    )
}
