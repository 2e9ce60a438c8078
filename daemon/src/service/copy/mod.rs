//! Setting up and steering copy trading.

mod links;
mod profiles;

use crate::store::Window;

/// For reading one item through the query of its list.
const ONE: Window = Window { before: i64::MAX, limit: 1 };
