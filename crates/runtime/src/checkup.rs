//! What `doctor` finds, and the checks that both services share.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use cfleet_types::HumanDuration;

use crate::installation::Installation;
use crate::loops::LoopStatus;
use crate::tls::Serving;

const EXPIRY_NOTICE: Duration = Duration::from_secs(14 * 24 * 3600);
/// Well short of what keeps work from a node.
const TOLERABLE_SKEW: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Severity {
    Fine,
    Warning,
    Problem,
}

#[derive(Debug)]
pub struct Finding {
    pub verdict: Severity,
    pub subject: &'static str,
    /// With the fix, unless it is fine.
    pub text: String,
}

impl Severity {
    pub fn on(self, subject: &'static str, text: impl fmt::Display) -> Finding {
        Finding { verdict: self, subject, text: text.to_string() }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = match self.verdict {
            Severity::Fine => "ok",
            Severity::Warning => "warning",
            Severity::Problem => "PROBLEM",
        };
        write!(f, "{word:<8} {:<13} {}", self.subject, self.text)
    }
}

/// Prints them, and fails if any is a problem.
pub fn conclude(findings: &[Finding]) -> anyhow::Result<()> {
    findings.iter().for_each(|finding| println!("{finding}"));
    let problems: Vec<_> =
        findings.iter().filter(|one| one.verdict == Severity::Problem).map(|one| one.subject).collect();
    anyhow::ensure!(problems.is_empty(), "there is a problem with: {}", problems.join(", "));
    Ok(())
}

pub fn settings(installation: &Installation) -> Finding {
    match installation.is_readable_by_all() {
        true => Severity::Warning
            .on("Settings", format!("Any user can read {}; chmod o-r it", installation.file.display())),
        false => Severity::Fine.on("Settings", "They are valid"),
    }
}

pub fn certificate(tls: &Serving, listen: SocketAddr) -> Finding {
    let (verdict, text) = match tls {
        Serving::Plain if listen.ip().is_loopback() => (Severity::Fine, "Plain HTTP, on loopback".into()),
        Serving::Plain => {
            (Severity::Warning, format!("Plain HTTP on {listen}; set `tls.self_signed`, or use a TLS proxy"))
        }
        Serving::SelfSigned => (Severity::Fine, "Self-made and pinned, so it does not expire".into()),
        Serving::Provided(identity) => match identity.remaining_life() {
            None => (
                Severity::Problem,
                "It has expired or is not valid yet; replace `tls.cert_file`, and reload".into(),
            ),
            Some(left) => (
                if left < EXPIRY_NOTICE { Severity::Warning } else { Severity::Fine },
                format!("It expires in {} days", left.as_secs() / 86_400),
            ),
        },
    };
    verdict.on("Certificate", text)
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

pub fn clock(other: &str, skew: Duration) -> Finding {
    match skew < TOLERABLE_SKEW {
        true => Severity::Fine.on("Clock", format!("It agrees with that of {other}")),
        false => Severity::Problem.on(
            "Clock",
            format!("It is {} off that of {other}; run NTP on both", HumanDuration::rounded(skew)),
        ),
    }
}
