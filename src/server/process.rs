//! Sets up a long-running process: its log, its signals and its limit on open files.

use std::io::IsTerminal;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use super::settings::LogFormat;

/// The limit is finite because macOS refuses an unlimited one, and because the programs that local
/// jobs start inherit it.
const WANTED_OPEN_FILES: u64 = 65_536;

/// Filters name the executor as `regatta::executor`, whatever its crate is called.
fn parse_filter(directives: &str) -> Option<EnvFilter> {
    EnvFilter::try_new(directives.replace("regatta::executor", "regatta_executor")).ok()
}

/// Logs to standard error at `level`, unless `REGATTA_LOG` holds a filter.
pub fn init_logging(format: LogFormat, level: &str) {
    let wanted = std::env::var("REGATTA_LOG").ok();
    // The executor's watches report their own failures, so kube's reports would repeat them.
    let filter = wanted
        .and_then(|directives| parse_filter(&directives))
        .unwrap_or_else(|| EnvFilter::new(format!("{level},kube=off,sqlx=warn")));
    let logger = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal());
    match format {
        LogFormat::Text => logger.init(),
        LogFormat::Json => logger.json().with_ansi(false).init(),
    }
}

/// Returns a token that is cancelled at the first SIGTERM or SIGINT.
pub fn cancel_on_termination() -> anyhow::Result<CancellationToken> {
    let shutdown = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let mut signals = signal(kind)?;
        let shutdown = shutdown.clone();
        tokio::spawn(async move {
            signals.recv().await;
            shutdown.cancel();
        });
    }
    Ok(shutdown)
}

/// Many systems allow a process 1,024 open files unless it asks for more, and every connection
/// takes one.
pub fn raise_open_file_limit() {
    let raised = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(soft, hard)| {
        let wanted = WANTED_OPEN_FILES.min(hard);
        setrlimit(Resource::RLIMIT_NOFILE, soft.max(wanted), hard)
    });
    if let Err(error) = raised {
        tracing::warn!(%error, "could not raise the limit on open files");
    }
}
