//! Ways to go wrong that the command line alone cannot cause. The cBot's parameter `Act` chooses one.

use crate::Exit;

#[derive(Clone, Copy, PartialEq)]
pub enum Act {
    Normal,
    /// Prints an `Error:` line, and then the usage.
    BadUsage,
    NoData,
    /// The backtest is aborted by timeout.
    Stall,
    /// The backtest is aborted by timeout only while the cache is empty.
    ColdCache,
    Freeze,
    /// The backtest is stopped out after a tenth of its dates, and writes a report of that part.
    StopOut,
    ZeroedReport,
    CutReport,
    NoReport,
    HangAfterReport,
    /// Prints an exception after a good report, and hangs.
    ThrowAfterReport,
    /// Logs in, and hangs before the cBot starts.
    NeverStart,
    /// Loses its connection until the file `/mnt/work/back` appears.
    Blip,
    LoginLoop,
    LoseConnection,
    CrashInHandler,
    /// The cBot crashes fatally, and the cTrader CLI exits with 0.
    Crash,
    /// The cBot crashes fatally, and the cTrader CLI stays up.
    CrashAndHang,
    StopItself,
    StopItselfAndHang,
    /// Exits with 0, and says nothing of why.
    Quit,
    /// Exits with 143 on SIGTERM, as older images do.
    DieOnSigterm,
}

impl Act {
    pub fn named(name: Option<&str>) -> Result<Self, Exit> {
        Ok(match name.unwrap_or("normal") {
            "normal" => Self::Normal,
            "bad-usage" => Self::BadUsage,
            "no-data" => Self::NoData,
            "stall" => Self::Stall,
            "cold-cache" => Self::ColdCache,
            "freeze" => Self::Freeze,
            "stop-out" => Self::StopOut,
            "zeroed-report" => Self::ZeroedReport,
            "cut-report" => Self::CutReport,
            "no-report" => Self::NoReport,
            "hang-after-report" => Self::HangAfterReport,
            "throw-after-report" => Self::ThrowAfterReport,
            "never-start" => Self::NeverStart,
            "blip" => Self::Blip,
            "login-loop" => Self::LoginLoop,
            "lose-connection" => Self::LoseConnection,
            "crash-in-handler" => Self::CrashInHandler,
            "crash" => Self::Crash,
            "stop-itself" => Self::StopItself,
            "crash-and-hang" => Self::CrashAndHang,
            "stop-itself-and-hang" => Self::StopItselfAndHang,
            "quit" => Self::Quit,
            "die-on-sigterm" => Self::DieOnSigterm,
            other => return Err(Exit::usage(format!("The stand-in cannot act out {other}"))),
        })
    }
}
