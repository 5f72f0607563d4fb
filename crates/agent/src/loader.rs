//! The root of the loader, which joins the agent's parts in memory and becomes that program.
//!
//! A ConfigMap holds 1 MiB, and the agent is larger. The loader fits, since it does without Rust's
//! standard library. It writes no file, so the pod needs no writable place for programs.

#![no_std]
#![no_main]

use core::ffi::{c_char, c_int, c_uint};
use core::ptr;

const OWN_FAULT: c_int = 125;
const MFD_CLOEXEC: c_uint = 1;
const MFD_EXEC: c_uint = 0x10;
const O_RDONLY: c_int = 0;
const STDERR: c_int = 2;

type Words = *const *const c_char;

// SAFETY: these are the C library's own declarations.
unsafe extern "C" {
    fn memfd_create(name: *const c_char, flags: c_uint) -> c_int;
    fn open(path: *const c_char, flags: c_int, ...) -> c_int;
    fn close(file: c_int) -> c_int;
    fn sendfile(to: c_int, from: c_int, offset: *mut i64, most: usize) -> isize;
    fn fexecve(file: c_int, arguments: Words, variables: Words) -> c_int;
    fn write(file: c_int, bytes: *const u8, length: usize) -> isize;
    safe fn _exit(code: c_int) -> !;
}

#[unsafe(no_mangle)]
extern "C" fn main(_count: c_int, arguments: Words, variables: Words) -> c_int {
    let mut path = *b"/regatta/agent/part-0\0";
    let digit = path.len() - 2;
    let complaint = b"regatta-agent: this node does not let a program be run from memory\n";
    // SAFETY: each pointer is to a string that ends in a zero, or to a buffer of the given length.
    unsafe {
        let name = c"regatta-agent".as_ptr();
        let mut program = memfd_create(name, MFD_CLOEXEC | MFD_EXEC);
        // Before Linux 6.3 that flag is unknown, and not needed.
        if program < 0 {
            program = memfd_create(name, MFD_CLOEXEC);
        }
        loop {
            let part = open(path.as_ptr().cast(), O_RDONLY);
            if part < 0 {
                break;
            }
            while sendfile(program, part, ptr::null_mut(), 1 << 20) > 0 {}
            close(part);
            path[digit] += 1;
        }
        fexecve(program, arguments, variables);
        write(STDERR, complaint.as_ptr(), complaint.len());
    }
    OWN_FAULT
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    _exit(OWN_FAULT)
}
