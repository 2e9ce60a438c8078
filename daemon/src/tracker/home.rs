//! Copies a run's home folder from its node to Postgres, and gives it to the next attempt.

use cfleet_api_types::{AttemptNumber, EventKind};
use cfleet_protocol::{Home, HomeQuery};
use cfleet_types::{Blob, Capability, HumanDuration, Kind, MIB};

use super::step::{Save, Step};
use super::{Error, Result, Tracker};
use crate::agents::{self, HomeReply, next_chunk};
use crate::store::{self, HomeCopy, StartSpec, StoredHome, TrackedAttempt};

/// The explanation that users get for a missing home folder during an upgrade from the first release.
pub const FIRST_RELEASE_IS_RUNNING: &str =
    "Home folders are not kept while a coordinator of release 0.1.0 is running";

impl Tracker {
    /// Returns the home folder that an attempt starts with, if it gets one, and notes in the timeline where that came
    /// from.
    pub(super) async fn home_for(
        &self,
        attempt: &TrackedAttempt,
        start_spec: &StartSpec,
    ) -> store::Result<Option<Home>> {
        let store = &self.store;
        if !attempt.may_have_home() {
            return Ok(None);
        }
        if start_spec.has_replica_of_first_release && !start_spec.has_stored_home {
            let warning =
                format!("{FIRST_RELEASE_IS_RUNNING}; what this attempt stores is lost when it ends");
            store.add_event_once(attempt.id, EventKind::InstanceWarning, &warning).await?;
            return Ok(None);
        }
        if attempt.number == AttemptNumber(1) {
            return Ok(Some(Home { archive: None }));
        }
        let stored = store.home(attempt.instance_id).await?;
        if let Some(note) =
            describe_restore(stored.as_ref(), store.last_started_attempt(attempt.instance_id).await?)
        {
            store.add_note(attempt.id, &note).await?;
        }
        let archive = stored.and_then(|home| home.archive).map(Blob::new).transpose();
        Ok(Some(Home { archive: archive.map_err(|invalid| store::Error::Failed(invalid.0))? }))
    }
}

/// Words the timeline's note on a restored home folder. `last_run` is the latest attempt that could have stored
/// something.
fn describe_restore(stored: Option<&StoredHome>, last_run: Option<AttemptNumber>) -> Option<String> {
    let last_run = last_run?;
    Some(match stored {
        Some(home) if home.is_final && home.attempt >= last_run => {
            // An empty folder that is restored as it was left needs no note.
            home.archive.as_ref()?;
            format!(
                "Restored its home folder as attempt {last_run} left it, {} ago",
                HumanDuration::rounded(home.age)
            )
        }
        Some(home) => format!(
            "Restored its home folder from a copy that is {} old; what the bot stored after that is lost",
            HumanDuration::rounded(home.age)
        ),
        None => format!(
            "Its home folder starts empty, since no copy had been saved by the end of attempt {last_run}"
        ),
    })
}

impl TrackedAttempt {
    fn may_have_home(&self) -> bool {
        self.kind == Kind::Run && self.agent_id.is_some() && self.capabilities.contains(&Capability::Home)
    }
}

impl Step<'_> {
    /// Stores the home folder of a container that has exited, and raises an alert if that has to be given up.
    pub(super) async fn store_final_home(&self) -> Result<()> {
        let failure = match self.store_home(Save::Final).await {
            Err(Error::Agent(failure)) => failure,
            other => return other,
        };
        self.unless_lost::<()>(Err(failure), "home folder").await?;
        self.alert("Its home folder could not be saved at its end, so an older copy is all that is kept")
            .await
    }

    pub(super) async fn store_home(&self, save: Save) -> Result<()> {
        let TrackedAttempt { id, instance_id, now, .. } = &self.attempt;
        let store = &self.tracker.store;
        if !self.attempt.may_have_home() {
            return Ok(());
        }
        let limit = self.tracker.settings.storage.max_home_bytes;
        let is_final = save == Save::Final;
        let (_, stored_digest) = store.home_size_and_digest(*instance_id).await?;
        // With the stored digest, the agent leaves out an unchanged archive. If another copy has been stored meanwhile,
        // that answer is refused, and the second round asks for the whole archive.
        for known_digest in [stored_digest, None] {
            let reply =
                self.agent.home(&self.attempt.container_name(), &HomeQuery { limit, known_digest }).await?;
            let Some(HomeReply { digest, left_out, archive }) = reply else { break };
            if left_out > 0 {
                let limit = limit / MIB;
                self.alert(&format!(
                    "Its home folder contains more than {limit} MiB (`storage.max_home_mib`), so its largest files \
                     are not saved, and are lost when it restarts"
                ))
                .await?;
            }
            let length = archive
                .as_ref()
                .map_or(0, |body| body.content_length().map_or(limit, |length| length as usize));
            let _memory = self.tracker.memory.reserve(length).await;
            let archive = match archive {
                Some(body) => Some(read_archive(body).await?),
                None => None,
            };
            let copy = HomeCopy { attempt: *id, as_of: *now, is_final, digest, archive };
            if store.save_home(*instance_id, copy).await? {
                break;
            }
        }
        Ok(())
    }

    /// Adds an alert to the instance's timeline, once for each attempt.
    pub(super) async fn alert(&self, message: &str) -> Result<()> {
        Ok(self.tracker.store.add_event_once(self.attempt.id, EventKind::InstanceAlert, message).await?)
    }
}

async fn read_archive(mut body: reqwest::Response) -> agents::Result<Vec<u8>> {
    let mut archive = Vec::new();
    while let Some(chunk) = next_chunk(&mut body).await? {
        archive.extend_from_slice(&chunk);
        if archive.len() > Blob::MAX_LEN {
            return Err(agents::Error::Unanswered("the home folder's archive is too large".into()));
        }
    }
    Ok(archive)
}
