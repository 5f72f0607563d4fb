//! The tab that shows a job's spec beside the Kubernetes objects that are made from it.

use maud::{Markup, html};
use regatta_model::job::{DryRun, Job};
use regatta_model::text::yaml;
use serde_json::json;

use super::{Tab, frame};
use crate::app::Result;
use crate::app::shared::memory;
use crate::web::error::PageResult;
use crate::web::request::PageRequest;

pub async fn page(request: PageRequest) -> PageResult {
    let caller = &request.caller;
    let job = request.app.jobs.job(caller, &request.id).await?;
    if request.is_refresh {
        return Ok(frame(caller, &job, Tab::Spec, html! {}));
    }
    let objects = request.app.jobs.objects(caller, &request.id).await;
    let write = move || frame(&request.caller, &job, Tab::Spec, columns(&job, objects));
    Ok(memory::compute(write).await?)
}

fn columns(job: &Job, objects: Result<DryRun>) -> Markup {
    html! {
        .columns {
            section.card {
                h2 { "Spec" }
                pre #spec tabindex="0" { (yaml(&json!(job.spec))) }
            }
            section.card #objects {
                h2 { "Kubernetes objects" }
                @match objects {
                    Ok(rendered) => {
                        @for object in &rendered.objects {
                            pre tabindex="0" { (yaml(&json!(object))) }
                        }
                    },
                    Err(error) => {
                        p { "They cannot be rendered by today's settings: " (error) }
                    },
                }
            }
        }
    }
}
