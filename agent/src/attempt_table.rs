//! Every attempt on this node: admitting, finding, refusing and removing them.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use cfleet_container_init::Deadlines;
use cfleet_protocol::{
    ActivityReport, CtraderOptions, HaltQuery, INSTANCE_LABEL, Phase, Progress, Start, attempt_of_container,
    container_name,
};
use cfleet_runtime::{blocking, disk, lock};
use cfleet_types::{AttemptId, UserId};
use tracing::Instrument;

use crate::attempt::tombstone::Tombstone;
use crate::attempt::{Attempt, Record};
use crate::docker::{self, ContainerSummary, CtraderLabel};
use crate::layout::{create_mounted_part, entries};
use crate::machine::Machine;

/// The length of the short ids that `docker ps` shows.
const SHORTEST_ID_PREFIX: usize = 12;

/// The attempts that this agent has, from their start until they are removed.
pub struct AttemptTable {
    machine: Arc<Machine>,
    attempts: Mutex<HashMap<AttemptId, Arc<Attempt>>>,
    /// This is locked while it is decided whether an id may enter, so that a start and its refusal cannot cross.
    admission: tokio::sync::Mutex<()>,
}

/// Returns the id of the instance that a start belongs to, if its coordinator has named one.
fn instance_label(start: &Start) -> Option<&str> {
    start.cfleet.as_ref()?.labels.get(INSTANCE_LABEL).map(String::as_str)
}

impl AttemptTable {
    /// Resumes the attempts that an earlier agent process launched, and refuses those it did not.
    pub fn restore(machine: Arc<Machine>) -> io::Result<Arc<Self>> {
        let attempt_table =
            Arc::new(Self { machine, attempts: Mutex::default(), admission: tokio::sync::Mutex::default() });
        let layout = &attempt_table.machine.layout;
        for path in entries(&layout.attempts())? {
            let Some(id) = path.file_name().and_then(|name| name.to_str()?.parse().ok()) else { continue };
            match disk::load_json(&layout.attempt(id).record())? {
                Some(record) if Tombstone::find(layout, id).is_none() => {
                    attempt_table.register(id, record, None);
                }
                // Without a tombstone the id stays unknown, which a coordinator resolves by halting it.
                _ => attempt_table.machine.discard(&path)?,
            }
        }
        Ok(attempt_table)
    }

    /// Adds an attempt to the table and spawns its task. Without `start`, the task resumes an earlier launch.
    fn register(self: &Arc<Self>, id: AttemptId, record: Record, start: Option<Start>) -> Arc<Attempt> {
        let progress = match start {
            Some(_) => Progress::Preparing { note: "Preparing".into() },
            None => Progress::Unknown,
        };
        let attempt = Attempt::new(self.machine.clone(), id, record, progress);
        lock(&self.attempts).insert(id, attempt.clone());
        let attempt_table = self.clone();
        let driven = attempt.clone();
        let instance = start.as_ref().and_then(instance_label);
        let span = tracing::error_span!(parent: None, "attempt", attempt = %id, instance);
        let work = async move {
            driven.drive(start).await;
            // A legacy coordinator never collects a failed start.
            if !driven.record().single_use && driven.progress().phase() == Phase::Refused {
                attempt_table.forget(&driven).await.ok();
            }
        };
        tokio::spawn(work.instrument(span));
        attempt
    }

    /// Launches an attempt unless it is already known. Fails with its end if it is finished with.
    pub async fn admit(self: &Arc<Self>, start: Start) -> Result<Arc<Attempt>, Progress> {
        let _admission = self.admission.lock().await;
        if let Some(existing) = self.get(start.attempt) {
            return Ok(existing);
        }
        if let Some(tombstone) = Tombstone::find(&self.machine.layout, start.attempt) {
            return Err(tombstone.progress());
        }
        let record = Record {
            cache: Some(self.machine.layout.cache(start.user_id, start.data_scope.as_ref())),
            single_use: start.cfleet.is_some(),
            console: start.cfleet.as_ref().and_then(|extras| extras.console.clone()),
            has_home: start.cfleet.as_ref().is_some_and(|extras| extras.home.is_some()),
            ..Record::bare(start.kind)
        };
        Ok(self.register(start.attempt, record, Some(start)))
    }

