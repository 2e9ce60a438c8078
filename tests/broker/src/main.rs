//! Runs the simulated broker as a program.

use clap::Parser;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    cfleet_broker_simulator::server::serve(Parser::parse()).await
}
