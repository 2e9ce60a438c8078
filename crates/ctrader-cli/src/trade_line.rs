//! The lines in which the cTrader CLI reports that a cBot has opened a position or placed an order.

use rust_decimal::Decimal;

use crate::line::Line;

/// What a cBot's order has brought about, by the id that the log gives.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Opened {
    /// A market order has opened the position with this id.
    Position(i64),
    /// The pending order with this id has been placed. Its fill leaves no line.
    Order(i64),
}

/// A line at the level `Trade` that reports a successful opening order.
#[derive(Debug, Clone, PartialEq)]
pub struct TradeLine {
    /// The position or the order.
    pub opened: Opened,
    /// Whether it buys. Otherwise it sells.
    pub is_buy: bool,
    /// Its volume, in units of the symbol.
    pub units: Decimal,
    /// The symbol, as the broker spells it.
    pub symbol: String,
}

impl TradeLine {
    /// Finds all such lines in a log.
    pub fn all_in(log: &str) -> Vec<Self> {
        log.lines().filter(|line| line.contains("SUCCEEDED")).filter_map(Self::parse).collect()
    }

    /// Reads a line such as `Executing Market Order to Buy 2000 GBPCHF (SL: 15) SUCCEEDED, Position PID501`.
    fn parse(line: &str) -> Option<Self> {
        let line = Some(Line::parse(line.trim())).filter(|line| line.level == "Trade")?;
        let (request, result) = line.text.rsplit_once(" SUCCEEDED")?;
        let (action, order) = request.split_once(" Order to ")?;
        if !action.contains("Executing") && !action.contains("Placing") {
            return None;
        }
        let mut words = order.splitn(3, ' ');
        let is_buy = match words.next()? {
            "Buy" => true,
            "Sell" => false,
            _ => return None,
        };
        let units = Decimal::from_str_exact(words.next()?).ok()?;
        // A symbol's name can have spaces, and the order's terms follow it in brackets.
        let symbol = words.next()?.split(" (").next()?.trim();
        let id_after =
            |mark| result.split_once(mark)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
        let opened = id_after("PID").map(Opened::Position).or(id_after("OID").map(Opened::Order))?;
        Some(Self { opened, is_buy, units, symbol: cfleet_types::one_line(symbol) })
    }
}

#[test]
fn only_an_opening_order_that_the_cli_reports_as_successful_counts() {
    let log = "\
        02/01/2025 09:00:00.000 | Trade | Executing Market Order to Buy 2000 GBPCHF (SL: 15, TP: 30)
        02/01/2025 09:00:00.100 | Trade | → Executing Market Order to Buy 2000 GBPCHF (SL: 15) \
            SUCCEEDED, Position PID501
        Trade | Placing Stop Limit Order to Sell 0.5 US 30 (Price: 1.1) SUCCEEDED, PendingOrder OID902\r
        Trade | → Executing Market Order to Buy 2000 GBPCHF FAILED with error \"NoMoney\"
        Trade | → Closing position PID777 SUCCEEDED, Position PID777
        Info | → Executing Market Order to Buy 2000 GBPCHF SUCCEEDED, Position PID778";
    let line = |opened, is_buy, units: &str, symbol: &str| TradeLine {
        opened,
        is_buy,
        units: units.parse().unwrap(),
        symbol: symbol.into(),
    };
    assert_eq!(
        TradeLine::all_in(log),
        [
            line(Opened::Position(501), true, "2000", "GBPCHF"),
            line(Opened::Order(902), false, "0.5", "US 30")
        ]
    );
}
