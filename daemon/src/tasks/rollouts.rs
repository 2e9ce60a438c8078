//! Carries rollouts out. A pass keeps nothing, so any replica can take over at any point.

use std::sync::Arc;
use std::time::Duration;

use cfleet_api_types::{Effect, Node, State, StepState};
use cfleet_protocol::{Fault, Prefetched, Status};
use cfleet_types::{AttemptId, Capability, between, one_line};
use chrono::{DateTime, Utc};
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::timeout;

use crate::context::Context;
use crate::decide::definition::Definition;
use crate::decide::lifecycle::LifecycleInput;
use crate::decide::revisions::effect;
use crate::decide::rollout::{
    Observed, Obstruction, Prepared, Progress, RolloutSnapshot, Step, can_be_placed, choose_node, verify,
    why_not_flat,
};
use crate::store::{AccountRow, Result, StoredRun};

/// A rollout that another replica has taken in is seen within this time.
const IDLE_POLL: Duration = Duration::from_secs(2);
const ACTIVE_POLL: Duration = Duration::from_millis(250);
/// These timeouts keep one silent node from delaying the other steps and rollouts for long.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(40);
const STEPS_AT_ONCE: usize = 16;
/// How old an account's positions may be while a step waits for its bot to be flat. It reads them anew before it acts.
const POSITIONS_AGE: Duration = Duration::from_secs(5);

/// What one look at a step in progress has found.
enum Finding {
    Progress(Progress),
    Ready(Box<Ready>),
}

/// A step whose run can be given its revision now.
struct Ready {
    run: StoredRun,
    target: Definition,
    prepared: Prepared,
}

/// Takes every unfinished rollout as far as it can go now.
pub async fn advance_all(context: Arc<Context>) -> Result<Duration> {
    let store = &context.store;
    let rollouts = store.attend_rollouts().await?;
    // Slow nodes can make a pass long, which must not look like a time in which no replica was working.
    let keep_attending = async {
        loop {
            tokio::time::sleep(CALL_TIMEOUT).await;
            store.attend_rollouts().await.ok();
        }
    };
    let pauses = tokio::select! {
        pauses = join_all(rollouts.into_iter().map(|rollout| advance(&context, rollout))) => pauses,
        never = keep_attending => never,
    };
    for (run, revision) in store.ended_trials().await? {
        store.record(run, None, &LifecycleInput::TrialEnded(revision)).await?;
    }
    pauses.into_iter().try_fold(IDLE_POLL, |shortest, pause| Ok(shortest.min(pause?)))
}

/// Advances one rollout, and returns how soon it needs another look.
async fn advance(context: &Arc<Context>, read: RolloutSnapshot) -> Result<Duration> {
    let in_progress =
        Vec::from_iter((0..read.steps.len()).filter(|index| read.steps[*index].is_in_progress()));
    let looks = Vec::from_iter(in_progress.iter().map(|index| look(context, &read, &read.steps[*index])));
    let findings: Vec<_> = stream::iter(looks).buffered(STEPS_AT_ONCE).try_collect().await?;

    let mut rollout = read.clone();
    let mut ready = Vec::new();
    for (index, finding) in in_progress.iter().copied().zip(findings) {
        match finding {
            Finding::Progress(progress) => rollout.record_progress(index, progress),
            Finding::Ready(step) => ready.push((index, step)),
        }
        // Once the rollout has turned round, what else was found is about the wrong direction.
        if rollout.state != read.state {
            ready.clear();
            break;
        }
    }
    rollout.advance();
    if rollout.state != read.state || rollout.steps != read.steps {
        if !context.store.save_rollout(&rollout).await? {
            return Ok(ACTIVE_POLL);
        }
        rollout.version += 1;
        rollout.alerts.clear();
    }

    for (index, step) in ready {
        let Ready { run, target, prepared } = *step;
        let Some(switched) = context.store.switch_revision(&rollout, index, &run, &target, prepared).await?
        else {
            return Ok(ACTIVE_POLL);
        };
        rollout = switched;
        context.check_latest_attempt(run.id).await?;
    }
    Ok(if rollout.version != read.version {
        Duration::ZERO
    } else if in_progress.is_empty() {
        IDLE_POLL
    } else {
        ACTIVE_POLL
    })
}

