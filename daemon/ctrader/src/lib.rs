//! What is cTrader's: the console's command line, `.cbotset` files, reports and known failures.
//! `docs/cbots.md` lists the facts that this crate relies on.

mod cbotset;
mod console;
mod failure;
mod market;
mod metadata;
mod moment;
mod parameters;
mod performance;
mod reading;
mod report;

pub use cbotset::CbotSet;
pub use console::{ALGO, BacktestOptions, CommissionType, DataMode, Job, Login, metadata_arguments};
pub use failure::{explain_abort, explain_exit, is_login_failure};
pub use market::{AccountNumber, Period, Symbol};
pub use metadata::{Declaration, Metadata};
pub use moment::Moment;
pub use parameters::{ParameterName, Parameters};
pub use performance::{EquityPoint, Performance, Trade};
pub use reading::Reading;
pub use report::Summary;
