//! Checks whether this machine is fit to be a node. It touches none of the node's work, and works while the agent runs.

use std::path::Path;

use anyhow::Result;
use cfleet_protocol::CheckupReply;
use cfleet_runtime::checkup::{self, Finding, Severity};
use cfleet_runtime::installation::Installation;
use cfleet_types::{BaseUrl, MIB};
use chrono::Utc;

use super::join_check::JoinCheck;
use crate::Settings;
use crate::docker::{Description, Engine};
use crate::settings::Registration;
use crate::stats::DiskSpace;

/// Less free space than this gets a warning, since it leaves little room for an image and market data.
const COMFORTABLE_DISK_MIB: u64 = 2048;

/// Prints the findings of every check, and fails if any of them is a problem.
pub async fn doctor(installation: &Installation, settings: &Settings) -> Result<()> {
    let mut findings = examine(settings).await?;
    findings.insert(0, checkup::settings(installation));
    findings.push(super::trial_run::examine(settings).await);
    findings.extend(super::loops::examine(settings).await);
    checkup::conclude(&findings)
}

/// Makes the checks that `join` and `doctor` share, none of which needs a running agent.
pub(super) async fn examine(settings: &Settings) -> Result<Vec<Finding>> {
    let mut findings =
        vec![checkup::certificate(&settings.tls, settings.listen), space(&settings.data_root, settings)];
    match Engine::new(&settings.data_root, None).describe().await {
        Ok(Description { version, image_folder, has_live_restore, .. }) => {
            findings.push(if has_live_restore {
                Severity::Fine.on("Docker", format!("Engine {version}, with live-restore"))
            } else {
                let advice =
                    "set \"live-restore\": true in its daemon.json, or every restart of it stops the bots";
                Severity::Warning.on("Docker", format!("Engine {version}; {advice}"))
            });
            findings.extend(image_folder.map(|folder| space(&folder, settings)));
        }
        Err(error) => {
            let advice = "it must be running, and the agent's user must be in the group `docker`";
            findings.push(Severity::Problem.on("Docker", format!("{error}; {advice}")));
        }
    }
    let Some(registration) = &settings.registration else {
        findings
            .push(Severity::Warning.on("Coordinator", "There is no `main_url`, so this is a manual node"));
        return Ok(findings);
    };
    let mut check = JoinCheck::new(settings, registration)?;
    let _stand_in = check.answer_in_place_of_the_agent(settings).await?;
    for url in &registration.coordinators {
        findings.extend(match check.ask(url).await {
            Ok((own_url, reply)) => interpret(url, &own_url, registration, reply),
            Err(error) => vec![Severity::Problem.on("Coordinator", format!("{url}: {error}"))],
        });
    }
    Ok(findings)
}

/// Checks the free space in a folder, or in its nearest parent if it does not exist yet.
fn space(folder: &Path, settings: &Settings) -> Finding {
    let Some(space) = folder.ancestors().find_map(|folder| DiskSpace::at(folder).ok()) else {
        return Severity::Problem.on("Disk", format!("{} cannot be read", folder.display()));
    };
    let free = space.available / MIB as u64;
    let severity = if free < settings.min_free_disk_mib {
        Severity::Problem
    } else if free < COMFORTABLE_DISK_MIB {
        Severity::Warning
    } else {
        Severity::Fine
    };
    severity.on("Disk", format!("{free} MiB free in {}", folder.display()))
}

/// Turns one coordinator's reply into findings about the way back to the agent, the name and the clock.
fn interpret(
    url: &BaseUrl,
    advertise_url: &BaseUrl,
    registration: &Registration,
    reply: CheckupReply,
) -> Vec<Finding> {
    let name = &registration.name;
    let call = match reply.call_problem {
        None if registration.address.is_outbound() => {
            Severity::Fine.on("Coordinator", format!("{url} answers"))
        }
        None => Severity::Fine.on("Coordinator", format!("{url} answers, and reaches {advertise_url}")),
        Some(problem) => {
            let advice = "open that port to it, correct `advertise_url`, or join with --outbound";
            Severity::Problem
                .on("Coordinator", format!("{url} cannot reach {advertise_url}: {problem}; {advice}"))
        }
    };
    let name = match (reply.name_problem, reply.is_registered) {
        (Some(problem), _) => Severity::Problem.on("Name", problem),
        (None, true) => Severity::Fine.on("Name", format!("It is registered as {name}")),
        (None, false) => Severity::Fine.on("Name", format!("It can register as {name}")),
    };
    let skew = (reply.clock - Utc::now()).abs().to_std().unwrap_or_default();
    vec![call, name, checkup::clock(url.as_str(), skew)]
}
