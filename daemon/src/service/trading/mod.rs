//! Linked accounts as traders see them: their figures, their profit, their guards and the kill switch.

mod accounts;
mod flattenings;
mod followers;
mod profit;
mod watches;

pub use self::accounts::Freshness;
pub use self::profit::BotProfit;
