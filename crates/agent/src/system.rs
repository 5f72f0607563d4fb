//! The few system calls that Rust's standard library lacks.

use std::ffi::{c_int, c_short, c_ulong};
use std::io::{self, Read};
use std::net::TcpStream;
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Instant;

pub const SIGHUP: c_int = 1;
pub const SIGABRT: c_int = 6;
pub const SIGKILL: c_int = 9;
pub const SIGTERM: c_int = 15;
pub const SIGVTALRM: c_int = 26;
/// These four have Linux's numbers, and are sent only to processes that were found in `/proc`.
pub const SIGCONT: c_int = 18;
pub const SIGSTOP: c_int = 19;
pub const SIGUSR1: c_int = 10;
pub const SIGUSR2: c_int = 12;
/// These are SIGHUP, SIGINT, SIGQUIT, SIGALRM, SIGTERM, SIGVTALRM, SIGWINCH, SIGUSR1 and SIGUSR2. On Linux,
/// SIGPWR and SIGRTMIN+3 follow, with which some images are stopped.
#[cfg(target_os = "linux")]
const FORWARDED: [c_int; 11] = [1, 2, 3, 14, SIGTERM, SIGVTALRM, 28, 10, 12, 30, 37];
#[cfg(not(target_os = "linux"))]
const FORWARDED: [c_int; 9] = [1, 2, 3, 14, SIGTERM, SIGVTALRM, 28, 30, 31];
const FIONREAD: c_ulong = if cfg!(target_os = "linux") {
    0x541b
} else {
    0x4004_667f
};
const POLLIN: c_short = 1;

#[repr(C)]
struct Polled {
    file: c_int,
    wanted: c_short,
    found: c_short,
}

// SAFETY: these are the C library's own declarations. Those marked as safe take only numbers.
unsafe extern "C" {
    safe fn kill(process: c_int, signal: c_int) -> c_int;
    fn signal(signal: c_int, handler: extern "C" fn(c_int)) -> usize;
    fn waitpid(process: c_int, status: *mut c_int, options: c_int) -> c_int;
    fn write(file: c_int, bytes: *const u8, length: usize) -> isize;
    fn read(file: c_int, bytes: *mut u8, length: usize) -> isize;
    fn fork() -> c_int;
    fn close(file: c_int) -> c_int;
    fn _exit(code: c_int) -> !;
    fn poll(files: *mut Polled, count: c_ulong, milliseconds: c_int) -> c_int;
    fn ioctl(file: c_int, request: c_ulong, ...) -> c_int;
    #[cfg(target_os = "linux")]
    fn setsockopt(
        socket: c_int,
        level: c_int,
        name: c_int,
        value: *const c_int,
        length: u32,
    ) -> c_int;
    #[cfg(target_env = "gnu")]
    fn __nss_configure_lookup(
        database: *const std::ffi::c_char,
        services: *const std::ffi::c_char,
    ) -> c_int;
    #[cfg(target_os = "linux")]
    fn prctl(option: c_int, ...) -> c_int;
    #[cfg(target_os = "linux")]
    fn prlimit64(
        process: c_int,
        resource: c_int,
        new: *const [u64; 2],
        old: *mut [u64; 2],
    ) -> c_int;
}

/// The end of a pipe into which the handler writes each signal's number.
static SIGNAL_PIPE: AtomicI32 = AtomicI32::new(-1);

extern "C" fn note_signal(number: c_int) {
    let byte = number as u8;
    // SAFETY: `write` may be called in a handler, and the byte outlives the call.
    unsafe { write(SIGNAL_PIPE.load(Ordering::Relaxed), &byte, 1) };
}

/// Catches the signals that a program can be sent, and returns them as they come.
pub fn catch_signals() -> io::Result<impl Iterator<Item = c_int>> {
    let (reader, writer) = io::pipe()?;
    SIGNAL_PIPE.store(writer.into_raw_fd(), Ordering::Relaxed);
    for number in FORWARDED {
        // SAFETY: the handler does nothing that is forbidden in one.
        unsafe { signal(number, note_signal) };
    }
    Ok(io::BufReader::new(reader)
        .bytes()
        .flatten()
        .map(c_int::from))
}

pub fn send(process: u32, number: c_int) {
    kill(process as c_int, number);
}

pub fn send_to_group(leader: u32, number: c_int) {
    kill(-(leader as c_int), number);
}

pub fn has_members(group: u32) -> bool {
    kill(-(group as c_int), 0) == 0
}

pub fn is_alive(process: u32) -> bool {
    kill(process as c_int, 0) == 0
}

/// Has this process inherit the program's orphans, even where it is not process 1.
pub fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    {
        const PR_SET_CHILD_SUBREAPER: c_int = 36;
        // SAFETY: this option takes one number.
        unsafe { prctl(PR_SET_CHILD_SUBREAPER, 1_usize) };
    }
}

