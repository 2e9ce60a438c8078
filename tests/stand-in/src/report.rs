//! Writes the reports and the summary block in the formats of the cTrader CLI.

use serde_json::{Value, json};

use crate::command::{Backtest, Command};
use crate::market::{Outcome, PIP, Trade, UNITS_PER_LOT, cents};

pub fn json(command: &Command, backtest: &Backtest, outcome: &Outcome) -> Value {
    let Outcome { starting_capital, trades, points } = outcome;
    let ending = points.last().map_or(*starting_capital, |point| point.balance);
    let (balance_percent, balance_absolute) = drawdown(points.iter().map(|point| point.balance));
    let (equity_percent, equity_absolute) = drawdown(points.iter().map(|point| point.equity));
    let roi = (ending - starting_capital) / starting_capital * 100.0;

    let points: Vec<_> = points
        .iter()
        .map(|point| {
            json!({
                "timestamp": point.millis,
                "balance": point.balance,
                "minEquity": point.equity,
                "maxEquity": point.equity,
            })
        })
        .collect();
    let parameters: Vec<_> = (command.parameters.iter())
        .map(|(name, value)| json!({"group": "", "displayName": name, "propertyName": name, "value": value}))
        .collect();
    let history: Vec<_> =
        (1..).zip(trades).map(|(id, trade)| history_item(id, &command.symbol, trade)).collect();
    json!({
        "main": {
            "cBotName": "cfleet console stand-in",
            "symbol": command.symbol,
            "period": command.period,
            "depositAsset": "USD",
            "accountLeverage": 100,
            "startingCapital": starting_capital,
            "endingBalance": ending,
            "endingEquity": ending,
            "netProfit": cents(ending - starting_capital),
            "roi": roi,
            "testingPeriod": {
                "startDate": backtest.start.and_utc().timestamp_millis(),
                "endDate": backtest.end.and_utc().timestamp_millis(),
                "formatted": format!("{} - {}", backtest.start.format("%d/%m/%Y"), backtest.end.format("%d/%m/%Y")),
            },
            "data": {"type": backtest.data_mode},
        },
        "equity": {
            "points": points,
            "maxBalanceDrawdownPercent": balance_percent,
            "maxBalanceDrawdownAbsolute": balance_absolute,
            "maxEquityDrawdownPercent": equity_percent,
            "maxEquityDrawdownAbsolute": equity_absolute,
        },
        "tradeStatistics": statistics(trades),
        "parameters": parameters,
        "history": {"items": history},
    })
}

/// Returns the deepest fall from a peak, in percent and as an amount.
fn drawdown(values: impl Iterator<Item = f64>) -> (f64, f64) {
    let mut peak = 0.0;
    let mut percent = 0.0;
    let mut absolute = 0.0;
    for value in values {
        peak = value.max(peak);
        percent = ((peak - value) / peak * 100.0).max(percent);
        absolute = cents(peak - value).max(absolute);
    }
    (percent, absolute)
}

fn statistics(trades: &[Trade]) -> Value {
    let by_side = |figure: fn(&[&Trade]) -> Value| {
        let of = |side: Option<bool>| {
            figure(
                &trades
                    .iter()
                    .filter(|trade| side.is_none_or(|long| trade.is_long == long))
                    .collect::<Vec<_>>(),
            )
        };
        json!({"all": of(None), "long": of(Some(true)), "short": of(Some(false))})
    };
    fn nets(trades: &[&Trade]) -> impl Iterator<Item = f64> {
        trades.iter().map(|trade| trade.net())
    }
    // A division by zero becomes null.
    json!({
        "netProfit": by_side(|trades| cents(nets(trades).sum()).into()),
        "profitFactor": by_side(|trades| {
            let (won, lost) =
                nets(trades).fold((0.0, 0.0), |(won, lost), net| (won + net.max(0.0), lost - net.min(0.0)));
            (won / lost).into()
        }),
        "totalTrades": by_side(|trades| trades.len().into()),
        "winningTrades": by_side(|trades| nets(trades).filter(|net| *net > 0.0).count().into()),
        "losingTrades": by_side(|trades| nets(trades).filter(|net| *net < 0.0).count().into()),
        "averageTrade": by_side(|trades| (nets(trades).sum::<f64>() / trades.len() as f64).into()),
        "largestWinningTrade": by_side(|trades| nets(trades).filter(|net| *net > 0.0).reduce(f64::max).into()),
        "largestLosingTrade": by_side(|trades| nets(trades).filter(|net| *net < 0.0).reduce(f64::min).into()),
        "commissions": by_side(|trades| cents(trades.iter().map(|trade| trade.commission).sum()).into()),
        "swaps": by_side(|_| 0.into()),
    })
}

fn history_item(id: u32, symbol: &str, trade: &Trade) -> Value {
    json!({
        "id": id,
        "symbol": symbol,
        "direction": if trade.is_long { "buy" } else { "sell" },
        "entryTime": trade.entry.millis,
        "closeTime": trade.exit.millis,
        "entryPrice": trade.entry.close,
        "closePrice": trade.exit.close,
        "volume": trade.units,
        "quantity": trade.units / UNITS_PER_LOT,
        "net": trade.net(),
        "gross": trade.gross,
        "commissions": trade.commission,
        "swaps": 0,
        "pips": trade.gross / trade.units / PIP,
        "label": "stand-in",
        "comment": null,
        "balance": trade.balance_after,
    })
}

pub fn html(report: &str) -> String {
    let report = report.replace('<', "\\u003c");
    format!(
        "<!doctype html><title>Stand-in report</title><p>Made by cfleet's console stand-in from made-up prices.</p>\
         <script id=\"backtesting-report\" type=\"application/json\">{report}</script>"
    )
}

/// Returns the summary block. Like the cTrader CLI's, it is not valid JSON when a figure is undefined.
pub fn summary(report: &Value) -> String {
    let main = &report["main"];
    let equity = &report["equity"];
    let statistics = &report["tradeStatistics"];
    let figures = [
        ("Equity", &main["endingEquity"]),
        ("NetProfit", &main["netProfit"]),
        ("MaxBalanceDrawdownPercentages", &equity["maxBalanceDrawdownPercent"]),
        ("MaxEquityDrawdownPercentages", &equity["maxEquityDrawdownPercent"]),
        ("MaxBalanceDrawdown", &equity["maxBalanceDrawdownAbsolute"]),
        ("MaxEquityDrawdown", &equity["maxEquityDrawdownAbsolute"]),
        ("WinningTrades", &statistics["winningTrades"]["all"]),
        ("LosingTrades", &statistics["losingTrades"]["all"]),
        ("TotalTrades", &statistics["totalTrades"]["all"]),
        ("AverageTrade", &statistics["averageTrade"]["all"]),
        ("ProfitFactor", &statistics["profitFactor"]["all"]),
        ("Fitness", &main["roi"]),
    ];
    let lines =
        figures.map(|(name, value)| format!("  \"{name}\": {}", value.to_string().replace("null", "-")));
    format!("{{\n{}\n}}", lines.join(",\n"))
}
