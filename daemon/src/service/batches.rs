//! Doing one thing to several instances in one request.

use cfleet_api_types::{Batch, BatchAction, BatchResult};

use super::{Caller, Error, Result, Service};

impl Service {
    /// Stops, starts, archives or unarchives each instance. One that is in no state for that does not keep it from the
    /// others.
    pub async fn act_on_batch(
        &self,
        caller: &Caller,
        Batch { action, instances }: Batch,
    ) -> Result<BatchResult> {
        if instances.len() > Batch::MAX_LEN {
            return Err(Error::Invalid(format!("instances: the limit is {}", Batch::MAX_LEN)));
        }
        for id in &instances {
            self.kind_of(caller, *id).await?;
        }
        let mut result = BatchResult::default();
        for id in instances {
            let outcome = async {
                match action {
                    BatchAction::Stop => self.stop(caller, id).await,
                    BatchAction::Start => self.start_again(caller, id, false).await,
                    BatchAction::Archive => self.set_archived(caller, id, true).await,
                    BatchAction::Unarchive => self.set_archived(caller, id, false).await,
                }
            };
            match self.audited_apart(caller, outcome).await {
                Ok(instance) => result.items.push(instance),
                Err(refusal) if refusal.is_conflict() => {
                    result.refusals.push(format!("{}: {refusal}", self.instance(caller, id).await?.label()));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(result)
    }
}
