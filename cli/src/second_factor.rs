//! `cfleet second-factor`.

use std::io::{self, IsTerminal};

use anyhow::Result;
use cfleet_api_types::{
    NewSecondFactor, RecoveryCodes, SecondFactorCode, SecondFactorKey, SecondFactorRemoval, SecondFactorRule,
};
use cfleet_command_line::ask_secret;
use cfleet_types::Secret;
use qrcode::QrCode;
use qrcode::render::unicode::Dense1x2;
use reqwest::Method;

use crate::client::Client;
use crate::output::Output;

const ROUTE: &str = "/api/auth/second-factor";
/// These terminal codes make the text black on white and undo that, since not every app scans an inverted QR code.
const BLACK_ON_WHITE: &str = "\x1b[30;107m";
const USUAL_COLOURS: &str = "\x1b[0m";

/// The subcommands of `cfleet second-factor`.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Say whether you have a second factor
    Show,
    /// Set up an authenticator app, and get recovery codes. Your password and then a code are asked for
    Enable,
    /// Remove your second factor. Your password and then a code are asked for
    Disable,
    /// Require a second factor of every user, as the owner. API tokens keep working
    Require {
        /// Make it optional again
        #[arg(long)]
        off: bool,
    },
}

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Show => {
                let me = client.current_user().await?;
                let missing = "You have no second factor. Set one up with `cfleet second-factor enable`.";
                out.show(&me, if me.has_second_factor { "Your second factor is on." } else { missing })
            }
            Self::Enable => enable(client, out).await,
            Self::Disable => {
                let password = ask_secret("Password")?;
                let removal = SecondFactorRemoval {
                    password,
                    code: ask_secret("The code of your app, or a recovery code")?,
                };
                client.execute(Method::POST, &format!("{ROUTE}/remove"), &removal).await?;
                out.done("Your second factor is removed.")
            }
            Self::Require { off } => {
                let rule = SecondFactorRule { is_required: !off };
                client.execute(Method::PUT, "/api/cluster/second-factor", &rule).await?;
                out.done(format!("A second factor is now {}.", if off { "optional" } else { "required" }))
            }
        }
    }
}

async fn enable(client: &Client, out: Output) -> Result<()> {
    let SecondFactorKey { key, uri } =
        client.post(ROUTE, &NewSecondFactor { password: ask_secret("Password")? }).await?;
    if io::stderr().is_terminal()
        && let Ok(code) = QrCode::new(uri.expose())
    {
        for line in code.render::<Dense1x2>().build().lines() {
            eprintln!("{BLACK_ON_WHITE}{line}{USUAL_COLOURS}");
        }
    }
    eprintln!("Add this key to your authenticator app: {}", key.expose());
    let code = SecondFactorCode { code: ask_secret("The code that the app shows")? };
    let codes: RecoveryCodes = client.post(&format!("{ROUTE}/confirm"), &code).await?;
    let listed = Vec::from_iter(codes.recovery_codes.iter().map(Secret::expose)).join("\n  ");
    let advice =
        "Keep these recovery codes. Each works once in place of the app, and they are not shown again";
    out.show(&codes, format!("Your second factor is on. {advice}:\n  {listed}"))
}
