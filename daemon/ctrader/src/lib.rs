//! What is cTrader's: the console's command line, `.cbotset` files, reports and known failures.
//! `docs/cbots.md` lists the facts that this crate relies on.

mod cbotset;
mod console;
mod failure;
mod market;
mod moment;
mod parameters;
mod progress;
mod report;

pub use cbotset::CbotSet;
pub use console::{BacktestOptions, CommissionType, DataMode, Job, Login};
pub use failure::{explain_abort, explain_exit, is_login_failure};
pub use market::{AccountNumber, Period, Symbol};
pub use moment::Moment;
pub use parameters::{ParameterName, Parameters};
pub use progress::Progress;
pub use report::Summary;