    fn get(&self, id: AttemptId) -> Option<Arc<Attempt>> {
        lock(&self.attempts).get(&id).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Attempt>> {
        lock(&self.attempts).values().cloned().collect()
    }

    /// Finds an attempt by its container's name, or by its container's id in the long or the short form.
    pub fn find(&self, container: &str) -> Option<Arc<Attempt>> {
        if let Some(id) = attempt_of_container(container) {
            return self.get(id);
        }
        if container.len() < SHORTEST_ID_PREFIX {
            return None;
        }
        let has_id =
            |attempt: &Arc<Attempt>| attempt.container_id().is_some_and(|id| id.starts_with(container));
        self.all().into_iter().find(has_id)
    }

    /// Says what became of a container that [`Self::find`] does not know.
    pub fn progress_from_tombstone(&self, container: &str) -> Progress {
        let tombstone =
            attempt_of_container(container).and_then(|id| Tombstone::find(&self.machine.layout, id));
        tombstone.map_or(Progress::Unknown, Tombstone::progress)
    }

    /// Returns the phase of every attempt.
    pub fn inventory(&self) -> BTreeMap<AttemptId, Phase> {
        self.all().iter().map(|attempt| (attempt.id, attempt.progress().phase())).collect()
    }

    /// Returns what each running cBot is doing.
    pub fn activities(&self) -> BTreeMap<AttemptId, ActivityReport> {
        self.all().iter().filter_map(|attempt| Some((attempt.id, attempt.activity()?))).collect()
    }

    /// Returns the attempts whose container the agent cannot see, each with the reason.
    pub fn unconfirmed(&self) -> BTreeMap<AttemptId, String> {
        self.all().iter().filter_map(|attempt| Some((attempt.id, attempt.unconfirmed()?))).collect()
    }

    /// Returns how each attempt that is over has ended.
    pub fn ends(&self) -> BTreeMap<AttemptId, Progress> {
        self.all()
            .iter()
            .map(|attempt| (attempt.id, attempt.reported_progress()))
            .filter(|(_, end)| end.is_over())
            .collect()
    }

    /// Extends the leases of those of the attempts that are in the table.
    pub fn grant(&self, granted: &[AttemptId], deadlines: Deadlines) {
        granted.iter().filter_map(|id| self.get(*id)).for_each(|attempt| attempt.grant(deadlines));
    }

    /// Stops those of the attempts that are in the table. Unlike [`Self::halt`], it writes no tombstones.
    pub fn halt_known(&self, unwanted: &[AttemptId]) {
        unwanted.iter().filter_map(|id| self.get(*id)).for_each(|attempt| attempt.halt());
    }

    /// Makes sure that an attempt stops or never starts, even if its start has yet to arrive.
    pub async fn halt(self: &Arc<Self>, id: AttemptId, query: HaltQuery) -> anyhow::Result<()> {
        // A container that outlived its folder is known only to Docker.
        if self.get(id).is_none() {
            self.resync().await?;
        }
        let _admission = self.admission.lock().await;
        match self.get(id) {
            Some(_) if query.if_unknown => {}
            Some(attempt) => attempt.halt(),
            None if Tombstone::find(&self.machine.layout, id).is_some() => {}
            None => self.write_tombstone(Tombstone::NeverRan, id).await?,
        }
        Ok(())
    }

    /// Stops an attempt if need be, and deletes its container and files.
    pub async fn remove(&self, attempt: &Arc<Attempt>) -> anyhow::Result<()> {
        attempt.halt();
        let end = attempt.wait_for_progress(Progress::is_over).await;
        if attempt.record().single_use {
            let tombstone = if end.phase() == Phase::Refused { Tombstone::NeverRan } else { Tombstone::Ran };
            // A disk without inodes has no room for a tombstone until the attempt's own files are gone. Until the
            // caller tries again, the table and Docker still know the attempt.
            if let Err(error) = self.write_tombstone(tombstone, attempt.id).await {
                self.machine.discard(&attempt.folder.0)?;
                return Err(error.into());
            }
        }
        // The container is removed by its id, since a refused attempt's name may belong to someone else's container.
        if let Some(container) = attempt.container_id() {
            self.machine.docker.remove(&container).await?;
        }
        Ok(self.forget(attempt).await?)
    }

    async fn write_tombstone(&self, tombstone: Tombstone, id: AttemptId) -> io::Result<()> {
        let machine = self.machine.clone();
        blocking(move || tombstone.write(&machine.layout, id)).await
    }

    /// Discards an attempt's folder and takes it out of the table, unless another attempt has its id by now.
    async fn forget(&self, attempt: &Arc<Attempt>) -> io::Result<()> {
        let _admission = self.admission.lock().await;
        if self.get(attempt.id).is_some_and(|current| Arc::ptr_eq(&current, attempt)) {
            self.machine.discard(&attempt.folder.0)?;
            lock(&self.attempts).remove(&attempt.id);
        }
        Ok(())
    }

    /// Discards the caches of one user or of all, if they are `is_stale` and no container is using them.
    pub async fn clean_caches(
        &self,
        user: Option<UserId>,
        is_stale: impl Fn(&Path) -> bool,
    ) -> io::Result<()> {
        let _admission = self.admission.lock().await;
        let live = self.all().into_iter().filter(|attempt| !attempt.progress().is_over());
        let in_use: Vec<_> = live.filter_map(|attempt| attempt.record().cache).collect();
        let mut users = entries(&self.machine.layout.caches())?;
        users.retain(|folder| user.is_none_or(|user| folder.ends_with(user.to_string())));
        for folder in users {
            let mut unused =
                entries(&folder)?.into_iter().filter(|cache| !in_use.contains(cache) && is_stale(cache));
            unused.try_for_each(|cache| self.machine.discard(&cache))?;
        }
        Ok(())
    }

    /// Compares the table with Docker, to find exits whose notice was lost and containers that the table lacks.
    pub async fn resync(self: &Arc<Self>) -> docker::Result<()> {
        let believed_running: Vec<_> =
            self.all().into_iter().filter(|attempt| attempt.progress() == Progress::Running).collect();
        let listed = self.machine.docker.list().await?;
        for attempt in believed_running {
            let is_running =
                listed.iter().any(|container| container.attempt == attempt.id && container.running);
            if !is_running || attempt.unconfirmed().is_some() {
                attempt.recheck.notify_one();
            }
        }
        for unrecorded in listed.iter().filter(|container| self.get(container.attempt).is_none()) {
            self.adopt(unrecorded).await?;
        }
        Ok(())
    }

    /// Takes over a container of this agent's that has no record, or removes it if it never ran or was finished with.
    async fn adopt(self: &Arc<Self>, unrecorded: &ContainerSummary) -> docker::Result<()> {
        let name = container_name(unrecorded.kind, unrecorded.attempt);
        let _admission = self.admission.lock().await;
        if self.get(unrecorded.attempt).is_some() {
            return Ok(());
        }
        // The listing may be older than a removal.
        let Some((_, state)) = self.machine.docker.inspect(&name).await? else { return Ok(()) };
        let finished_with = Tombstone::find(&self.machine.layout, unrecorded.attempt).is_some();
        match state {
            docker::ContainerState::Created => self.machine.docker.remove(&name).await?,
            docker::ContainerState::Exited { .. } if finished_with => {
                self.machine.docker.remove(&name).await?
            }
            _ => {
                tracing::warn!(container = name, "adopting a container that has no record");
                let folder = self.machine.layout.attempt(unrecorded.attempt);
                let has_lost_folder = !folder.work().exists();
                create_mounted_part(&folder.0).ok();
                let record = Record {
                    has_lost_folder,
                    console: unrecorded.ctrader.map(|_| CtraderOptions { secrets: Vec::new() }),
                    has_lost_secrets: unrecorded.ctrader == Some(CtraderLabel::WithSecrets),
                    ..Record::bare(unrecorded.kind)
                };
                self.register(unrecorded.attempt, record, None);
                self.machine.wake_heartbeat.notify_one();
            }
        }
        Ok(())
    }
}
