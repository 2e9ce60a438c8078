//! Gathers what `decide::doctor` judges. It changes nothing, and does not migrate.

use std::time::Duration;

use anyhow::Result;
use cfleet_api_types::Replica;
use cfleet_runtime::checkup::{self, Finding, Severity};
use cfleet_runtime::installation::Installation;
use cfleet_runtime::tls::ServerTls;
use cfleet_types::between;
use chrono::Utc;
use tokio::time::timeout;

use crate::decide::doctor;
use crate::settings::Settings;
use crate::store::Store;

const TIMEOUT: Duration = Duration::from_secs(20);

/// Prints the findings, and fails if any of them is a problem.
pub async fn doctor(installation: &Installation, settings: &Settings) -> Result<()> {
    let mut findings =
        vec![checkup::settings(installation), checkup::certificate(&settings.tls, settings.listen)];
    findings.push(doctor::lease(settings.copy.lease_ttl, settings.copy.reconcile_interval));
    let examined = timeout(TIMEOUT, examine(settings)).await.map_err(anyhow::Error::from).flatten();
    findings.extend(examined.unwrap_or_else(|error| {
        vec![Severity::Problem.on("Postgres", format!("{error:#}; check that it runs, and `database.url`"))]
    }));
    checkup::conclude(&findings)
}

/// Returns the findings that need Postgres.
async fn examine(settings: &Settings) -> Result<Vec<Finding>> {
    let store = Store::open_without_migrating(&settings.database, &settings.secret_keys);
    let server = store.inspect().await?;
    let skew = between(server.now, Utc::now()).max(between(Utc::now(), server.now));
    let status = store.status().await?;
    let nodes = store.nodes().await?;
    let mut replicas = status.replicas;
    let running = replicas.len();
    replicas.retain(|replica| !is_this_replica(replica, settings));
    replicas.push(settings.as_replica());
    let mut findings = vec![
        Severity::Fine.on("Postgres", format!("Version {}, and `secret_key` fits", server.version)),
        checkup::clock("Postgres", skew),
        doctor::connections(&replicas, server.connections),
        doctor::replicas(&replicas, running),
        doctor::copy_hosts(&replicas, status.profiles.active),
        doctor::nodes(&nodes),
        doctor::placement(
            status.held_since.is_some(),
            &nodes,
            &settings.ctrader_cli.tagged(&settings.ctrader_cli.tag)?,
        ),
    ];
    if let (ServerTls::SelfSigned, Some(identity)) = (&settings.tls, store.shared_identities().await?.current)
    {
        findings.extend(doctor::self_signed(
            &identity.hosts,
            identity.validity()?.end - Utc::now(),
            &settings.public_url,
        ));
    }
    let states = store.pool_states().await?;
    for pool in &settings.pools {
        let problem = states.get(&pool.name).and_then(|state| state.problem(&pool.limits));
        let closed =
            (!settings.discovery.enabled).then(|| "No machine can join without `discovery.enabled`".into());
        findings.push(match closed.or(problem) {
            Some(problem) => Severity::Problem.on("Pool", format!("{}: {problem}", pool.name)),
            None => Severity::Fine.on("Pool", format!("{} reports no problem", pool.name)),
        });
    }
    for (replica, loops) in store.replica_loops().await? {
        if is_this_replica(&replica, settings) {
            findings.extend(loops.iter().map(checkup::loop_status));
        } else {
            findings.extend(doctor::loops_of_another_replica(&replica, &loops));
        }
    }
    Ok(findings)
}

/// Whether a running replica is the one whose settings `doctor` has read.
fn is_this_replica(replica: &Replica, settings: &Settings) -> bool {
    replica.url == settings.advertise_url && replica.name == settings.copy.node_name
}
