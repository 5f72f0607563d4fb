//! The tab that shows a job's spec beside the Kubernetes objects that are made from it.

use maud::html;
use regatta_model::text::yaml;
use serde_json::json;

use super::error::PageResult;
use super::job::{Tab, frame};
use super::request::PageRequest;

pub async fn page(request: PageRequest) -> PageResult {
    let caller = &request.caller;
    let job = request.app.jobs.job(caller, &request.id).await?;
    let objects = request.app.jobs.objects(caller, &request.id).await;
    let content = html! {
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
    };
    Ok(frame(caller, &job, Tab::Spec, content))
}
