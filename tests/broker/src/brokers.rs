//! Three made-up brokers, which differ in names, ids, digits, lots and steps.

use cfleet_ctrader_open_api::wire::{self, AccountType};

use crate::{Account, Millis};

/// A made-up broker and its symbols.
pub struct Broker {
    /// The cTID that owns all of its accounts.
    pub ctid: &'static str,
    pub name: &'static str,
    pub is_live: bool,
    /// Its accounts are numbered from one above this.
    pub numbers: i64,
    pub listings: &'static [Listing],
}

/// A symbol at one broker. Volumes are in hundredths of a unit, and the step is the minimum too.
pub struct Listing {
    pub id: i64,
    pub name: &'static str,
    /// The name that Alpha has for it.
    pub market: &'static str,
    pub digits: i32,
    pub lot: i64,
    pub step: i64,
    /// How near the price a level may be, in steps of the last digit.
    pub min_distance: u32,
}

pub const OPENING_PRICES: [(&str, f64); 5] =
    [("EURUSD", 1.1), ("USDJPY", 150.0), ("XAUUSD", 2400.0), ("US30", 42000.0), ("BTCUSD", 90000.0)];

/// An asset's id is its place here.
const ASSETS: [&str; 6] = ["USD", "EUR", "JPY", "XAU", "US30", "BTC"];

pub fn asset_id(name: &str) -> i64 {
    (1..).zip(ASSETS).find(|(_, asset)| *asset == name).map_or(0, |(id, _)| id)
}

const fn listing(id: i64, name: &'static str, market: &'static str, sizes: (i32, i64, i64)) -> Listing {
    Listing { id, name, market, digits: sizes.0, lot: sizes.1, step: sizes.2, min_distance: 0 }
}

pub static BROKERS: [Broker; 3] = [
    Broker {
        ctid: "alpha",
        name: "Simulated Alpha",
        is_live: false,
        numbers: 1000,
        listings: &[
            listing(1, "EURUSD", "EURUSD", (5, 10_000_000, 100_000)),
            listing(4, "USDJPY", "USDJPY", (3, 10_000_000, 100_000)),
            listing(41, "XAUUSD", "XAUUSD", (2, 10_000, 100)),
            listing(70, "US30", "US30", (2, 100, 10)),
            listing(90, "BTCUSD", "BTCUSD", (2, 100, 1)),
        ],
    },
    Broker {
        ctid: "beta",
        name: "Simulated Beta",
        is_live: true,
        numbers: 2000,
        listings: &[
            listing(4, "EURUSD.b", "EURUSD", (5, 10_000_000, 100_000)),
            listing(1, "USDJPY.b", "USDJPY", (3, 10_000_000, 100_000)),
            Listing { min_distance: 300, ..listing(2, "GOLD", "XAUUSD", (3, 1_000, 10)) },
            listing(3, "US30.cash", "US30", (1, 1_000, 10)),
            listing(5, "BTCUSD.b", "BTCUSD", (1, 1_000, 10)),
        ],
    },
    Broker {
        ctid: "gamma",
        name: "Simulated Gamma",
        is_live: false,
        numbers: 3000,
        listings: &[
            listing(101, "EURUSD", "EURUSD", (4, 1_000_000, 10_000)),
            listing(102, "USDJPY", "USDJPY", (2, 1_000_000, 10_000)),
            listing(103, "XAUUSD.ecn", "XAUUSD", (2, 10_000, 100)),
            listing(104, "XAUUSD.pro", "XAUUSD", (2, 10_000, 100)),
            listing(105, "US30", "US30", (0, 100, 100)),
        ],
    },
];

impl Listing {
    pub fn max(&self) -> i64 {
        self.lot * 100
    }

    /// The base and the quote asset.
    pub fn assets(&self) -> (i64, i64) {
        let (base, quote) = if self.market == "US30" { ("US30", "USD") } else { self.market.split_at(3) };
        (asset_id(base), asset_id(quote))
    }

    pub fn summary(&self) -> wire::LightSymbol {
        wire::LightSymbol {
            symbol_id: self.id,
            symbol_name: Some(self.name.into()),
            enabled: Some(true),
            base_asset_id: Some(self.assets().0),
            quote_asset_id: Some(self.assets().1),
        }
    }

    pub fn details(&self) -> wire::Symbol {
        wire::Symbol {
            symbol_id: self.id,
            digits: self.digits,
            pip_position: match self.market {
                "EURUSD" => 4,
                "USDJPY" => 2,
                "XAUUSD" => 1,
                _ => 0,
            },
            max_volume: Some(self.max()),
            min_volume: Some(self.step),
            step_volume: Some(self.step),
            sl_distance: Some(self.min_distance),
            tp_distance: Some(self.min_distance),
            distance_set_in: Some(wire::SymbolDistanceType::InPoints.into()),
            lot_size: Some(self.lot),
        }
    }

    /// One step of the last digit.
    pub fn point(&self) -> f64 {
        10f64.powi(-self.digits)
    }

    pub fn round(&self, price: f64) -> f64 {
        let scale = 10f64.powi(self.digits);
        (price * scale).round() / scale
    }
}

/// Returns `each` hedged USD accounts at every broker, and two more at Gamma: 3998 is in EUR, and 3999 is netted.
pub fn accounts(each: i64, now: Millis) -> Vec<Account> {
    let plain = BROKERS
        .iter()
        .flat_map(|broker| (1..=each).map(move |index| Account::new(broker, broker.numbers + index, now)));
    let [mut in_euros, mut netted] = [3998, 3999].map(|number| Account::new(&BROKERS[2], number, now));
    in_euros.currency = "EUR";
    netted.kind = AccountType::Netted;
    plain.chain([in_euros, netted]).collect()
}
