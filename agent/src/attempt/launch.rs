//! From a start request to telling Docker to start the container, once.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use bollard::models::ImageConfig;
use cfleet_protocol::{Blame, Refusal, Start};
use cfleet_runtime::blocking;
use tokio::time::{sleep, timeout};

use super::Attempt;
use crate::docker::{self, Spec};
use crate::layout::{create_mounted_part, mounted_part};
use crate::machine::Machine;
use crate::{fence, home};

const NAME_CONFLICT_TRIES: usize = 4;
const NAME_CONFLICT_PAUSE: Duration = Duration::from_millis(250);
const FIRST_LEASE_TIMEOUT: Duration = Duration::from_secs(30);

/// `Err` means that Docker was never told to start the container. After `Ok` only Docker can say
/// whether it did; if it turns out that it did not, the refusal inside says why.
pub async fn launch(attempt: &Attempt, start: Start) -> Result<Option<Refusal>, Refusal> {
    let called_off = || Refusal::new(Blame::Nobody, "The start was called off");
    attempt.machine.check_can_start().await?;
    let (machine, files) = (attempt.machine.clone(), start.clone());
    blocking(move || write_files(&machine, &files)).await.map_err(disk_failure)?;

    let image =
        attempt.halt.run_until_cancelled(find_image(attempt, &start)).await.ok_or_else(called_off)??;
    attempt.preparing("Creating the container".into());
    let machine = &attempt.machine;
    let id =
        create(attempt, &Spec { start: &start, image, layout: &machine.layout, limits: &machine.limits })
            .await?;
    attempt.set_container_id(id);

    if start.cfleet.is_some_and(|extras| extras.fenced) {
        attempt.halt.run_until_cancelled(first_lease(attempt)).await.ok_or_else(called_off)??;
    }
    if attempt.halt.is_cancelled() || attempt.folder.stop_mark().exists() {
        return Err(called_off());
    }
    attempt.save_record(|_| {}).await.map_err(disk_failure)?;
    Ok(machine
        .docker
        .start(&attempt.name)
        .await
        .err()
        .map(|error| docker_failure("start the container", &error)))
}

fn write_files(machine: &Machine, start: &Start) -> io::Result<()> {
    let folder = machine.layout.attempt(start.attempt);
    create_mounted_part(&folder.0)?;
    let cache = machine.layout.cache(start.user_id, start.data_scope.as_ref());
    create_mounted_part(&cache)?;
    // Its retention counts from its last use.
    File::open(cache)?.set_modified(SystemTime::now())?;
    for (name, content) in &start.files {
        let mut file = File::create_new(folder.work().join(name.as_str()))?;
        file.set_permissions(Permissions::from_mode(if name.as_str().ends_with(".pwd") {
            0o600
        } else {
            0o644
        }))?;
        file.write_all(content)?;
    }
    for (name, digest) in start.cfleet.iter().flat_map(|extras| &extras.kept_files) {
        // A copy, since the container may write to it.
        let mut file = File::create_new(folder.work().join(name.as_str()))?;
        file.set_permissions(Permissions::from_mode(0o644))?;
        io::copy(&mut File::open(machine.layout.kept_file(*digest))?, &mut file)?;
    }
    let Some(extras) = &start.cfleet else { return Ok(()) };
    if let Some(home) = &extras.home {
        create_mounted_part(&folder.home())?;
        home.archive.iter().try_for_each(|archive| home::unpack(archive, &mounted_part(&folder.home())))?;
    }
    fence::prepare(&machine.layout, &folder, extras.fenced)
}

async fn find_image(attempt: &Attempt, start: &Start) -> Result<ImageConfig, Refusal> {
    let (docker, image) = (&attempt.machine.docker, &start.image);
    let look = async || {
        docker.image(image.as_str()).await.map_err(|error| docker_failure("look up the image", &error))
    };
    if !start.cfleet.as_ref().is_some_and(|extras| extras.pull)
        && let Some(config) = look().await?
    {
        return Ok(config);
    }
    attempt.preparing(format!("Pulling {image}"));
    docker.pull(image, |mib| attempt.preparing(format!("Pulling {image}: {mib} MiB so far"))).await?;
    look()
        .await?
        .ok_or_else(|| Refusal::new(Blame::Node, format!("The pull of {image} ended without an image")))
}

/// Returns the container's id. A create is repeated only after Docker has refused it outright.
async fn create(attempt: &Attempt, spec: &Spec<'_>) -> Result<String, Refusal> {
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
    let reason = format!("Docker holds the name {} for a container that is not this agent's", attempt.name);
    Err(Refusal::new(Blame::Instance, reason))
}

async fn first_lease(attempt: &Attempt) -> Result<(), Refusal> {
    attempt.preparing("Waiting for a lease".into());
    let granted = attempt.lease_granted.notified();
    attempt.machine.news.notify_one();
    let granted = timeout(FIRST_LEASE_TIMEOUT, granted).await;
    granted.map_err(|_| Refusal::new(Blame::Node, "No coordinator granted the run a lease"))
}

fn disk_failure(error: io::Error) -> Refusal {
    Refusal::new(Blame::Node, format!("Cannot write the work folder: {error}"))
}

fn docker_failure(action: &str, error: &docker::Error) -> Refusal {
    let blame = if matches!(error.status(), Some(400..500)) { Blame::Instance } else { Blame::Node };
    Refusal::new(blame, format!("Cannot {action}: {error}"))
}
