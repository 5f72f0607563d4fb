//! The root of the static program, which `build.rs` compiles from the library's modules.

mod command_line;
mod copy;
mod folders;
mod gpus;
mod marks;
mod meter;
mod peers;
mod processes;
mod relay;
mod sampler;
mod service;
mod slurm;
mod state;
mod supervisor;
mod system;
mod terminal;
mod wire;
mod writers;

fn main() -> std::process::ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    command_line::main(&arguments)
}
