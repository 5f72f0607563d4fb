use std::time::Duration;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

// SAFETY: this is mimalloc's own declaration, and any thread may call it at any time.
unsafe extern "C" {
    safe fn mi_collect(force: bool);
}

fn main() -> std::process::ExitCode {
    // Left alone, the allocator returns memory only while it is busy, and an idle server would keep its last peak.
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(Duration::from_secs(3));
            mi_collect(true);
        }
    });
    regatta::run()
}
