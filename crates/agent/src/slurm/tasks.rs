//! How Slurm counts nodes, tasks and GPUs, and shares tasks out among nodes.

pub fn count(text: &str) -> Result<u32, String> {
    match text.parse() {
        Ok(count @ 1..) => Ok(count),
        _ => Err("is not a number from 1 on".to_owned()),
    }
}

/// Reads `N` or `LEAST-MOST`, of which the least is taken.
pub fn node_count(text: &str) -> Result<u32, String> {
    count(text.split_once('-').map_or(text, |(least, _most)| least))
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GpuCount {
    pub count: u32,
    pub kind: Option<String>,
}

/// Reads `N` or `TYPE:N`.
pub fn gpus(text: &str) -> Result<GpuCount, String> {
    let (kind, count) = match text.rsplit_once(':') {
        Some((kind, count)) => (Some(kind.to_owned()), count),
        None => (None, text),
    };
    let count = count
        .parse()
        .map_err(|_| "is not a number of GPUs; write N or TYPE:N")?;
    Ok(GpuCount { count, kind })
}

/// Reads `none`, `gpu`, `gpu:N`, `gpu:TYPE` or `gpu:TYPE:N`.
pub fn gpus_in_gres(text: &str) -> Result<GpuCount, String> {
    let text = text.strip_prefix("gres:").unwrap_or(text);
    let one = |kind: Option<&str>| GpuCount {
        count: 1,
        kind: kind.map(str::to_owned),
    };
    match text.strip_prefix("gpu:") {
        _ if text == "none" => Ok(GpuCount::default()),
        _ if text == "gpu" => Ok(one(None)),
        Some(rest) if !rest.contains(',') => match gpus(rest) {
            Err(_) if !rest.is_empty() && !rest.contains(':') => Ok(one(Some(rest))),
            read => read,
        },
        _ => Err("can name only one kind of GPU, as gpu:N or gpu:TYPE:N".to_owned()),
    }
}

/// Returns how many of the tasks each node gets. The first nodes get those that are left over.
pub fn share_out(tasks: u32, nodes: u32) -> Vec<u32> {
    (0..nodes)
        .map(|node| tasks / nodes + u32::from(node < tasks % nodes))
        .collect()
}

/// Writes a number for each node as `SLURM_TASKS_PER_NODE` has them, such as `3,2(x4)`.
pub fn write_counts(counts: &[u32]) -> String {
    let mut runs = Vec::new();
    for alike in counts.chunk_by(|one, next| one == next) {
        runs.push(match alike.len() {
            1 => alike[0].to_string(),
            length => format!("{}(x{length})", alike[0]),
        });
    }
    runs.join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_nodes_get_the_tasks_that_are_left_over() {
        assert_eq!(write_counts(&share_out(11, 5)), "3,2(x4)");
        assert_eq!(write_counts(&share_out(4, 2)), "2(x2)");
    }
}