/// Has this process get a signal when the thread that started it ends.
pub fn signal_at_parents_end(number: c_int) {
    #[cfg(target_os = "linux")]
    {
        const PR_SET_PDEATHSIG: c_int = 1;
        // SAFETY: this option takes one number.
        unsafe { prctl(PR_SET_PDEATHSIG, number as usize) };
    }
}

/// Has the kernel end a connection whose other side has been gone for about 30 seconds.
pub fn keep_alive(stream: &TcpStream) {
    #[cfg(target_os = "linux")]
    {
        const SOL_SOCKET: c_int = 1;
        const SO_KEEPALIVE: c_int = 9;
        const SOL_TCP: c_int = 6;
        const TCP_KEEPIDLE: c_int = 4;
        const TCP_KEEPINTVL: c_int = 5;
        const TCP_KEEPCNT: c_int = 6;
        let set = |level: c_int, name: c_int, value: c_int| {
            // SAFETY: the value outlives the call, and has the given length.
            unsafe {
                setsockopt(
                    stream.as_raw_fd(),
                    level,
                    name,
                    &value,
                    size_of::<c_int>() as u32,
                )
            };
        };
        set(SOL_SOCKET, SO_KEEPALIVE, 1);
        set(SOL_TCP, TCP_KEEPIDLE, 10);
        set(SOL_TCP, TCP_KEEPINTVL, 5);
        set(SOL_TCP, TCP_KEEPCNT, 4);
    }
}

/// Keeps the static C library from loading the image's plug-ins for host names, which would not fit it.
pub fn look_up_without_plugins() {
    #[cfg(target_env = "gnu")]
    {
        static ONCE: std::sync::Once = std::sync::Once::new();
        ONCE.call_once(|| {
            // SAFETY: both strings end in a zero, and last for ever.
            unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
        });
    }
}

/// Gives the terminal on standard input its size.
pub fn set_terminal_size(columns: u16, rows: u16) {
    const TIOCSWINSZ: c_ulong = if cfg!(target_os = "linux") {
        0x5414
    } else {
        0x8008_7467
    };
    let size = [rows, columns, 0, 0];
    // SAFETY: this request reads four short numbers, which outlive the call.
    unsafe { ioctl(0, TIOCSWINSZ, size.as_ptr()) };
}

/// Keeps a process that is aborted from writing all of its memory to disk.
pub fn forbid_core_dump(process: u32) {
    #[cfg(target_os = "linux")]
    {
        const RLIMIT_CORE: c_int = 4;
        // SAFETY: the two limits outlive the call, and the old ones are not asked for.
        unsafe { prlimit64(process as c_int, RLIMIT_CORE, &[0, 0], std::ptr::null_mut()) };
    }
}

/// Returns the exit code as a shell gives it: a signal counts as 128 plus its number.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8
}

/// Leaves a process behind that reads the standard input to its end.
///
/// containerd never reports the end of a command while it is blocked in writing to its input.
pub fn discard_input() {
    let mut buffer = [0_u8; 4096];
    // SAFETY: the child makes only calls that are allowed after a fork, and reads into its own buffer.
    unsafe {
        if fork() == 0 {
            close(1);
            close(2);
            while read(0, buffer.as_mut_ptr(), buffer.len()) > 0 {}
            _exit(0);
        }
    }
}

pub struct Reaped {
    pub process: u32,
    pub status: ExitStatus,
}

/// Waits for any child to end. It returns `None` once there is no child left.
pub fn reap() -> Option<Reaped> {
    loop {
        let mut status = 0;
        // SAFETY: the status outlives the call.
        let process = unsafe { waitpid(-1, &mut status, 0) };
        if let Ok(process) = u32::try_from(process) {
            let status = ExitStatus::from_raw(status);
            return Some(Reaped { process, status });
        }
        if io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
            return None;
        }
    }
}

/// Waits until a read of some file would not block, a signal has come, or the deadline has passed.
pub fn readable<const N: usize>(
    files: [BorrowedFd<'_>; N],
    deadline: Option<Instant>,
) -> [bool; N] {
    let mut polled = files.map(|file| Polled {
        file: file.as_raw_fd(),
        wanted: POLLIN,
        found: 0,
    });
    let milliseconds = deadline.map_or(-1, |deadline| {
        deadline
            .saturating_duration_since(Instant::now())
            .as_micros()
            .div_ceil(1000) as c_int
    });
    // SAFETY: the array has as many entries as the count says.
    unsafe { poll(polled.as_mut_ptr(), N as c_ulong, milliseconds) };
    polled.map(|file| file.found != 0)
}

/// Returns how many bytes a pipe holds. Either of its ends will do.
pub fn unread(pipe: BorrowedFd<'_>) -> usize {
    let mut bytes: c_int = 0;
    // SAFETY: this request writes one number, which outlives the call.
    unsafe { ioctl(pipe.as_raw_fd(), FIONREAD, &raw mut bytes) };
    usize::try_from(bytes).unwrap_or(0)
}
