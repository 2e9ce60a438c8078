//! Builds the guard as a static executable for the agent to embed: it has to run in any image,
//! whatever C library that has or lacks.

use std::env::var;
use std::error::Error;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../crates/container-init/src");
    let out = var("OUT_DIR")?;
    let library = format!("cfleet_container_init={out}/libcfleet_container_init.rlib");
    for arguments in [
        &["../crates/container-init/src/lib.rs", "--crate-name=cfleet_container_init", "--crate-type=rlib"][..],
        &[
            "../crates/container-init/src/main.rs",
            "--crate-name=container_init",
            "-Clto",
            "--extern",
            &library,
        ],
    ] {
        let status = Command::new(var("RUSTC")?)
            .args(["--edition=2024", "--target", &var("TARGET")?, "--out-dir", &out])
            .args(["-Copt-level=s", "-Cpanic=abort", "-Cstrip=symbols", "-Ctarget-feature=+crt-static"])
            .args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
            .args(arguments)
            .status()?;
        if !status.success() {
            return Err(
                "cannot build the guard; it needs the static C library (libc6-dev, glibc-static)".into()
            );
        }
    }
    Ok(())
}
