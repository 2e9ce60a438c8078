//! What cfleet knows of the cTrader CLI, which is Spotware's program for running a cBot without a desktop and comes
//! as the image `ctrader-console`: its command line, `.cbotset` files, output, reports and known failures.
//!
//! `docs/cbots.md` lists the facts that this crate relies on.

#![warn(missing_docs)]

mod cbotset;
mod failure;
mod job;
mod line;
mod market;
mod metadata;
mod moment;
mod output;
mod parameters;
mod performance;
mod report;
mod returns;
mod trade_line;
mod validation;

pub use cbotset::CbotSet;
pub use failure::{
    explain_early_end, explain_exit, explain_missing_report, has_timed_out, is_expired_token,
    is_login_failure,
};
pub use job::{
    ALGO, BacktestOptions, CommissionType, DataMode, EquityAxis, Job, Login, MonteCarlo, MonteCarloMethod,
    metadata_arguments,
};
pub use line::is_table_row;
pub use market::{AccountNumber, Period, Symbol};
pub use metadata::{Declaration, Metadata};
pub use moment::Moment;
pub use output::{Ending, OutputState, handler_crash};
pub use parameters::{ParameterName, Parameters};
pub use performance::{EquityPoint, Performance, Trade};
pub use report::Summary;
pub use returns::{DAYS_A_YEAR, Returns, compounded, pack_returns, unpack_returns};
pub use trade_line::{Opened, TradeLine};
pub use validation::ParameterCheck;
