//! Runs a real container in the way that a bot's is run, to show that this machine's Docker lets one work.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use cfleet_container_init::{INIT_PATH, SELF_TEST_FLAG};
use cfleet_protocol::{Home, Progress, ReportFormat, Start, StartExtras};
use cfleet_runtime::checkup::{Finding, Severity};
use cfleet_types::{AgentId, AttemptId, Blob, Kind, UserId, one_line};
use futures_util::TryStreamExt;
use tokio::time::timeout;

use crate::attempt::Attempt;
use crate::attempt_table::AttemptTable;
use crate::layout::Layout;
use crate::log::ReadMode;
use crate::machine::Machine;
use crate::{Settings, container_init};

const SUBJECT: &str = "Container";
const TIMEOUT: Duration = Duration::from_secs(60);
/// The image has no files. Its user is not root, which is the harder case for the files that a container is given.
const IMAGE: &str = "cfleet-agent-check:1";
const IMAGE_USER: &str = "65534";
const PASSWORD: &str = "not a password\n";

/// Runs the container in a data folder of its own, so that it works while the agent runs.
pub async fn examine(settings: &Settings) -> Finding {
    if !settings.data_root.exists() {
        return Severity::Warning.on(SUBJECT, "None was tried, since the agent has never been started");
    }
    let folder = settings.data_root.join("doctor");
    let machine = match Layout::claim(&folder) {
        Ok(layout) => Arc::new(Machine::new(layout, settings)),
        Err(error) => {
            return Severity::Warning.on(SUBJECT, format!("None was tried: {}: {error}", folder.display()));
        }
    };
    let finding = if container_init::can_run(&machine.layout) {
        match timeout(TIMEOUT, run(machine)).await.context("it did not end in time").flatten() {
            Ok(()) => {
                Severity::Fine.on(SUBJECT, "One has read its password, written its files and been removed")
            }
            Err(error) => Severity::Problem.on(SUBJECT, format!("A trial has failed: {error:#}")),
        }
    } else {
        Severity::Warning
            .on(SUBJECT, "None was tried. `data_root` is mounted noexec, so failover runs cannot start")
    };
    std::fs::remove_dir_all(folder).ok();
    finding
}

async fn run(machine: Arc<Machine>) -> Result<()> {
    machine.docker.ensure_empty_image(IMAGE, Some(IMAGE_USER)).await?;
    let table = AttemptTable::restore(machine)?;
    let attempt = table.admit(start()?).await.ok().context("its id is taken")?;
    let outcome = judge(&attempt).await;
    table.remove(&attempt).await.context("it cannot be removed")?;
    outcome
}

fn start() -> Result<Start> {
    let command = [
        INIT_PATH,
        SELF_TEST_FLAG,
        "/mnt/work/ctid.pwd",
        "/mnt/work/report.json",
        "/mnt/home/file",
        "/mnt/data/file",
    ];
    Ok(Start {
        attempt: AttemptId::random(),
        user_id: UserId::random(),
        kind: Kind::Backtest,
        image: IMAGE.parse()?,
        args: command.into_iter().map(str::parse).collect::<Result<_, _>>()?,
        files: [("ctid.pwd".parse()?, Blob::new(PASSWORD.as_bytes().to_vec())?)].into(),
        data_scope: None,
        cfleet: Some(StartExtras {
            agent_id: AgentId::random(),
            labels: Default::default(),
            env: Default::default(),
            memory_mib: None,
            pull: false,
            fenced: false,
            kept_files: Default::default(),
            console: None,
            home: Some(Home { archive: None }),
        }),
    })
}

async fn judge(attempt: &Attempt) -> Result<()> {
    if let Progress::Refused(refusal) = attempt.wait_for_progress(Progress::is_over).await {
        bail!(refusal.reason);
    }
    let pieces: Vec<_> = attempt.spool.clone().read(0, ReadMode::ToCurrentEnd).try_collect().await?;
    let log = String::from_utf8_lossy(&pieces.concat()).into_owned();
    ensure!(log == PASSWORD, "its log says {:?}", one_line(&log));
    let (mut file, _) = attempt.open_report(ReportFormat::Json).await?.context("it left no report")?;
    let mut report = String::new();
    file.read_to_string(&mut report)?;
    ensure!(report == PASSWORD, "its report is not what it has written");
    Ok(())
}
