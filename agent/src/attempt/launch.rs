//! Takes an attempt from its start request to the one call that tells Docker to start the container.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use bollard::models::ImageConfig;
use cfleet_protocol::{Fault, Refusal, Start};
use cfleet_runtime::blocking;
use tokio::time::{sleep, timeout};

use super::Attempt;
use crate::docker::{self, ContainerSpec};
use crate::layout::{create_mounted_part, mounted_part};
use crate::machine::Machine;
use crate::{container_init, home, lease};

const NAME_CONFLICT_TRIES: usize = 4;
const NAME_CONFLICT_PAUSE: Duration = Duration::from_millis(250);
const FIRST_LEASE_TIMEOUT: Duration = Duration::from_secs(30);

/// Prepares and starts the container.
///
/// `Err` means that Docker was never told to start it. After `Ok`, only Docker can say whether it did. If it turns out
/// that it did not, the refusal inside says why.
pub async fn launch(attempt: &Attempt, start: Start) -> Result<Option<Refusal>, Refusal> {
    let called_off = || Refusal::new(Fault::Nobody, "The start was called off");
    attempt.machine.check_can_start().await?;
    let machine = attempt.machine.clone();
    let files = start.clone();
    blocking(move || write_files(&machine, &files)).await.map_err(disk_failure)?;

    let image =
        attempt.halt.run_until_cancelled(find_image(attempt, &start)).await.ok_or_else(called_off)??;
    attempt.set_preparing("Creating the container".into());
    let machine = &attempt.machine;
    let spec = ContainerSpec { start: &start, image, layout: &machine.layout, limits: &machine.limits };
    let id = create(attempt, &spec).await?;
    attempt.set_container_id(id);

    if start.cfleet.is_some_and(|extras| extras.fenced) {
        attempt.halt.run_until_cancelled(first_lease(attempt)).await.ok_or_else(called_off)??;
    }
    if attempt.halt.is_cancelled() || attempt.folder.stop_mark().exists() {
        return Err(called_off());
    }
    // The record must be on disk before the container can run, so that a restarted agent resumes it.
    attempt.save_record(|_| {}).await.map_err(disk_failure)?;
    match machine.docker.start(&attempt.name).await {
        Ok(()) => Ok(None),
        Err(error) => Ok(Some(docker_failure("start the container", &error))),
    }
}

/// Creates every file and folder that the container mounts.
fn write_files(machine: &Machine, start: &Start) -> io::Result<()> {
    let folder = machine.layout.attempt(start.attempt);
    create_mounted_part(&folder.0)?;
    let cache = machine.layout.cache(start.user_id, start.data_scope.as_ref());
    create_mounted_part(&cache)?;
    // A cache's retention counts from its last use.
    File::open(cache)?.set_modified(SystemTime::now())?;
    for (name, content) in &start.files {
        let mut file = File::create_new(folder.work().join(name.as_str()))?;
        // The container's user may be any. The attempt's own folder keeps the machine's other users from a password.
        file.set_permissions(Permissions::from_mode(0o644))?;
        file.write_all(content)?;
    }
    for (name, digest) in start.cfleet.iter().flat_map(|extras| &extras.kept_files) {
        // The container gets a copy, since it may write to the file.
        let mut file = File::create_new(folder.work().join(name.as_str()))?;
        file.set_permissions(Permissions::from_mode(0o644))?;
        io::copy(&mut File::open(machine.layout.kept_file(*digest))?, &mut file)?;
    }
    let Some(extras) = &start.cfleet else { return Ok(()) };
    if let Some(home) = &extras.home {
        create_mounted_part(&folder.home())?;
        if let Some(archive) = &home.archive {
            home::unpack(archive, &mounted_part(&folder.home()))?;
        }
    }
    container_init::install(&machine.layout)?;
    if extras.fenced {
        lease::create(&folder)?;
    }
    container_init::create_verdict_file(&folder)
}

/// Returns the image's configuration. It pulls the image first if that is missing or the start asks for a pull.
async fn find_image(attempt: &Attempt, start: &Start) -> Result<ImageConfig, Refusal> {
    let machine = &attempt.machine;
    let image = &start.image;
    let look = async || {
        let found = machine.docker.image(image.as_str()).await;
        let Some(found) = found.map_err(|error| docker_failure("look up the image", &error))? else {
            return Ok(None);
        };
        machine.record_use_of_image(&found.id).map_err(disk_failure)?;
        Ok::<_, Refusal>(Some(found.config))
    };
    let must_pull = start.cfleet.as_ref().is_some_and(|extras| extras.pull);
    if !must_pull && let Some(config) = look().await? {
        return Ok(config);
    }
    attempt.set_preparing(format!("Pulling {image}"));
    machine.pull(image, |mib| attempt.set_preparing(format!("Pulling {image}: {mib} MiB so far"))).await?;
    look()
        .await?
        .ok_or_else(|| Refusal::new(Fault::Node, format!("The pull of {image} ended without an image")))
}

/// Creates the container and returns its id. The call is repeated only after Docker has refused it outright.
async fn create(attempt: &Attempt, spec: &ContainerSpec<'_>) -> Result<String, Refusal> {
    let docker = &attempt.machine.docker;
    let failure = |error| docker_failure("create the container", &error);
    for _ in 0..NAME_CONFLICT_TRIES {
        let error = match docker.create(&attempt.name, spec).await {
            Ok(id) => return Ok(id),
            Err(error) if matches!(error.status(), None | Some(409)) => error,
            Err(error) => return Err(failure(error)),
        };
        match docker.inspect(&attempt.name).await.map_err(failure)? {
            Some((id, _)) => return Ok(id),
            // The name is reserved for a moment while a container is being created or removed.
            None if error.status() == Some(409) => sleep(NAME_CONFLICT_PAUSE).await,
            None => return Err(failure(error)),
        }
    }
    let reason =
        format!("Docker has reserved the name {} for a container that is not this agent's", attempt.name);
    Err(Refusal::new(Fault::Instance, reason))
}

/// Sends an early heartbeat and waits for a lease, without which the container init would not start the command.
async fn first_lease(attempt: &Attempt) -> Result<(), Refusal> {
    attempt.set_preparing("Waiting for a lease".into());
    let granted = attempt.lease_granted.notified();
    attempt.machine.wake_heartbeat.notify_one();
    let granted = timeout(FIRST_LEASE_TIMEOUT, granted).await;
    granted.map_err(|_| Refusal::new(Fault::Node, "No coordinator granted the run a lease"))
}

fn disk_failure(error: io::Error) -> Refusal {
    Refusal::new(Fault::Node, format!("Cannot write the work folder: {error}"))
}

/// A 4xx status means that Docker objects to the request. Anything else is the fault of this node.
fn docker_failure(action: &str, error: &docker::Error) -> Refusal {
    let blame = if matches!(error.status(), Some(400..500)) { Fault::Instance } else { Fault::Node };
    Refusal::new(blame, format!("Cannot {action}: {error}"))
}
