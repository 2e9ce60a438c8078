//! What `doctor` finds, and the checks that both services share.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use cfleet_types::HumanDuration;
use chrono::{TimeDelta, Utc};

use crate::installation::Installation;
use crate::loops::LoopStatus;
use crate::tls::ServerTls;

/// A certificate that expires within this time gets a warning.
pub const EXPIRY_NOTICE: TimeDelta = TimeDelta::days(14);
/// Clocks may differ by this much, which is well short of the difference at which a node gets no work.
const TOLERABLE_SKEW: Duration = Duration::from_secs(5);

/// How much attention a finding needs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Severity {
    /// Nothing needs to be done.
    Fine,
    /// The service works, but the operator should have a look.
    Warning,
    /// Something must be mended, and `doctor` fails.
    Problem,
}

/// The result of one check, which `doctor` prints as one line.
#[derive(Debug)]
pub struct Finding {
    /// How much attention the finding needs.
    pub severity: Severity,
    /// What was checked, such as "Docker".
    pub subject: &'static str,
    /// What was found, with the fix if something is wrong.
    pub text: String,
}

impl Severity {
    /// Returns a finding of this severity about `subject`.
    pub fn on(self, subject: &'static str, text: impl fmt::Display) -> Finding {
        Finding { severity: self, subject, text: text.to_string() }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = match self.severity {
            Severity::Fine => "ok",
            Severity::Warning => "warning",
            Severity::Problem => "PROBLEM",
        };
        write!(f, "{word:<8} {:<13} {}", self.subject, self.text)
    }
}

/// Prints the findings, and fails if any of them is a problem.
pub fn conclude(findings: &[Finding]) -> anyhow::Result<()> {
    findings.iter().for_each(|finding| println!("{finding}"));
    let problems: Vec<_> =
        findings.iter().filter(|one| one.severity == Severity::Problem).map(|one| one.subject).collect();
    anyhow::ensure!(problems.is_empty(), "there is a problem with: {}", problems.join(", "));
    Ok(())
}

/// Checks that other users cannot read the settings file. The caller has found the settings valid already.
pub fn settings(installation: &Installation) -> Finding {
    if installation.is_readable_by_all() {
        let text = format!("Any user can read {}; chmod o-r it", installation.file.display());
        Severity::Warning.on("Settings", text)
    } else {
        Severity::Fine.on("Settings", "They are valid")
    }
}

/// Checks that the service uses TLS unless it listens on loopback, and that its certificate is not about to expire.
pub fn certificate(tls: &ServerTls, listen: SocketAddr) -> Finding {
    const SUBJECT: &str = "Certificate";
    match tls {
        ServerTls::Plain if listen.ip().is_loopback() => {
            Severity::Fine.on(SUBJECT, "There is none; plain HTTP is served on loopback")
        }
        ServerTls::Plain => {
            let text = format!("Plain HTTP is served on {listen}; set `tls.self_signed`, or use a TLS proxy");
            Severity::Warning.on(SUBJECT, text)
        }
        ServerTls::SelfSigned => {
            Severity::Fine.on(SUBJECT, "It is self-signed, and those who pin it accept it at any age")
        }
        ServerTls::Provided(identity) => {
            let now = Utc::now();
            let Some(left) =
                identity.validity().ok().filter(|time| time.contains(&now)).map(|time| time.end - now)
            else {
                let text = "It has expired or is not valid yet; replace `tls.cert_file`, and reload";
                return Severity::Problem.on(SUBJECT, text);
            };
            let severity = if left < EXPIRY_NOTICE { Severity::Warning } else { Severity::Fine };
            severity.on(SUBJECT, format!("It expires in {} days", left.num_days()))
        }
    }
}

/// Reports a loop's last result. A stuck loop is a problem, and one that keeps failing is a warning.
pub fn loop_status(status: &LoopStatus) -> Finding {
    if status.is_stuck {
        Severity::Problem.on("Loop", format!("{status}; restart the service"))
    } else if status.is_in_trouble() {
        Severity::Warning.on("Loop", status)
    } else {
        Severity::Fine.on("Loop", status)
    }
}

/// Judges the difference between this machine's clock and that of `other`.
pub fn clock(other: &str, skew: Duration) -> Finding {
    if skew < TOLERABLE_SKEW {
        Severity::Fine.on("Clock", format!("It agrees with that of {other}"))
    } else {
        let skew = HumanDuration::rounded(skew);
        Severity::Problem.on("Clock", format!("It is {skew} off that of {other}; run NTP on both"))
    }
}
