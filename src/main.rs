//! The `regatta` binary: it sets up the allocator, and leaves the rest to the library.

use std::cell::Cell;
use std::process::ExitCode;
use std::time::{Duration, Instant};

const COLLECTION_PERIOD: Duration = Duration::from_secs(3);

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

thread_local! {
    static COLLECTED_AT: Cell<Instant> = Cell::new(Instant::now());
}

// SAFETY: this is mimalloc's own declaration, and any thread may call it at any time.
unsafe extern "C" {
    safe fn mi_collect(force: bool);
}

fn main() -> ExitCode {
    // The local back end runs this same program as its jobs' agent, and a pod may copy its agent from it.
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_some_and(|first| first == "agent") {
        return regatta_agent::main(&arguments.collect::<Vec<_>>());
    }
    regatta::run_with_idle_hook(return_free_memory)
}

/// Left alone, the allocator returns memory to the system only while it is busy, so an idle server
/// would stay at its last peak. Each thread has pages that only it can return.
fn return_free_memory() {
    if COLLECTED_AT.get().elapsed() >= COLLECTION_PERIOD {
        mi_collect(true);
        COLLECTED_AT.set(Instant::now());
    }
}