async fn look(context: &Arc<Context>, rollout: &RolloutSnapshot, step: &Step) -> Result<Finding> {
    let gone = || Finding::Progress(Progress::Failed("The run, or its files, have been deleted".into()));
    let Some(snapshot) = context.store.snapshot(step.instance_id, None).await? else { return Ok(gone()) };
    let attempt = snapshot.attempt.as_ref();

    if step.state == StepState::Verifying
        && let Some(revision) = step.new_revision
    {
        let observed =
            match attempt.filter(|attempt| attempt.revision >= revision && attempt.state == State::Running) {
                Some(attempt) => observe(context, attempt.id).await?,
                None => Observed::Nothing,
            };
        return Ok(Finding::Progress(verify(
            &snapshot,
            revision,
            observed,
            rollout.waited(step),
            rollout.pace,
        )));
    }
    if !rollout.may_switch() {
        let note = "The cluster is held; an admin resumes it with `cfleet cluster resume`";
        return Ok(Finding::Progress(Progress::Waiting(note.into())));
    }

    let Some(run) = context.store.run(rollout.user_id, step.instance_id).await? else { return Ok(gone()) };
    let Some(mut target) = context.store.step_target(step, &run).await? else { return Ok(gone()) };
    target.keep_secrets_of(&run.definition);
    let restarts = matches!(
        effect(&run.definition, &target, run.is_stopped, run.now),
        Effect::Restart | Effect::Start | Effect::None
    );
    let prepared = match attempt.filter(|attempt| attempt.is_wanted()) {
        _ if !restarts || !step.needs_restart => Prepared::Nothing,
        Some(attempt) => match prepare(context, attempt.id, &run.definition, &target).await? {
            Ok(prepared) => prepared,
            Err(obstruction) => return Ok(Finding::Progress(obstruction.after(rollout.waited(step)))),
        },
        None if snapshot.instance.state == State::Queued
            && !can_be_placed(context.store.nodes().await?, &target.requirements) =>
        {
            Prepared::NoRoom
        }
        None => Prepared::Nothing,
    };
    if rollout.pace.when_flat && !step.is_rollback && restarts && step.needs_restart {
        // The whole log of an attempt is read as it ends.
        let log_read_at = match attempt.filter(|attempt| !attempt.state.has_ended()) {
            Some(attempt) => context.store.log_read_at(attempt.id).await?,
            None => Some(DateTime::<Utc>::MAX_UTC),
        };
        for max_age in [POSITIONS_AGE, Duration::ZERO] {
            if let Some(reason) =
                open_positions_in_words(context, rollout, &run, log_read_at, max_age).await?
            {
                return Ok(Finding::Progress(Progress::Running(reason)));
            }
        }
    }
    Ok(Finding::Ready(Box::new(Ready { run, target, prepared })))
}

/// Says why the run is not known to be flat, by figures that are no older than `max_age`.
async fn open_positions_in_words(
    context: &Arc<Context>,
    rollout: &RolloutSnapshot,
    run: &StoredRun,
    log_read_at: Option<DateTime<Utc>>,
    max_age: Duration,
) -> Result<Option<String>> {
    let Some(cbot) = &run.definition.cbot else { return Ok(None) };
    let store = &context.store;
    let ids = store.linked_accounts_of(cbot.account_id).await?;
    let before = store.trading_accounts(rollout.user_id, Some(&ids)).await?;
    let Some(asked_at) = before.first().map(|row| row.now) else {
        return Ok(Some("Its account is no longer linked, so nothing shows whether it is flat".into()));
    };
    context.refresh_figures(before.into_iter().map(|row| row.account).collect(), max_age, CALL_TIMEOUT).await;
    let reason = |row: AccountRow| match row.read_at.filter(|at| between(*at, asked_at) <= max_age) {
        Some(_) => why_not_flat(&row.positions, run.id, &run.label(), log_read_at),
        None => Some(row.problem.unwrap_or("Waiting for the broker to say what is open".into())),
    };
    Ok(store.trading_accounts(rollout.user_id, Some(&ids)).await?.into_iter().find_map(reason))
}

