//! Users, and the audit trail.

use anyhow::{Context, Result};
use cfleet_api_types::{AuditEntry, AuditFilter, NewUser, Role, User, UserChange};
use cfleet_command_line::ask_secret;
use cfleet_types::{Name, UserId, did_you_mean};
use reqwest::Method;

use crate::client::Client;
use crate::names::is_called;
use crate::output::{Output, cell, time};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List and manage users
    #[command(alias = "users")]
    User {
        #[command(subcommand)]
        command: Option<UserCommand>,
    },
    /// Show who did what
    Audit {
        /// Only this user's actions
        #[arg(long, value_name = "EMAIL")]
        user: Option<Name>,
        /// The most to list
        #[arg(long, short = 'n', default_value_t = 50)]
        limit: usize,
    },
}

#[derive(clap::Subcommand)]
pub enum UserCommand {
    /// List all users
    #[command(alias = "ls")]
    List,
    /// Add a user. The password is asked for, or read from standard input
    Add {
        email: Name,
        /// admin, user or viewer [default: user]
        #[arg(long)]
        role: Option<Role>,
        /// Whose work a viewer sees [default: yours]
        #[arg(long, value_name = "EMAIL")]
        watches: Option<Name>,
    },
    /// Make a user an admin, a user or a viewer
    Role { email: Name, role: Role },
    /// Give a user a new password, and revoke their logins and tokens
    Password { email: Name },
    /// Lock a user out. Their work carries on
    Disable { email: Name },
    /// Let a disabled user log in again
    Enable { email: Name },
    /// Stop a user's instances, sweeps and copy profiles. Positions stay open
    StopWork { email: Name },
}

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::User { command } => command.unwrap_or(UserCommand::List).run(client, out).await,
            Self::Audit { user, limit } => {
                let filter = AuditFilter { user_id: find_if_given(client, user).await? };
                let mut entries: Vec<AuditEntry> = client.list("/api/audit", &filter, limit).await?;
                entries.reverse();
                out.list(&entries, "No entries.", ["TIME", "USER", "TOKEN", "FROM", "REQUEST"], |entry| {
                    let action =
                        format!("{}{}", if entry.is_refused { "Refused: " } else { "" }, entry.action);
                    [
                        time(entry.at),
                        cell(entry.email.as_ref()),
                        cell(entry.token.as_ref()),
                        cell(entry.address.as_ref()),
                        action,
                    ]
                })
            }
        }
    }
}

impl UserCommand {
    async fn run(self, client: &Client, out: Output) -> Result<()> {
        let change = async |email: Name, change: UserChange| {
            client
                .tell(Method::PATCH, &format!("/api/users/{}", find(client, &email).await?), &change)
                .await?;
            out.done(format!("Changed {email}."))
        };
        let unchanged = UserChange::default();
        match self {
            Self::List => {
                let users = all(client).await?;
                out.list(&users, "No users.", ["EMAIL", "ROLE", "WATCHES", "STATUS"], |user| {
                    let watched =
                        users.iter().find(|other| Some(other.id) == user.watches).map(|other| &other.email);
                    [
                        user.email.to_string(),
                        user.role.to_string(),
                        cell(watched),
                        if user.is_disabled { "disabled" } else { "active" }.into(),
                    ]
                })
            }
            Self::Add { email, role, watches } => {
                let (watches, password) =
                    (find_if_given(client, watches).await?, ask_secret(&format!("Password of {email}"))?);
                let user: User =
                    client.create("/api/users", &NewUser { email, password, role, watches }).await?;
                out.show(&user, format!("Added {} as {}.", user.email, user.role))
            }
            Self::Role { email, role } => change(email, UserChange { role: Some(role), ..unchanged }).await,
            Self::Password { email } => {
                change(email, UserChange { password: Some(ask_secret("New password")?), ..unchanged }).await
            }
            Self::Disable { email } => {
                change(email, UserChange { is_disabled: Some(true), ..unchanged }).await
            }
            Self::Enable { email } => {
                change(email, UserChange { is_disabled: Some(false), ..unchanged }).await
            }
            Self::StopWork { email } => {
                client
                    .tell(Method::POST, &format!("/api/users/{}/stop-work", find(client, &email).await?), &())
                    .await?;
                out.done(format!("Stopping all work of {email}. Any positions remain open."))
            }
        }
    }
}

async fn all(client: &Client) -> Result<Vec<User>> {
    client.list("/api/users", &(), usize::MAX).await
}

async fn find(client: &Client, email: &Name) -> Result<UserId> {
    let users = all(client).await?;
    let hint = did_you_mean(email.as_str(), users.iter().map(|user| user.email.as_str()));
    Ok(users
        .iter()
        .find(|user| is_called(&user.email, email))
        .with_context(|| format!("there is no user {email}{hint}"))?
        .id)
}

async fn find_if_given(client: &Client, email: Option<Name>) -> Result<Option<UserId>> {
    let Some(email) = email else { return Ok(None) };
    find(client, &email).await.map(Some)
}
