//! Users, and the audit trail.

use anyhow::{Context, Result};
use cfleet_api_types::{AuditEntry, AuditFilter, NewUser, Role, User, UserChange};
use cfleet_command_line::ask_secret;
use cfleet_types::{Name, UserId, did_you_mean};
use reqwest::Method;

use crate::client::Client;
use crate::names::is_same_name;
use crate::output::{Output, cell, time};

/// The top-level commands about users.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Manage the cluster's users, as an admin. Without a subcommand, list them
    #[command(alias = "users")]
    User {
        #[command(subcommand)]
        command: Option<UserCommand>,
    },
    /// Show the audit trail: who asked for which change, when and from where, and what came of it
    Audit {
        /// Show only the actions of the user with this e-mail address
        #[arg(long, value_name = "EMAIL")]
        user: Option<Name>,
        /// The largest number of entries to show
        #[arg(long, short = 'n', default_value_t = 50)]
        limit: usize,
    },
}

/// The subcommands of `cfleet user`.
#[derive(clap::Subcommand)]
pub enum UserCommand {
    /// List all users
    #[command(alias = "ls")]
    List,
    /// Add a user. Their password is asked for, or read from standard input
    Add {
        /// The e-mail address that the user logs in with
        email: Name,
        /// The user's role: user (has work of their own), admin (also manages the cluster) or viewer (only sees
        /// one user's work). The default is user
        #[arg(long)]
        role: Option<Role>,
        /// The user whose work a viewer sees. The default is you
        #[arg(long, value_name = "EMAIL")]
        watches: Option<Name>,
    },
    /// Change a user's role
    Role {
        /// The user's e-mail address
        email: Name,
        /// The new role: admin, user or viewer
        role: Role,
    },
    /// Give a user a new password, which is asked for, and revoke their logins and tokens
    Password {
        /// The user's e-mail address
        email: Name,
    },
    /// Remove the second factor of a user who has lost it, and revoke their logins and tokens
    RemoveSecondFactor {
        /// The user's e-mail address
        email: Name,
    },
    /// Lock a user out. Their runs and copy profiles carry on
    Disable {
        /// The user's e-mail address
        email: Name,
    },
    /// Let a disabled user log in again
    Enable {
        /// The user's e-mail address
        email: Name,
    },
    /// Stop a user's instances, sweeps and copy profiles. Their positions stay open
    StopWork {
        /// The user's e-mail address, which may be your own
        email: Name,
    },
}

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::User { command } => command.unwrap_or(UserCommand::List).run(client, out).await,
            Self::Audit { user, limit } => {
                let filter = AuditFilter { user_id: find_if_given(client, user).await? };
                let mut entries: Vec<AuditEntry> = client.list("/api/audit", &filter, limit).await?;
                entries.reverse();
                out.list(
                    &entries,
                    "No entries.",
                    ["TIME", "USER", "TOKEN", "FROM", "OUTCOME", "REQUEST"],
                    |entry| {
                        let refused = if entry.is_refused { "Refused: " } else { "" };
                        let desk = entry
                            .desk
                            .as_ref()
                            .map(|desk| format!(", on the desk of {desk}"))
                            .unwrap_or_default();
                        let problem =
                            entry.problem.as_ref().map(|problem| format!(" ({problem})")).unwrap_or_default();
                        let action = format!("{refused}{}{desk}{problem}", entry.action);
                        [
                            time(entry.at),
                            cell(entry.email.as_ref()),
                            cell(entry.token.as_ref()),
                            cell(entry.address.as_ref()),
                            entry.outcome.to_string(),
                            action,
                        ]
                    },
                )
            }
        }
    }
}

impl UserCommand {
    async fn run(self, client: &Client, out: Output) -> Result<()> {
        let change = async |email: Name, change: UserChange| {
            client
                .execute(Method::PATCH, &format!("/api/users/{}", find(client, &email).await?), &change)
                .await?;
            out.done(format!("Changed {email}."))
        };
        let unchanged = UserChange::default();
        match self {
            Self::List => {
                let users = all(client).await?;
                out.list(
                    &users,
                    "No users.",
                    ["EMAIL", "ROLE", "WATCHES", "STATUS", "SECOND FACTOR"],
                    |user| {
                        let watched = users
                            .iter()
                            .find(|other| Some(other.id) == user.watches)
                            .map(|other| &other.email);
                        [
                            user.email.to_string(),
                            user.role.to_string(),
                            cell(watched),
                            if user.is_disabled { "disabled" } else { "active" }.into(),
                            cell(user.has_second_factor.then_some("on")),
                        ]
                    },
                )
            }
            Self::Add { email, role, watches } => {
                let watches = find_if_given(client, watches).await?;
                let password = ask_secret(&format!("Password of {email}"))?;
                let user: User =
                    client.create("/api/users", &NewUser { email, password, role, watches }).await?;
                out.show(&user, format!("Added {} as {}.", user.email, user.role))
            }
            Self::Role { email, role } => change(email, UserChange { role: Some(role), ..unchanged }).await,
            Self::Password { email } => {
                change(email, UserChange { password: Some(ask_secret("New password")?), ..unchanged }).await
            }
            Self::RemoveSecondFactor { email } => {
                change(email, UserChange { remove_second_factor: true, ..unchanged }).await
            }
            Self::Disable { email } => {
                change(email, UserChange { is_disabled: Some(true), ..unchanged }).await
            }
            Self::Enable { email } => {
                change(email, UserChange { is_disabled: Some(false), ..unchanged }).await
            }
            Self::StopWork { email } => {
                client
                    .execute(
                        Method::POST,
                        &format!("/api/users/{}/stop-work", find(client, &email).await?),
                        &(),
                    )
                    .await?;
                out.done(format!("Stopping all work of {email}. Any positions remain open."))
            }
        }
    }
}

async fn all(client: &Client) -> Result<Vec<User>> {
    client.list_all("/api/users").await
}

async fn find(client: &Client, email: &Name) -> Result<UserId> {
    // Only an admin may list the users.
    let me = client.current_user().await?;
    if is_same_name(&me.email, email) {
        return Ok(me.id);
    }
    let users = all(client).await?;
    let hint = did_you_mean(email.as_str(), users.iter().map(|user| user.email.as_str()));
    let user = users.iter().find(|user| is_same_name(&user.email, email));
    Ok(user.with_context(|| format!("there is no user {email}{hint}"))?.id)
}

async fn find_if_given(client: &Client, email: Option<Name>) -> Result<Option<UserId>> {
    let Some(email) = email else { return Ok(None) };
    find(client, &email).await.map(Some)
}
