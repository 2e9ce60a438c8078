//! Records that an attempt is over, whether a call or a heartbeat has reported that.

use cfleet_protocol::{Exit, ExitCause, Fault, Progress, Refusal};
use cfleet_types::{AgentId, AttemptId, Kind, NodeId, one_line};

use super::Tracker;
use crate::decide::exit_outcome::{Evidence, ExitOutcome, Failure, FailureKind, judge};
use crate::decide::lifecycle::LifecycleInput;
use crate::decide::refusal::fault_for;
use crate::store::{Result, TrackedAttempt};

impl Tracker {
    /// Records an end that the heartbeat of an uncallable node has reported. What the container left is collected
    /// once the node can be called again.
    pub async fn record_reported_end(
        &self,
        node: NodeId,
        agent: AgentId,
        id: AttemptId,
        end: Progress,
    ) -> Result<()> {
        let Some((attempt, _)) = self.store.attempt(id).await? else { return Ok(()) };
        if attempt.node_id != node || attempt.agent_id != Some(agent) {
            return Ok(());
        }
        match end {
            Progress::Exited(exit) if !attempt.container.may_be_alive() => {
                self.stop_later_attempt_after(&attempt, &exit).await
            }
            _ if !attempt.container.may_be_alive() => Ok(()),
            // A backtest that is still wanted is judged by its report, and so waits for the node.
            Progress::Exited(exit) if attempt.kind == Kind::Run || !attempt.is_wanted() => {
                self.store.mark_uncollected(id).await?;
                let outcome = judge(&exit, Evidence::unread(attempt.kind, attempt.is_cbot));
                self.record_exit(&attempt, exit, outcome).await
            }
            Progress::Refused(refusal) => {
                self.record_refusal(&attempt, refusal, LifecycleInput::Refused).await
            }
            _ => Ok(()),
        }
    }

    pub(super) async fn record_exit(
        &self,
        attempt: &TrackedAttempt,
        exit: Exit,
        outcome: ExitOutcome,
    ) -> Result<()> {
        // The sweep pauses before the slot is free, so that no further member tries the same login.
        if attempt.is_member
            && let ExitOutcome::Failed(Failure { reason, kind: FailureKind::Login }) = &outcome
        {
            self.store.pause_sweep_of(attempt.id, reason).await?;
        }
        // The attempt may be given up at any moment until its exit is recorded, and is looked at only until then.
        if attempt.state.has_ended() {
            self.stop_later_attempt_after(attempt, &exit).await?;
        }
        self.store
            .record(attempt.instance_id, Some(attempt.id), &LifecycleInput::Exited(exit.clone(), outcome))
            .await?;
        self.stop_later_attempt_after(attempt, &exit).await
    }

    /// Stops the run's later attempt if a person stopped this one on its node. Such a stop applies to the run,
    /// whichever of its attempts it has reached.
    pub(super) async fn stop_later_attempt_after(&self, attempt: &TrackedAttempt, exit: &Exit) -> Result<()> {
        if exit.cause == ExitCause::StoppedOnNode {
            self.store
                .record(attempt.instance_id, None, &LifecycleInput::StoppedOnLostNode(attempt.number))
                .await?;
        }
        Ok(())
    }

    /// Sets the node aside, and counts the refusal as the work's fault only if no node is left that might start it.
    pub(super) async fn record_refusal(
        &self,
        attempt: &TrackedAttempt,
        refusal: Refusal,
        input: fn(Refusal) -> LifecycleInput,
    ) -> Result<()> {
        let store = &self.store;
        let mut refusal =
            Refusal { blame: fault_for(&refusal), reason: one_line(&refusal.reason), ..refusal };
        if refusal.blame != Fault::Nobody {
            store.set_aside(attempt.node_id, attempt.id, &refusal).await?;
        }
        if refusal.blame == Fault::Instance {
            let history = store.start_history(attempt.instance_id).await?;
            if history.is_work_at_fault(&store.nodes().await?) {
                store.clear_nodes_for(attempt.instance_id).await?;
            } else {
                refusal.blame = Fault::Node;
            }
        }
        store.record(attempt.instance_id, Some(attempt.id), &input(refusal)).await?;
        Ok(())
    }
}
