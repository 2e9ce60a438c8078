//! Builds the guard as a static executable for the agent to embed: it has to run in any image,
//! whatever C library that has or lacks.

use std::env::var;
use std::error::Error;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=guard/src");
    let out = var("OUT_DIR")?;
    let library = format!("cfleet_guard={out}/libcfleet_guard.rlib");
    for arguments in [
        &["guard/src/lib.rs", "--crate-name=cfleet_guard", "--crate-type=rlib"][..],
        &["guard/src/main.rs", "--crate-name=guard", "-Clto", "--extern", &library],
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
