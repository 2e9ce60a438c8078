//! Turns a function that makes one pass into a loop under the replica's driver.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use cfleet_runtime::loops::{Loop, LoopSpec};
use futures_util::future::BoxFuture;
use tokio::task::JoinSet;

use crate::context::Context;
use crate::store::{self, Result, Signal};

/// Starts loops under the replica's driver, and collects their tasks.
pub struct Spawner<'a> {
    pub context: &'a Arc<Context>,
    pub tasks: JoinSet<Infallible>,
}

impl Spawner<'_> {
    /// Starts a loop. Each call of `pass` returns the longest pause before the next one, which `signal` can cut
    /// short.
    pub fn spawn<F: Future<Output = Result<Duration>> + Send + 'static>(
        &mut self,
        spec: LoopSpec,
        signal: Option<Signal>,
        pass: impl Fn(Arc<Context>) -> F + Send + 'static,
    ) {
        let context = self.context.clone();
        let job = StatelessLoop {
            context: context.clone(),
            signal,
            pass: Box::new(move |context| Box::pin(pass(context))),
        };
        self.tasks.spawn(async move { context.loops.drive(spec, job).await });
    }
}

/// The pass is boxed so that the driver is compiled once for all of these loops.
type Pass = Box<dyn Fn(Arc<Context>) -> BoxFuture<'static, Result<Duration>> + Send>;

/// A loop that keeps nothing between its passes, because all that it needs is in Postgres.
struct StatelessLoop {
    context: Arc<Context>,
    signal: Option<Signal>,
    pass: Pass,
}

impl Loop for StatelessLoop {
    type Error = store::Error;

    async fn pass(&mut self) -> Result<Duration> {
        (self.pass)(self.context.clone()).await
    }

    async fn woken(&mut self) {
        match &mut self.signal {
            Some(signal) => signal.changed().await,
            None => std::future::pending().await,
        }
    }
}
