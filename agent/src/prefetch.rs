//! Pulls an image ahead of a start, so that a bot that is moved here is down only for a moment.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use cfleet_protocol::{Fault, Prefetched, Refusal};
use cfleet_runtime::lock;
use cfleet_types::Image;

use crate::machine::Machine;

/// The pulls that are under way, and the failures that no coordinator has heard of yet.
#[derive(Default)]
pub struct Prefetches(Arc<Mutex<HashMap<Image, Prefetched>>>);

impl Prefetches {
    /// Begins to pull an image that is missing, without waiting for it, and says how far that has come.
    pub async fn request(&self, machine: &Arc<Machine>, image: Image) -> Prefetched {
        if let Err(refusal) = machine.check_can_start().await {
            return Prefetched::Failed(refusal);
        }
        match machine.docker.image(image.as_str()).await {
            Ok(Some(_)) => return Prefetched::Present,
            Ok(None) => {}
            Err(error) => return Prefetched::Failed(Refusal::new(Fault::Node, error.to_string())),
        }
        let mut states = lock(&self.0);
        match states.remove(&image) {
            Some(failure @ Prefetched::Failed(_)) => return failure,
            Some(_) => {}
            None => {
                let prefetches = Self(self.0.clone());
                tokio::spawn(prefetches.pull(machine.clone(), image.clone()));
            }
        }
        states.insert(image, Prefetched::Pulling);
        Prefetched::Pulling
    }

    async fn pull(self, machine: Arc<Machine>, image: Image) {
        match machine.pull(&image, |_mib| {}).await {
            Ok(()) => lock(&self.0).remove(&image),
            Err(refusal) => lock(&self.0).insert(image, Prefetched::Failed(refusal)),
        };
    }
}
