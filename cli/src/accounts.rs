//! `cfleet account`: the trading accounts that cBots log in to.

use anyhow::Result;
use cfleet_api_types::{Account, NewAccount, NewPassword};
use cfleet_command_line::ask_secret;
use cfleet_ctrader_cli::AccountNumber;
use cfleet_types::Name;
use reqwest::Method;

use crate::client::Client;
use crate::names::{find_account, is_same_name};
use crate::output::{Output, cell, short};

/// The subcommands of `cfleet account`.
#[derive(clap::Subcommand)]
pub enum Command {
    /// List your stored accounts
    #[command(alias = "ls")]
    List,
    /// Store an account for cBots to log in to. The password of a new cTID is asked for, or read from
    /// standard input
    Add {
        /// The account number that cTrader shows, such as 1234567
        number: AccountNumber,
        /// The user name or e-mail address of the cTrader ID (cTID) that the account belongs to
        #[arg(long)]
        ctid: Name,
        /// The broker's name. It is needed only when two of your brokers use the same account number
        #[arg(long)]
        broker: Option<Name>,
        /// A name of your choice, which other commands accept in place of the number
        #[arg(long)]
        name: Option<Name>,
    },
    /// Replace the stored password of an account's cTID. The new one is asked for, or read from standard
    /// input
    Password {
        /// The account's number or name, or the start of its id
        account: Name,
    },
    /// Remove a stored account from cfleet. Nothing changes at the broker
    #[command(alias = "rm")]
    Delete {
        /// The account's number or name, or the start of its id
        account: Name,
    },
    #[command(flatten)]
    Linked(Box<crate::watched_accounts::Command>),
}

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Linked(command) => command.run(client, out).await,
            Self::List => {
                let if_empty = "No accounts yet. Store one with `cfleet account add NUMBER --ctid CTID`.";
                out.list(
                    &accounts(client).await?,
                    if_empty,
                    ["ID", "NUMBER", "NAME", "CTID", "BROKER"],
                    |account| {
                        [
                            short(account.id),
                            account.number.to_string(),
                            cell(account.name.as_ref()),
                            account.ctid.to_string(),
                            cell(account.broker.as_ref()),
                        ]
                    },
                )
            }
            Self::Add { number, ctid, broker, name } => {
                let is_known =
                    accounts(client).await?.iter().any(|account| is_same_name(&account.ctid, &ctid));
                let password =
                    if is_known { None } else { Some(ask_secret(&format!("Password of {ctid}"))?) };
                let account: Account = client
                    .create("/api/accounts", &NewAccount { number, ctid, password, broker, name })
                    .await?;
                let which = if is_known { ", with its cTID's stored password" } else { "" };
                out.show(&account, format!("Stored account {number}{which}."))
            }
            Self::Password { account } => {
                let Account { id, ctid, .. } = find_account(client, &account).await?;
                let request = NewPassword { password: ask_secret(&format!("New password of {ctid}"))? };
                client.execute(Method::PUT, &format!("/api/accounts/{id}/password"), &request).await?;
                out.done(format!("Stored the password of {ctid}."))
            }
            Self::Delete { account } => {
                let Account { id, number, .. } = find_account(client, &account).await?;
                client.execute(Method::DELETE, &format!("/api/accounts/{id}"), &()).await?;
                out.done(format!("Deleted account {number}."))
            }
        }
    }
}

async fn accounts(client: &Client) -> Result<Vec<Account>> {
    client.list_all("/api/accounts").await
}
