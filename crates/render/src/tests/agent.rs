//! Which jobs get the agent, and from where.

use regatta_model::cluster::ClusterInfo;
use regatta_model::cluster::agent::{AgentInfo, CarriedAgent};
use regatta_model::protocol::RunSettings;
use serde_json::{Value, json};

use super::support::{find, job, try_render};
use crate::agent::{ARCHITECTURE_LABEL, version_used_by};

#[derive(Debug, PartialEq)]
enum Source {
    None,
    ConfigMaps,
    Image,
}

fn cluster(fits_all_nodes: bool, executors_image: Option<&str>) -> ClusterInfo {
    let carried = CarriedAgent {
        version: "v".to_owned(),
        parts: 3,
        architecture: "amd64".to_owned(),
        fits_all_nodes,
    };
    let agent = AgentInfo {
        carried: Some(carried),
        image: executors_image.map(str::to_owned),
        ..Default::default()
    };
    ClusterInfo {
        agent: Some(agent),
        ..Default::default()
    }
}

fn source(fields: Value, info: &ClusterInfo, pool: &RunSettings) -> Source {
    let workload = &try_render(&job(fields), info, pool).unwrap().workloads[0];
    if version_used_by(workload).is_some() {
        Source::ConfigMaps
    } else if find(workload, "initContainers").is_empty() {
        Source::None
    } else {
        Source::Image
    }
}

#[test]
fn a_job_that_can_do_without_the_agent_gets_it_only_where_that_is_sure_to_work() {
    let anywhere = RunSettings::default();
    let mut on_arm = RunSettings::default();
    on_arm
        .node_selector
        .insert(ARCHITECTURE_LABEL.to_owned(), "arm64".to_owned());
    let mut with_own_image = cluster(false, None);
    with_own_image.preferences.agent_image = Some("regatta".to_owned());
    for (info, pool, expected) in [
        (cluster(true, None), &anywhere, Source::ConfigMaps),
        (cluster(true, None), &on_arm, Source::None),
        (cluster(false, None), &anywhere, Source::None),
        (cluster(true, Some("chart")), &anywhere, Source::ConfigMaps),
        (cluster(false, Some("chart")), &anywhere, Source::None),
        (with_own_image, &on_arm, Source::Image),
    ] {
        assert_eq!(source(json!({}), &info, pool), expected, "{:?}", info.agent);
    }
}

#[test]
fn a_job_that_needs_the_agent_takes_the_executors_image_or_else_the_config_maps() {
    let anywhere = RunSettings::default();
    for (image, expected) in [(Some("chart"), Source::Image), (None, Source::ConfigMaps)] {
        let info = cluster(false, image);
        assert_eq!(source(json!({"outputs": true}), &info, &anywhere), expected);
    }
}
