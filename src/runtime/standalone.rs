//! One container, run once, as a batch/v1 Job.

use serde_json::json;

use super::metadata::TASK_LABEL;
use super::{Completion, Context, Json, Leaders, Rendered, pod_template};
use crate::model::problem::Faults;
use crate::model::spec::JobSpec;

pub const NAME: &str = "standalone";
const ROLE: &str = "main";

pub fn render(spec: &JobSpec, context: &Context<'_>) -> Result<Rendered, Faults> {
    let mut template = pod_template::render(spec, context, ROLE)?;
    template.make("/metadata/labels")[TASK_LABEL] = ROLE.into();
    let job = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": context.run.object_name()},
        // Only the server retries, and only Regatta removes: a TTL could take the logs away unread.
        "spec": {"backoffLimit": 0, "template": template},
    });
    let completion =
        Completion { pods: Some(1), leaders: Some(Leaders { role: ROLE.to_owned(), count: 1 }), gang: true };
    Ok(Rendered { workloads: vec![job], companions: Vec::new(), completion })
}
