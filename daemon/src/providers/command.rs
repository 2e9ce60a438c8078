//! A program of the operator's, through which any cloud can be driven.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use cfleet_types::one_line;
use tokio::process::Command;

use crate::decide::pool::Machines;
use crate::settings::Settings;

pub async fn list(program: &Path) -> Result<Machines> {
    let output = run(program, &["list"]).await?;
    let names =
        output.lines().filter(|line| !line.trim().is_empty()).map(str::parse).collect::<Result<_, _>>();
    Ok(Machines { names: names.context("`list` must print one name on each line")?, target: None })
}

/// Runs the program without a shell, and returns what it prints. It is killed if the returned future is dropped.
pub async fn run(program: &Path, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new(program);
    // The replica's own variables may contain its secrets.
    for (name, _) in std::env::vars_os().filter(|(name, _)| Settings::SOURCES.owns(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    let output = command.args(arguments).stdin(Stdio::null()).kill_on_drop(true).output().await;
    let output = output.with_context(|| format!("cannot run {}", program.display()))?;
    let complaint = one_line(&String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "`{}` ended with {}: {complaint}", arguments.join(" "), output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
