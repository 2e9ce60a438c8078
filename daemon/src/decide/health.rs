//! Whether a container that is running is doing its work.
//!
//! It is judged only by a pulse just taken, so an outage of the coordinators ends no backtest.

use std::time::Duration;

use cfleet_protocol::Pulse;
use cfleet_types::{Activity, Kind, Span};

use super::lifecycle::{HUNG, Happening};
use crate::settings::Patience;

pub struct Patient {
    pub kind: Kind,
    pub running_for: Duration,
    pub time_limit: Option<Span>,
    pub is_unhealthy: bool,
    /// Absent for a plain container, and under protocol 1 alone.
    pub pulse: Option<Pulse>,
}

#[derive(Debug)]
pub enum Review {
    Fine,
    /// It is fine for this long, if its pulse stays as it is.
    DueIn(Duration),
    Found(Happening),
}

pub fn review(patient: &Patient, patience: Patience) -> Review {
    let time_limit = patient.time_limit.map(|limit| {
        let reason = format!("The backtest ran into its time limit of {limit}");
        (limit.0.saturating_sub(patient.running_for), Happening::Overdue(reason))
    });
    let by_pulse = patient.pulse.and_then(|Pulse { activity, percent, unchanged_for }| {
        let (doing, at) =
            (activity.in_words(), percent.map(|percent| format!(" at {percent}%")).unwrap_or_default());
        let (limit, happening) = match (patient.kind, activity, patient.is_unhealthy) {
            (Kind::Run, Activity::Trading, true) => (Duration::ZERO, Happening::Recovered),
            (Kind::Run, Activity::Trading, false) | (Kind::Run, _, true) => return None,
            (Kind::Run, ..) => {
                let limit = patience.unhealthy_after;
                (
                    limit,
                    Happening::Unhealthy(format!(
                        "The cBot has not been trading for {}: it is {doing}",
                        Span(limit)
                    )),
                )
            }
            (Kind::Backtest, Activity::Reported, _) => {
                (patience.report_grace, Happening::Overdue(HUNG.into()))
            }
            (Kind::Backtest, ..) => {
                let limit = patience.stall_after;
                (
                    limit,
                    Happening::Overdue(format!(
                        "The backtest stalled: no progress for {} while {doing}{at}",
                        Span(limit)
                    )),
                )
            }
        };
        Some((limit.saturating_sub(unchanged_for.0.min(patient.running_for)), happening))
    });
    match time_limit.into_iter().chain(by_pulse).min_by_key(|(left, _)| *left) {
        None => Review::Fine,
        Some((Duration::ZERO, happening)) => Review::Found(happening),
        Some((left, _)) => Review::DueIn(left),
    }
}

#[test]
fn the_nearest_deadline_decides() {
    let seconds = Duration::from_secs;
    let patience =
        Patience { unhealthy_after: seconds(30), stall_after: seconds(60), report_grace: seconds(10) };
    let judge = |kind, activity, unchanged_for, is_unhealthy, time_limit: Option<u64>| {
        let pulse = Some(Pulse { activity, percent: Some(7), unchanged_for: Span(seconds(unchanged_for)) });
        let time_limit = time_limit.map(|limit| Span(seconds(limit)));
        format!(
            "{:?}",
            review(&Patient { kind, running_for: seconds(100), time_limit, is_unhealthy, pulse }, patience)
        )
    };
    for (verdict, expected) in [
        (judge(Kind::Run, Activity::Trading, 99, false, None), "Fine"),
        (judge(Kind::Run, Activity::Reconnecting, 10, false, None), "DueIn(20s)"),
        (judge(Kind::Run, Activity::FailingLogin, 30, false, None), "failing to log in"),
        (judge(Kind::Run, Activity::FailingLogin, 90, true, None), "Fine"),
        (judge(Kind::Run, Activity::Trading, 0, true, None), "Recovered"),
        (judge(Kind::Backtest, Activity::Loading, 50, false, Some(105)), "DueIn(5s)"),
        (judge(Kind::Backtest, Activity::Loading, 0, false, Some(100)), "time limit"),
        (judge(Kind::Backtest, Activity::Backtesting, 60, false, None), "backtesting at 7%"),
        (judge(Kind::Backtest, Activity::Reported, 10, false, None), "hung"),
    ] {
        assert!(verdict.contains(expected), "{verdict} is not {expected}");
    }
}
