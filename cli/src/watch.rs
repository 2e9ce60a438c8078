//! Waiting for an instance, and following its log.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use cfleet_api_types::{AttemptNumber, Instance, OutputQuery, State, WaitQuery};
use cfleet_types::{Activity, HumanDuration, InstanceId, Kind};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::client::Client;
use crate::describe;
use crate::output::{Output, short, warn};

/// How often the reason for a wait is refreshed.
const REFRESH: HumanDuration = HumanDuration(Duration::from_secs(2));
/// A cBot that cannot log in, or crashes as it starts, exits about this soon after its container starts.
const LOGIN_TIME: Duration = Duration::from_secs(5);
/// How long a cBot whose node tells what it is doing is given to start trading.
const START_TIME: Duration = Duration::from_secs(60);
const START_POLL: HumanDuration = HumanDuration(Duration::from_millis(250));
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct WorkFailed {
    reason: String,
    code: Option<i32>,
}

impl WorkFailed {
    pub fn interrupted(consequence: &str) -> Self {
        Self { reason: format!("interrupted; {consequence}"), code: Some(130) }
    }

    pub fn exit_code(&self) -> ExitCode {
        self.code
            .and_then(|code| u8::try_from(code).ok())
            .filter(|code| *code != 0)
            .map_or(ExitCode::FAILURE, ExitCode::from)
    }

    /// A backtest that was stopped has not done its work either.
    pub fn check(instance: &Instance) -> Result<(), Self> {
        match (instance.state, instance.kind) {
            (State::Failed, _) => Err(Self {
                reason: instance.failure_reason.clone().unwrap_or_default(),
                code: instance.exit_code,
            }),
            (State::Stopped, Kind::Backtest) => {
                Err(Self { reason: "the backtest was stopped".into(), code: None })
            }
            _ => Ok(()),
        }
    }
}

/// A progress bar on a terminal. Elsewhere, a line for each new message.
pub struct Gauge(ProgressBar);

impl Gauge {
    pub fn new() -> Self {
        let style =
            ProgressStyle::with_template("{spinner} {bar:24} {percent:>3}% {elapsed:>3}  {wide_msg}{prefix}");
        let bar = ProgressBar::new(100)
            .with_style(style.expect("the template is valid"))
            .with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(120));
        Self(bar)
    }

    pub fn say(&self, message: String) {
        if self.0.is_hidden() && self.0.message() != message {
            eprintln!("{message}");
        }
        self.0.set_message(message);
    }

    pub fn is_shown(&self) -> bool {
        !self.0.is_hidden()
    }

    /// Shown only on a terminal.
    pub fn put_below(&self, lines: &str) {
        self.0.set_prefix(lines.lines().flat_map(|line| ["\n", line]).collect::<String>());
    }

    pub fn fill(&self, percent: u64) {
        self.0.set_position(percent);
    }
}

/// Waits until a backtest has ended or a run is trading, and prints the result.
pub async fn outcome(client: &Client, instance: Instance, detach: bool, out: Output) -> Result<()> {
    let told = instance.warnings.clone();
    warn(&told);
    if detach {
        return out.show(&instance, instance.id);
    }
    let is_run = instance.kind == Kind::Run;
    let mut instance = until(client, instance, |state| is_run && state == State::Running).await?;
    if instance.cbot.is_some() {
        instance = until_trading(client, instance).await?;
    }
    warn(&Vec::from_iter(instance.warnings.iter().filter(|warning| !told.contains(warning)).cloned()));
    conclude(&instance, out)
}

/// Gives up after a while, and then returns the run as it is.
async fn until_trading(client: &Client, mut instance: Instance) -> Result<Instance> {
    let (gauge, began) = (Gauge::new(), Instant::now());
    loop {
        let time = match instance.activity {
            Some(Activity::Connecting | Activity::Starting | Activity::Ended) => START_TIME,
            _ => LOGIN_TIME,
        };
        if instance.state != State::Running || instance.is_unhealthy || began.elapsed() >= time {
            return Ok(instance);
        }
        gauge.say(format!("{}: watching the cBot's start", describe::standing(&instance)));
        let query = WaitQuery { wait: Some(START_POLL), while_state: Some(State::Running) };
        instance = client.get(&format!("/api/instances/{}", instance.id), &query).await?;
    }
}

pub fn conclude(instance: &Instance, out: Output) -> Result<()> {
    out.show(instance, describe::result(instance))?;
    Ok(WorkFailed::check(instance)?)
}

/// Waits until the instance has ended, or its state is good enough. Ctrl-C leaves it alone.
pub async fn until(
    client: &Client,
    mut instance: Instance,
    is_enough: impl Fn(State) -> bool,
) -> Result<Instance> {
    let (gauge, id) = (Gauge::new(), instance.id);
    let states = async {
        while !instance.state.has_ended() && !is_enough(instance.state) {
            let doing = instance.activity.map(Activity::in_words);
            let reason = instance.wait_reason.as_deref().or(doing).map(|reason| format!(": {reason}"));
            gauge.fill(instance.progress_percent.unwrap_or(0).unsigned_abs().into());
            gauge.say(format!("{}{}", describe::standing(&instance), reason.unwrap_or_default()));
            let query = WaitQuery { wait: Some(REFRESH), while_state: Some(instance.state) };
            instance = client.get(&format!("/api/instances/{id}"), &query).await?;
        }
        Ok(instance)
    };
    tokio::select! {
        instance = states => instance,
        _ = tokio::signal::ctrl_c() => {
            Err(WorkFailed::interrupted(&format!("the instance carries on. See `cfleet show {0}` and `cfleet stop {0}`", short(id))).into())
        }
    }
}

/// Follows one attempt's log, or from the latest attempt on until the instance ends.
pub async fn follow(
    client: &Client,
    id: InstanceId,
    only: Option<AttemptNumber>,
    mut sink: impl FnMut(&[u8]) -> io::Result<()>,
) -> Result<()> {
    let route = format!("/api/instances/{id}");
    let mut next = only;
    loop {
        let instance: Instance = client.get(&route, &()).await?;
        let latest = instance.attempts.last().map_or(AttemptNumber(0), |attempt| attempt.number);
        let is_queued = instance.state == State::Queued;
        let number = *next.get_or_insert(AttemptNumber((latest.0 + i32::from(is_queued)).max(1)));
        if number <= latest || only.is_some() {
            follow_attempt(client, &route, number, &mut sink).await?;
            next = Some(AttemptNumber(number.0 + 1));
        } else if !instance.state.has_ended() {
            client
                .get::<Instance>(
                    &route,
                    &WaitQuery { wait: Some(REFRESH), while_state: Some(instance.state) },
                )
                .await?;
        }
        if only.is_some() || number > latest && instance.state.has_ended() {
            return Ok(());
        }
    }
}

/// Carries on where it left off if the connection breaks.
async fn follow_attempt(
    client: &Client,
    route: &str,
    number: AttemptNumber,
    sink: &mut impl FnMut(&[u8]) -> io::Result<()>,
) -> Result<()> {
    let mut shown = 0usize;
    loop {
        let mut body = client
            .open(&format!("{route}/logs"), &OutputQuery { attempt: Some(number), follow: Some(true) })
            .await?;
        let mut received = 0;
        while let Ok(chunk) = body.chunk().await {
            let Some(chunk) = chunk else { return Ok(()) };
            sink(chunk.get(shown.saturating_sub(received)..).unwrap_or_default())?;
            received += chunk.len();
            shown = shown.max(received);
        }
        tokio::time::sleep(RECONNECT_PAUSE).await;
    }
}

pub fn print(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush())
}
