//! What is cTrader's: the console's command line, `.cbotset` files, reports and known failures.
//! `docs/cbots.md` lists the facts that this crate relies on.

mod cbotset;
mod conform;
mod console;
mod failure;
mod line;
mod market;
mod metadata;
mod moment;
mod parameters;
mod performance;
mod reading;
mod report;

pub use cbotset::CbotSet;
pub use conform::Conformed;
pub use console::{ALGO, BacktestOptions, CommissionType, DataMode, Job, Login, metadata_arguments};
pub use failure::{
    explain_early_end, explain_exit, explain_missing_report, has_timed_out, is_expired_token,
    is_login_failure,
};
pub use line::is_table_row;
pub use market::{AccountNumber, Period, Symbol};
pub use metadata::{Declaration, Metadata};
pub use moment::Moment;
pub use parameters::{ParameterName, Parameters};
pub use performance::{EquityPoint, Performance, Trade};
pub use reading::{Ending, Reading, handler_crash};
pub use report::Summary;
