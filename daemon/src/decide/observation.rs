//! What an agent's answer about a container proves.

use cfleet_api_types::ContainerState;
use cfleet_protocol::{Exit, ExitCause, Progress, Refusal, Status};
use cfleet_types::AgentId;

/// What a coordinator may conclude about an attempt's container.
#[derive(Debug, Clone, PartialEq)]
pub enum Observation {
    /// The agent that was given the attempt has not heard of it. A delayed start could still arrive.
    Unheard,
    /// The agent is preparing the start, as the text describes.
    Preparing(String),
    Running,
    Exited(Exit),
    /// The agent will never run the attempt.
    Refused(Refusal),
    /// The agent does not have the container, but cannot vouch that it is dead.
    Absent,
}

impl Observation {
    /// Interprets an agent's answer. `placed_on` is the agent that was given the attempt, and `known` is what was
    /// known of the container until now.
    pub fn of(status: Status, placed_on: Option<AgentId>, known: ContainerState) -> Self {
        let exit = |code, cause| Self::Exited(Exit::new(code, cause));
        let Some(extras) = status.cfleet else {
            // A legacy agent keeps no records, so it can only say what Docker has now.
            return if !status.exists {
                Self::Absent
            } else if status.running {
                Self::Running
            } else {
                exit(status.exit_code, ExitCause::Own)
            };
        };
        match extras.progress {
            Progress::Preparing { note } => Self::Preparing(note),
            Progress::Running => Self::Running,
            Progress::Exited(exit) => Self::Exited(exit),
            // Only the agent that was given the attempt can vouch that no container exists.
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
    use cfleet_protocol::{Fault, StatusExtras};

    use super::*;

    #[test]
    fn only_the_agent_that_was_given_an_attempt_can_refuse_it() {
        let agent_id = AgentId::random();
        let refusal = Refusal::new(Fault::Nobody, "halted");
        let extras = StatusExtras {
            agent_id,
            progress: Progress::Refused(refusal.clone()),
            pulse: None,
            unconfirmed: None,
            log_end: None,
        };
        let status = Status { exists: false, running: false, exit_code: None, cfleet: Some(extras) };
        let observe = |placed_on, known| Observation::of(status.clone(), Some(placed_on), known);
        assert_eq!(observe(agent_id, ContainerState::Pending), Observation::Refused(refusal));
        assert_eq!(observe(AgentId::random(), ContainerState::Pending), Observation::Absent);
        assert_eq!(observe(agent_id, ContainerState::Alive), Observation::Absent);
    }
}