/// Asks the attempt's node what its container is doing now.
async fn observe(context: &Context, attempt: AttemptId) -> Result<Observed> {
    let Some((attempt, endpoint)) = context.store.attempt(attempt).await? else {
        return Ok(Observed::Nothing);
    };
    let agent = context.agents.at(endpoint);
    let Ok(Ok(Status { running: true, cfleet, .. })) =
        timeout(CALL_TIMEOUT, agent.status(&attempt.container_name(), None)).await
    else {
        return Ok(Observed::Nothing);
    };
    let reads_activity = attempt.is_cbot && attempt.capabilities.contains(&Capability::Console);
    Ok(match cfleet {
        Some(extras) if extras.unconfirmed.is_some() => Observed::Nothing,
        Some(extras) if reads_activity => match extras.pulse {
            Some(report) => Observed::Cbot {
                report,
                crashed_before: context.store.crashed_in_earlier_revision(attempt.id).await?,
            },
            None => Observed::Nothing,
        },
        _ => Observed::Running,
    })
}

/// Chooses the node for the container that is to replace this attempt's, and brings the image and the cBot there.
async fn prepare(
    context: &Context,
    attempt: AttemptId,
    old: &Definition,
    new: &Definition,
) -> Result<std::result::Result<Prepared, Obstruction>> {
    let store = &context.store;
    let Some((attempt, _)) = store.attempt(attempt).await? else { return Ok(Ok(Prepared::Nothing)) };
    // A run that can have stored something must go on with its home folder.
    let requirements = new.requirements.clone().with_home(attempt.capabilities.contains(&Capability::Home));
    let node = match choose_node(store.nodes().await?, attempt.node_id, &old.requirements, &requirements) {
        Ok(node) => node,
        Err(obstruction) => return Ok(Err(obstruction)),
    };
    let has_image = node.id == attempt.node_id && new.requirements.image == old.requirements.image;
    let obstruction = preload(context, &node, new, has_image).await?;
    Ok(obstruction.map_or(Ok(Prepared::Node { node: node.id, replaces: attempt.id }), Err))
}

/// Brings the image and the cBot to the node, and returns what is in the way of that. `has_image` says whether the
/// run's present container shows that the node has the image.
async fn preload(
    context: &Context,
    node: &Node,
    new: &Definition,
    has_image: bool,
) -> Result<Option<Obstruction>> {
    let name = &node.name;
    let blocked = |problem: &dyn std::fmt::Display| {
        Some(Obstruction::Unanswered(one_line(&format!("{name} cannot be made ready: {problem}"))))
    };
    let Some(endpoint) = context.store.endpoint(node.id).await? else {
        return Ok(blocked(&"it has been deleted"));
    };
    let agent = context.agents.at(endpoint);

    if node.capabilities.contains(&Capability::Prefetch) {
        match timeout(CALL_TIMEOUT, agent.prefetch(&new.requirements.image)).await {
            Ok(Ok(Prefetched::Present)) => {}
            Ok(Ok(Prefetched::Pulling)) => return Ok(Some(Obstruction::Pulling(name.to_string()))),
            Ok(Ok(Prefetched::Failed(refusal))) => {
                return Ok(Some(Obstruction::Impossible(one_line(&format!("{name}: {}", refusal.reason)))));
            }
            Ok(Err(error)) => return Ok(blocked(&error)),
            Err(_) => return Ok(blocked(&"it does not answer")),
        }
    } else if !has_image {
        return Ok(Some(Obstruction::Impossible(format!(
            "The agent on {name} is too old to pull an image ahead of a start; upgrade it, or stop the run first"
        ))));
    }

    // An agent without a cache gets the cBot with the start.
    let Some(cbot) = new.cbot.as_ref().filter(|_| node.capabilities.contains(&Capability::Files)) else {
        return Ok(None);
    };
    Ok(match timeout(UPLOAD_TIMEOUT, context.tracker.preload_cbot(node.id, &agent, cbot.id)).await {
        Ok(uploaded) => match uploaded? {
            Ok(()) => None,
            Err(refusal) if refusal.blame == Fault::Instance => Some(Obstruction::Impossible(refusal.reason)),
            Err(refusal) => blocked(&refusal.reason),
        },
        Err(_) => blocked(&"sending the cBot takes too long"),
    })
}
