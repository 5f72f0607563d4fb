//! Builds the agent and its loader as static programs, which the library then carries.
//!
//! Cargo cannot build one target of a package with other flags than the rest, so this calls rustc.
//! Where no static program can be made, an empty file takes its place.

use std::env;
use std::path::Path;
use std::process::Command;

/// A program without Rust's standard library has to name the C library itself.
const C_LIBRARY: &str = "-Clink-args=-Wl,-Bstatic,--start-group -lc -lgcc -lgcc_eh -Wl,--end-group";

fn main() {
    println!("cargo::rerun-if-changed=src");
    build("program", &[]);
    build("loader", &[C_LIBRARY]);
}

fn build(name: &str, flags: &[&str]) {
    let target = Path::new(&variable("OUT_DIR")).join(name);
    if variable("CARGO_CFG_TARGET_OS") == "linux" {
        match compile(name, flags, &target) {
            Ok(()) => return,
            Err(trouble) => println!("cargo::warning=this build has no agent for pods: {trouble}"),
        }
    }
    std::fs::write(target, []).expect("the build folder can be written to");
}

fn variable(name: &str) -> String {
    env::var(name).expect("Cargo sets this variable")
}

fn compile(name: &str, flags: &[&str], target: &Path) -> Result<(), String> {
    let mut rustc = Command::new(variable("RUSTC"));
    rustc
        .arg(format!("src/{name}.rs"))
        .args(flags)
        .args(["--edition=2024", "--cap-lints=allow"])
        .args(["--target", &variable("TARGET")])
        .args(["-Ctarget-feature=+crt-static", "-Crelocation-model=static"])
        .args(["-Copt-level=z", "-Clto", "-Ccodegen-units=1"])
        .args(["-Cpanic=abort", "-Cstrip=symbols", "-o"])
        .arg(target);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    let output = rustc.output().map_err(|error| error.to_string())?;
    if output.status.success() {
        return Ok(());
    }
    Err(String::from_utf8_lossy(&output.stderr).replace('\n', " "))
}
