//! Trading accounts.

use anyhow::{Context, Result};
use cfleet_api_types::{Account, NewAccount, NewPassword};
use cfleet_command_line::ask_secret;
use cfleet_ctrader_cli::AccountNumber;
use cfleet_types::Name;
use reqwest::Method;

use crate::client::Client;
use crate::names::{is_called, only, starts};
use crate::output::{Output, cell, short};

#[derive(clap::Subcommand)]
pub enum AccountCommand {
    /// List your accounts
    #[command(alias = "ls")]
    List,
    /// Store an account. A new cTID's password is asked for, or read from standard input
    Add {
        number: AccountNumber,
        /// The cTID's user name or e-mail address
        #[arg(long)]
        ctid: Name,
        /// Needed when two brokers use the same number
        #[arg(long)]
        broker: Option<Name>,
        #[arg(long)]
        name: Option<Name>,
    },
    /// Replace the stored password of an account's cTID
    Password { account: Name },
    /// Forget an account
    #[command(alias = "rm")]
    Delete { account: Name },
}

impl AccountCommand {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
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
                let is_known = accounts(client).await?.iter().any(|account| is_called(&account.ctid, &ctid));
                let password = (!is_known).then(|| ask_secret(&format!("Password of {ctid}"))).transpose()?;
                let account: Account = client
                    .create("/api/accounts", &NewAccount { number, ctid, password, broker, name })
                    .await?;
                let which = if is_known { ", with its cTID's stored password" } else { "" };
                out.show(&account, format!("Stored account {number}{which}."))
            }
            Self::Password { account } => {
                let Account { id, ctid, .. } = find_account(client, &account).await?;
                let request = NewPassword { password: ask_secret(&format!("New password of {ctid}"))? };
                client.tell(Method::PUT, &format!("/api/accounts/{id}/password"), &request).await?;
                out.done(format!("Stored the password of {ctid}."))
            }
            Self::Delete { account } => {
                let Account { id, number, .. } = find_account(client, &account).await?;
                client.tell(Method::DELETE, &format!("/api/accounts/{id}"), &()).await?;
                out.done(format!("Deleted account {number}."))
            }
        }
    }
}

pub async fn find_account(client: &Client, called: &Name) -> Result<Account> {
    let has_label = |account: &Account| {
        account.number.to_string() == called.as_str()
            || account.name.as_ref().is_some_and(|name| is_called(name, called))
    };
    let (labelled, others): (Vec<_>, Vec<_>) = accounts(client).await?.into_iter().partition(has_label);
    // A mistyped number must never pick another account by the start of its id.
    let by_id = others
        .into_iter()
        .filter(|account| called.as_str().parse::<AccountNumber>().is_err() && starts(account.id, called));
    only(if labelled.is_empty() { by_id.collect() } else { labelled }, "account", called)?
        .with_context(|| format!("there is no account {called}; store it with `cfleet account add`"))
}

async fn accounts(client: &Client) -> Result<Vec<Account>> {
    client.list("/api/accounts", &(), usize::MAX).await
}
