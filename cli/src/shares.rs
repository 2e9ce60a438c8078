//! `cfleet share`, and the look-up of the desk that `--desk` names.

use anyhow::{Context, Result};
use cfleet_api_types::{NewShare, Share, ShareChange, ShareRole};
use cfleet_types::{Name, UserId, did_you_mean};
use reqwest::Method;

use crate::client::Client;
use crate::names::is_same_name;
use crate::output::Output;

/// The subcommands of `cfleet share`.
#[derive(clap::Subcommand)]
pub enum Command {
    /// List the colleagues that you share your desk with, and the desks that are shared with you
    #[command(alias = "ls")]
    List,
    /// Share all your work with a colleague, or change their role. They use it with --desk
    Add {
        /// The e-mail address of the colleague's user
        email: Name,
        /// Their role: viewer (only reads), operator (may also stop, pause and flatten) or trader (may change
        /// anything). Only a trader sees secrets
        #[arg(long)]
        role: ShareRole,
    },
    /// Stop sharing your desk with a colleague. What they have started carries on
    #[command(alias = "rm")]
    Remove {
        /// The colleague's e-mail address
        email: Name,
    },
    /// Give up your share in a colleague's desk
    Leave {
        /// The e-mail address of the user whose desk it is
        email: Name,
    },
    /// Get the notifications of a desk that is shared with you, also through your own webhooks
    Notify {
        /// The e-mail address of the user whose desk it is
        email: Name,
        /// Stop getting them
        #[arg(long)]
        off: bool,
    },
}

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        let route = |share: Share| format!("/api/shares/{}", share.id);
        match self {
            Self::List => {
                let if_empty = "No desk is shared. Share yours with `cfleet share add EMAIL --role ROLE`.";
                out.list(
                    &shares(client).await?,
                    if_empty,
                    ["DESK", "COLLEAGUE", "ROLE", "NOTIFIED"],
                    |share| {
                        let notified = if share.is_notified { "yes" } else { "no" };
                        [
                            share.desk.to_string(),
                            share.colleague.to_string(),
                            share.role.to_string(),
                            notified.into(),
                        ]
                    },
                )
            }
            Self::Add { email, role } => {
                let share: Share = client.post("/api/shares", &NewShare { email, role }).await?;
                let Share { desk, colleague, .. } = &share;
                let advice = format!(
                    "They use it with `--desk {desk}`, and are notified after `cfleet share notify {desk}`."
                );
                out.show(&share, format!("Your desk is shared with {colleague} as {role}.\n{advice}"))
            }
            Self::Remove { email } => {
                let me = client.current_user().await?;
                let mut given = shares(client).await?.into_iter().filter(|share| share.desk_id == me.id);
                let share = given.find(|share| is_same_name(&share.colleague, &email));
                let share = share.with_context(|| format!("you do not share your desk with {email}"))?;
                client.execute(Method::DELETE, &route(share), &()).await?;
                out.done(format!("Your desk is no longer shared with {email}."))
            }
            Self::Leave { email } => {
                client.execute(Method::DELETE, &route(share_in(client, &email).await?), &()).await?;
                out.done(format!("You have left the desk of {email}."))
            }
            Self::Notify { email, off } => {
                let change = ShareChange { is_notified: !off };
                client.execute(Method::PATCH, &route(share_in(client, &email).await?), &change).await?;
                out.done(format!(
                    "You {} get the notifications of {email}.",
                    if off { "no longer" } else { "now" }
                ))
            }
        }
    }
}

/// Finds the desk of the user with this address. Asking first also keeps a replica that knows no shares from applying a
/// command to the caller's own desk.
pub async fn find_desk(client: &Client, email: &Name) -> Result<UserId> {
    let me = client.current_user().await?;
    if is_same_name(&me.email, email) { Ok(me.id) } else { Ok(share_in(client, email).await?.desk_id) }
}

/// Returns a sentence that names the desks that are shared with the caller, who may have forgotten `--desk`. It is
/// empty if there are none, or if one has been chosen.
pub async fn other_desks_hint(client: &Client) -> Result<String> {
    if client.desk.is_some() {
        return Ok(String::new());
    }
    let me = client.current_user().await?;
    // A replica of release 0.1.0 has no such route, and no shared desks.
    let received =
        shares(client).await.unwrap_or_default().into_iter().filter(|share| share.colleague_id == me.id);
    let flags =
        received.map(|share| format!("--desk {}", share.desk)).reduce(|all, flag| format!("{all} or {flag}"));
    Ok(flags
        .map(|flags| format!(" This is your own desk; for a shared one, add {flags}."))
        .unwrap_or_default())
}

async fn share_in(client: &Client, email: &Name) -> Result<Share> {
    let me = client.current_user().await?;
    let mut received = shares(client).await?;
    received.retain(|share| share.colleague_id == me.id);
    let hint = did_you_mean(email.as_str(), received.iter().map(|share| share.desk.as_str()));
    let share = received.into_iter().find(|share| is_same_name(&share.desk, email));
    share.with_context(|| format!("the desk of {email} is not shared with you{hint}"))
}

async fn shares(client: &Client) -> Result<Vec<Share>> {
    client.list_all("/api/shares").await
}
