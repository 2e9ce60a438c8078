//! Builds the container init as a static executable for the agent to embed. It has to run in any image, whatever C
//! library that has or lacks.
//!
//! Stable Cargo cannot build another crate's executable for this one, so this calls `rustc` itself. That is why the
//! container init can have no dependencies.

use std::env::var;
use std::error::Error;
use std::process::Command;

const SOURCES: &str = "../crates/container-init/src";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={SOURCES}");
    let out = var("OUT_DIR")?;
    let library = format!("cfleet_container_init={out}/libcfleet_container_init.rlib");
    compile(&out, "lib.rs", &["--crate-name=cfleet_container_init", "--crate-type=rlib"])?;
    compile(&out, "main.rs", &["--crate-name=container_init", "-Clto", "--extern", &library])
}

/// Compiles one source file of the container init into the folder `out`.
fn compile(out: &str, file: &str, arguments: &[&str]) -> Result<(), Box<dyn Error>> {
    let status = Command::new(var("RUSTC")?)
        .args(["--edition=2024", "--target", &var("TARGET")?, "--out-dir", out])
        .args(["-Copt-level=s", "-Cpanic=abort", "-Cstrip=symbols", "-Ctarget-feature=+crt-static"])
        .args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .arg(format!("{SOURCES}/{file}"))
        .args(arguments)
        .status()?;
    if !status.success() {
        let message =
            "cannot build the container init; it needs the static C library (libc6-dev, glibc-static)";
        return Err(message.into());
    }
    Ok(())
}
