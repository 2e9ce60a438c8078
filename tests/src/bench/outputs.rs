//! The made-up logs and reports that simulated agents hand out.

use axum::body::Bytes;
use serde_json::{Value, json};

/// This is the start of 2025, in Unix milliseconds.
const START: i64 = 1_735_689_600_000;
const YEAR: i64 = 365 * 24 * 3600 * 1000;
/// A trade and its four points of the equity curve take about this many bytes.
const BYTES_PER_TRADE: usize = 612;

/// What every container of a simulated fleet leaves behind.
#[derive(Clone)]
pub struct Outputs {
    pub log: Bytes,
    pub report: Bytes,
    /// The cTrader CLI's HTML report has the whole JSON report inside it.
    pub html_report: Option<Bytes>,
}

impl Outputs {
    /// Makes a log and a JSON report of about these sizes.
    pub fn new(log_kib: usize, report_kib: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let line = || format!("Info | Balance {}, equity {}\n", random.u32(..99_999), random.u32(..99_999));
        let log = std::iter::repeat_with(line).flat_map(String::into_bytes).take(log_kib * 1024).collect();
        Self {
            log,
            report: report(report_kib * 1024 / BYTES_PER_TRADE).to_string().into(),
            html_report: None,
        }
    }

    pub fn with_html_report(self) -> Self {
        let page =
            [b"<!doctype html><script type=\"application/json\">", &self.report[..], b"</script>"].concat();
        Self { html_report: Some(page.into()), ..self }
    }
}

/// Returns a report of one year in the cTrader CLI's format.
fn report(trades: usize) -> Value {
    let mut random = fastrand::Rng::with_seed(1);
    let mut balance_cents = 1_000_000;
    let mut points = Vec::new();
    let mut items = Vec::new();
    let step = YEAR / (trades as i64).max(1);
    for id in 0..trades as i64 {
        let opened_at = START + id * step;
        let amount = |cents: i64| cents as f64 / 100.0;
        for quarter in 0..4 {
            points.push(json!({
                "timestamp": opened_at + quarter * step / 4, "balance": amount(balance_cents),
                "minEquity": amount(balance_cents - random.i64(0..900)),
                "maxEquity": amount(balance_cents + random.i64(0..900)),
            }));
        }
        let net = random.i64(-900..1000);
        balance_cents += net;
        let mut price = || random.u32(105_000..115_000) as f64 / 100_000.0;
        items.push(json!({
            "id": id, "symbol": "EURUSD", "direction": if net % 2 == 0 { "buy" } else { "sell" },
            "entryTime": opened_at, "closeTime": opened_at + step, "entryPrice": price(), "closePrice": price(),
            "volume": 10_000, "quantity": 0.1, "net": amount(net), "gross": amount(net + 70), "commissions": -0.7,
            "swaps": 0, "pips": amount(net + 70), "label": "made-up", "comment": null,
            "balance": amount(balance_cents),
        }));
    }
    json!({
        "main": {
            "depositAsset": "USD", "startingCapital": 10_000, "endingEquity": balance_cents as f64 / 100.0,
            "netProfit": (balance_cents - 1_000_000) as f64 / 100.0,
            "testingPeriod": {"startDate": START, "endDate": START + YEAR},
        },
        "equity": {"points": points},
        "tradeStatistics": {"totalTrades": {"all": trades}},
        "history": {"items": items},
    })
}
