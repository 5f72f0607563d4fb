//! Puts the agent's program in ConfigMaps, from which pods mount it.

use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use regatta_agent::{LOADER, PROGRAM};
use regatta_model::cluster::AgentInfo;
use regatta_model::storage::Digest;
use regatta_render::kinds;
use serde_json::json;

use crate::backend::{self, Backend, CreateOptions, Error};

/// A ConfigMap holds 1 MiB.
const PART_BYTES: usize = 1_000_000;
const NAME_DIGITS: usize = 16;

struct Part {
    /// A part is named after its content, so versions and installations can share a namespace.
    config_map: String,
    file: String,
    bytes: &'static [u8],
}

static PARTS: LazyLock<Vec<Part>> = LazyLock::new(|| {
    let part = |file: String, bytes: &'static [u8]| Part {
        config_map: format!(
            "regatta-agent-{}",
            &Digest::of(bytes).as_str()[..NAME_DIGITS]
        ),
        file,
        bytes,
    };
    let mut parts = vec![part("regatta-agent".to_owned(), LOADER)];
    for (index, bytes) in PROGRAM.chunks(PART_BYTES).enumerate() {
        parts.push(part(format!("part-{index}"), bytes));
    }
    parts
});

/// Says how pods get the agent, unless this build has none.
pub fn info() -> Option<AgentInfo> {
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        _ => return None,
    };
    (!PROGRAM.is_empty() && !LOADER.is_empty()).then(|| AgentInfo {
        config_maps: PARTS.iter().map(|part| part.config_map.clone()).collect(),
        architecture: Some(architecture.to_owned()),
    })
}

/// Creates those of the ConfigMaps that a namespace lacks. It reads none, since each is large.
pub async fn install(backend: &dyn Backend, namespace: &str) -> backend::Result<()> {
    let Some(kind) = kinds::known("v1", "ConfigMap") else {
        return Ok(());
    };
    for part in PARTS.iter() {
        let config_map = json!({
            "apiVersion": kind.api_version,
            "kind": kind.name,
            "metadata": {"name": part.config_map, "labels": {"regatta.dev/agent": "true"}},
            "immutable": true,
            "binaryData": {&part.file: BASE64_STANDARD.encode(part.bytes)},
        });
        match backend
            .create(namespace, kind, &config_map, CreateOptions::default())
            .await
        {
            Ok(_) | Err(Error::AlreadyExists) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
