//! What an agent's answer about a container proves.

use cfleet_api_types::ContainerState;
use cfleet_protocol::{Exit, ExitCause, Progress, Refusal, Status};
use cfleet_types::AgentId;

#[derive(Debug, Clone, PartialEq)]
pub enum Observation {
    /// The right agent has not heard of it. A delayed start could still arrive.
    Unheard,
    Preparing(String),
    Running,
    Exited(Exit),
    Refused(Refusal),
    /// Not there, says someone who cannot vouch for that.
    Absent,
}

impl Observation {
    /// `placed_on` is the agent that was given the attempt, and `known` what was known until now.
    pub fn of(status: Status, placed_on: Option<AgentId>, known: ContainerState) -> Self {
        let exit = |code, cause| Self::Exited(Exit::new(code, cause));
        let Some(extras) = status.cfleet else {
            return match (status.exists, status.running) {
                (true, true) => Self::Running,
                (true, false) => exit(status.exit_code, ExitCause::Own),
                (false, _) => Self::Absent,
            };
        };
        match extras.progress {
            Progress::Preparing { note } => Self::Preparing(note),
            Progress::Running => Self::Running,
            Progress::Exited(exit) => Self::Exited(exit),
            _ if placed_on != Some(extras.agent_id) => Self::Absent,
            Progress::Removed => exit(None, ExitCause::Vanished),
            // An agent that denies a container that has been seen has lost its records.
            _ if known != ContainerState::Pending => Self::Absent,
            Progress::Unknown => Self::Unheard,
            Progress::Refused(refusal) => Self::Refused(refusal),
        }
    }
}

#[cfg(test)]
mod tests {
    use cfleet_protocol::{Blame, StatusExtras};

    use super::*;

    #[test]
    fn only_the_agent_that_was_given_an_attempt_can_refuse_it() {
        let (agent_id, refusal) = (AgentId::random(), Refusal::new(Blame::Nobody, "halted"));
        let extras = StatusExtras {
            agent_id,
            progress: Progress::Refused(refusal.clone()),
            pulse: None,
            unconfirmed: None,
            log_end: None,
        };
        let status = Status { exists: false, running: false, exit_code: None, cfleet: Some(extras) };
        let sight = |placed_on, known| Observation::of(status.clone(), Some(placed_on), known);
        assert_eq!(sight(agent_id, ContainerState::Pending), Observation::Refused(refusal));
        assert_eq!(sight(AgentId::random(), ContainerState::Pending), Observation::Absent);
        assert_eq!(sight(agent_id, ContainerState::Alive), Observation::Absent);
    }
}
