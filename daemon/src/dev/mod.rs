//! `cfleetd dev`: a whole cluster on one machine.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use cfleet_agent::Agent;
use cfleet_command_line::SavedLogin;
use cfleet_runtime::settings::{Reader, Sources};
use cfleet_runtime::{disk, logging, systemd};
use cfleet_types::Secret;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::private_postgres::Postgres;
use crate::replica::{Replica, ServeMode};
use crate::settings::Settings;

const OWNER: &str = "owner@localhost";

/// The secrets that are generated at the first start, and kept in `secrets.json`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Secrets {
    secret_key: Secret,
    join_token: Secret,
    owner_password: Secret,
}

/// Runs Postgres, a coordinator and an agent until shutdown, with their data in `folder`.
pub async fn run(folder: Option<PathBuf>, shutdown: CancellationToken) -> anyhow::Result<()> {
    let folder = std::path::absolute(folder.map_or_else(default_folder, Ok)?)?;
    let cannot_use = || format!("cannot use {} (--data-dir)", folder.display());
    std::fs::create_dir_all(&folder).with_context(cannot_use)?;
    let _folder_lock = disk::claim_dir(&folder).with_context(cannot_use)?;
    if rustix::process::geteuid().is_root() {
        // Postgres runs as another user, who must get through to its own folder.
        let mode = folder.metadata()?.permissions().mode();
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(mode | 0o011))?;
    }
    let postgres = Postgres::start(folder.join("postgres")).await?;
    let outcome = serve(&folder, &postgres, shutdown).await;
    outcome.and(postgres.stop().await)
}

async fn serve(folder: &Path, postgres: &Postgres, shutdown: CancellationToken) -> anyhow::Result<()> {
    let Secrets { secret_key, join_token, owner_password } = secrets(&folder.join("secrets.json"))?;
    // This file lets `cfleetd mcp` and `cfleetd reset-owner` find the private database.
    let database = toml(json!({"database.url": postgres.url(), "secret_key": secret_key}));
    disk::save(&folder.join("cfleetd.toml"), database.as_bytes())?;
    let mut reader = with_defaults(
        &Settings::SOURCES,
        json!({
            "log_level": "warn", "database.url": postgres.url(), "secret_key": secret_key,
            "owner.email": OWNER, "owner.password": owner_password,
            "copy.enabled": true, "discovery.enabled": true, "discovery.join_token": join_token,
        }),
    )?;
    let settings = reader.complete(Settings::read)?;
    logging::start(settings.log_level, &reader);
    let join_token = settings.discovery.join_tokens.first().cloned();
    let replica = Replica::open(settings, ServeMode::Coordinator, shutdown.clone()).await?;

    let listen =
        with_defaults(&cfleet_agent::Settings::SOURCES, json!({}))?.address("listen", "127.0.0.1:7401")?;
    let agent = with_defaults(
        &cfleet_agent::Settings::SOURCES,
        json!({
            "main_url": replica.url(), "advertise_url": format!("http://{listen}"), "node_name": "local",
            "jwt_secret": join_token, "data_root": folder.join("agent"),
        }),
    )?
    .complete(cfleet_agent::Settings::read)?;
    let agent = Agent::open(agent).await?;

    let token = replica.service.log_in_as_local_owner().await?.token;
    announce(folder, SavedLogin { url: replica.url().parse()?, token, ca_file: None, fingerprint: None })?;
    let context = replica.context.clone();
    tokio::select! {
        (outcome, ()) = async { tokio::join!(replica.serve(), agent.serve(shutdown)) } => outcome,
        never = systemd::report_health(&context.loops, || context.status_line()) => match never {},
    }
}

fn default_folder() -> anyhow::Result<PathBuf> {
    if rustix::process::geteuid().is_root() {
        return Ok("/var/lib/cfleet-dev".into());
    }
    let data = std::env::var_os("XDG_DATA_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".local/share")));
    Ok(data.context("there is no home folder; give --data-dir")?.join("cfleet-dev"))
}

/// Loads the secrets, or generates and saves them.
fn secrets(path: &Path) -> anyhow::Result<Secrets> {
    if let Some(secrets) = disk::load_json(path)? {
        return Ok(secrets);
    }
    let secrets = Secrets {
        secret_key: Secret::random(),
        join_token: Secret::random(),
        owner_password: Secret::random(),
    };
    disk::save_json(path, &secrets)?;
    Ok(secrets)
}

/// Writes a flat JSON object as TOML. This works because a JSON string or boolean is also one in TOML.
fn toml(settings: serde_json::Value) -> String {
    settings.as_object().into_iter().flatten().map(|(key, value)| format!("{key} = {value}\n")).collect()
}

/// Returns a reader of these default settings, which the environment overrides.
fn with_defaults(sources: &Sources, defaults: serde_json::Value) -> anyhow::Result<Reader> {
    Ok(Reader::from_toml("the defaults of `cfleetd dev`", &toml(defaults))?.with_process_env(sources))
}

/// Prints how to reach the cluster, and logs the command line in unless it is logged in to another cluster.
fn announce(folder: &Path, login: SavedLogin) -> anyhow::Result<()> {
    let env = folder.join("env");
    disk::save(
        &env,
        format!("export CFLEET_URL={}\nexport CFLEET_TOKEN={}\n", login.url, login.token.expose()).as_bytes(),
    )?;
    println!("cfleet is up at {}, with its data in {}.", login.url, folder.display());
    println!("The console is there too. Log in as {OWNER}, whose first password is in secrets.json.");
    let is_free = SavedLogin::load().is_ok_and(|saved| saved.is_none_or(|saved| saved.url == login.url));
    if is_free && login.save().is_ok() {
        println!("The command line is logged in as {OWNER}; try `cfleet status`.");
    } else {
        println!("To point the command line at it: . {}", env.display());
    }
    Ok(())
}
