//! The fields of the forms that start a backtest, a run or a sweep, and of the one that updates runs.
//!
//! Every field of [`NewInstance`](cfleet_api_types::NewInstance) must be on a form, unless the tests beside this
//! file list it with a reason.

use cfleet_api_types::{CbotId, OnNodeLoss, SearchMethod};
use cfleet_ctrader_cli::{CommissionType, DataMode, EquityAxis, MonteCarloMethod};
use cfleet_sweep::Metric;
use maud::{Markup, html};

use super::parameters::Declared;
use crate::console::forms::{Choice, Field, InputKind, choice, field, more_options, optional};
use crate::console::widgets::metric_name;

/// A sweep's request has the options of its backtests under this path.
const SWEEP_PREFIX: &str = "backtest.";

/// An update has the options that it changes under this path.
const UPDATE_PREFIX: &str = "set.";

/// The cBots and accounts that a form offers.
#[derive(Default)]
pub struct Library {
    pub cbots: Vec<Choice>,
    pub accounts: Vec<Choice>,
    /// The cBot that is selected when the page loads.
    pub chosen_cbot: Option<CbotId>,
    pub declared: Declared,
}

/// Renders the fields of a new backtest.
pub fn backtest(library: &Library) -> Markup {
    html! {
        (cbot_and_account("", library))
        (chart())
        (field("name", "Name", InputKind::Text).hint("Optional"))
        (backtest_options(""))
        (parameters("", library))
        (more_options(html! {
            (typed_parameters(""))
            (unchecked())
            (rare_backtest_options(""))
            (field("redownloadData", "Download the market data again", InputKind::Flag))
            (common_options(""))
        }))
    }
}

/// Renders the fields of a new run.
pub fn run(library: &Library) -> Markup {
    let force = field("force", "Reuse the name by force", InputKind::Flag)
        .hint("Even if an ended run of this name is not confirmed dead. The cBot may then trade twice");
    html! {
        (cbot_and_account("", library))
        (chart())
        (run_name())
        (parameters("", library))
        (run_options())
        (schedule_and_group(""))
        (more_options(html! {
            (typed_parameters(""))
            (unchecked())
            (trade_label("tradeLabel"))
            (restart_delay("restart.delay"))
            (common_options(""))
            (force)
        }))
    }
}

/// Renders the fields of an update. Each is empty at first, which leaves its option as each run has it.
pub fn update(library: &Library) -> Markup {
    let or_unchanged = |choices: &[Choice]| [&[Choice::new("", "unchanged")], choices].concat();
    let on_node_loss = Vec::from_iter(on_node_loss_choices());
    html! {
        (choice("set.cbot", "cBot", or_unchanged(&library.cbots)).value(library.chosen_cbot).kept_in_query("cbot"))
        (field("set.cbotset", "Parameter file", InputKind::File(".cbotset"))
            .hint("Each run keeps its symbol and period"))
        (parameters(UPDATE_PREFIX, library))
        (schedule_and_group(UPDATE_PREFIX))
        (field("unset", "Options to take away", InputKind::List)
            .example("schedule, parameters.Fast")
            .hint("As the history spells them"))
        h3 { "Rollout" }
        (field("options.maxParallel", "Runs at once", InputKind::Integer).example("1"))
        (field("options.minHealthy", "Each must trade for", InputKind::Text).example("10s"))
        (field("options.healthyDeadline", "And begin to within", InputKind::Text).example("1m"))
        (field("options.whenFlat", "Wait until each holds no position", InputKind::Flag)
            .hint("Its account must be linked"))
        (more_options(html! {
            (typed_parameters(UPDATE_PREFIX))
            (trade_label("set.tradeLabel"))
            (choice("set.account", "Account", or_unchanged(&library.accounts)))
            (field("set.symbol", "Symbol", InputKind::Text))
            (field("set.period", "Period", InputKind::Text))
            (choice("set.onNodeLoss", "If its node is lost", or_unchanged(&on_node_loss)))
            (restart_options(UPDATE_PREFIX))
            (restart_delay("set.restart.delay"))
            (common_options(UPDATE_PREFIX))
            (unchecked())
        }))
    }
}

/// Renders the fields of a new sweep.
pub fn sweep(library: &Library) -> Markup {
    html! {
            (cbot_and_account(SWEEP_PREFIX, library))
            (field("symbols", "Symbols", InputKind::List).example("EURUSD, GBPUSD"))
            (field("periods", "Periods", InputKind::List).example("h1"))
            (field("name", "Name", InputKind::Text).hint("Optional"))
            (backtest_options(SWEEP_PREFIX))
            h3 { "Parameters to vary" }
            p.wide.faint { "Give a range with its step, such as 5..50:5, or a list, such as 10,20." }
            (library.declared.ranges(SWEEP_PREFIX))
            h3 { "Search" }
            (choice("search", "Method", optional(&[SearchMethod::Guided], "every combination")))
            (field("budget", "Budget", InputKind::Integer).example("300").hint("The backtests of a guided search"))
            (field("holdout", "Holdout", InputKind::Text).example("3mo").hint("Optional: an end that no member sees"))
    h3 { "Ranking" }
            (choice("rank", "Rank by", metric_choices()))
            (field("filter", "Keep only", InputKind::Text).example("trades>=30,drawdown<20"))
            (field("sample.size", "Sample", InputKind::Integer).hint("Optional: try only this many points"))
            (field("walkForward.train", "Walk forward: train on", InputKind::Text).example("3mo").hint("Optional"))
            (field("walkForward.test", "Then test on", InputKind::Text).example("1mo"))
            (more_options(html! {
                (field("vary", "Parameters to vary, as text", InputKind::Pairs)
                    .example("Fast=5..50:5\nMode=Trend,Reverse")
                    .hint("One on each line"))
                (typed_parameters(SWEEP_PREFIX))
                (unchecked())
                (field("sample.seed", "Seed of the sample", InputKind::Integer)
                    .example("0")
                    .hint("The same seed picks the same points. It needs a sample"))
                (field("seed", "Seed of the guided search", InputKind::Integer).example("0"))
                (field("patience", "Patience", InputKind::Integer)
                    .hint("A guided search stops after so many members without a new best"))
                (field("keepReports", "Reports to keep", InputKind::Integer)
                    .hint("Of the best members. Empty means all"))
    (field("maxParallel", "Most backtests at once", InputKind::Integer).hint("Empty means no limit"))
                (rare_backtest_options(SWEEP_PREFIX))
                (common_options(SWEEP_PREFIX))
            }))
        }
}

/// Renders the fields of a run that takes its cBot and parameters from a member of a sweep.
pub fn member_run(accounts: Vec<Choice>) -> Markup {
    html! {
        (choice("account", "Account", accounts).required())
        (run_name())
        (field("parameters", "Parameters to change", InputKind::Pairs).example("Lots=0.5").hint("One on each line"))
        (run_options())
        (more_options(html! { (restart_delay("restart.delay")) (node_labels("labels")) (unchecked()) }))
    }
}

/// Returns a choice for each metric that a sweep can be ranked by.
pub fn metric_choices() -> impl Iterator<Item = Choice> {
    Metric::ALL.iter().map(|metric| Choice::new(metric, metric_name(*metric)))
}

fn cbot_and_account(prefix: &str, library: &Library) -> Markup {
    let name = |field| format!("{prefix}{field}");
    html! {
        (choice(&name("cbot"), "cBot", library.cbots.clone()).value(library.chosen_cbot).kept_in_query("cbot"))
        (choice(&name("account"), "Account", library.accounts.clone()))
        (field(&name("cbotset"), "Parameter file", InputKind::File(".cbotset"))
            .hint("Optional. It can give the symbol and period too"))
    }
}

fn chart() -> Markup {
    html! {
        (field("symbol", "Symbol", InputKind::Text).example("EURUSD"))
        (field("period", "Period", InputKind::Text).example("h1"))
    }
}

fn parameters(prefix: &str, library: &Library) -> Markup {
    html! {
        h3 { "Parameters" }
        (library.declared.values(prefix))
    }
}

fn trade_label(name: &str) -> Field<'_> {
    field(name, "Label of its trades", InputKind::Text).hint("Positions with this label count as this bot's")
}

fn typed_parameters(prefix: &str) -> Markup {
    let name = |field| format!("{prefix}{field}");
    html! {
        (field(&name("parameters"), "Parameters, as text", InputKind::Pairs)
            .example("Fast=12")
            .hint("One on each line. They override the file's"))
        (field(&name("secretParameters"), "Secret parameters", InputKind::List)
            .example("ApiKey")
            .hint("Their values are masked in the log"))
    }
}

/// Renders the less common options that runs, backtests and sweeps all have.
fn common_options(prefix: &str) -> Markup {
    let name = |field| format!("{prefix}{field}");
    html! {
        (field(&name("priority"), "Priority", InputKind::Integer)
            .example("0")
            .hint("From -100 to 100. Of your queued work, the highest starts first"))
        (node_labels(&name("labels")))
        (field(&name("memoryMib"), "Memory in MiB", InputKind::Integer)
            .hint("It replaces the node's limit, and is reserved there"))
        (field(&name("tag"), "Version of the cTrader CLI", InputKind::Text)
            .hint("The tag of its image. Empty means the cluster's default"))
        (field(&name("pull"), "Download the image again", InputKind::Flag).hint("Even if the node has it"))
        (field(&name("fullAccess"), "Full access", InputKind::Flag)
            .hint("On Linux, a cBot can use its files and the network with or without this"))
        (field(&name("env"), "Environment variables", InputKind::Pairs)
            .example("NAME=value")
            .hint("One on each line"))
    }
}

fn backtest_options(prefix: &str) -> Markup {
    let name = |field| format!("{prefix}{field}");
    let modes = DataMode::ALL.iter().map(|mode| match mode {
        DataMode::Ticks => Choice::new(mode, "Ticks"),
        DataMode::M1 => Choice::new("", "One-minute bars, or ticks if the period needs them"),
        DataMode::Open => Choice::new(mode, "Opening prices"),
    });
    html! {
        h3 { "Backtest" }
        (field(&name("from"), "From", InputKind::Date).required())
        (field(&name("to"), "To", InputKind::Date).required())
        (choice(&name("dataMode"), "Data", modes).value(Some("")))
        (field(&name("balance"), "Balance", InputKind::Decimal).example("10000"))
        (field(&name("commission"), "Commission", InputKind::Decimal))
        (choice(&name("commissionType"), "Unit of the commission", commission_units()).value(Some("")))
        (field(&name("spread"), "Spread", InputKind::Decimal).hint("In pips"))
    }
}

fn commission_units() -> impl Iterator<Item = Choice> {
    CommissionType::ALL.iter().map(|unit| match unit {
        // This is cTrader's default. It is not sent, because the API refuses a unit without a commission.
        CommissionType::UsdPerMillionUsdVolume => Choice::new("", "USD for each million USD traded"),
        CommissionType::UsdPerOneLot => Choice::new(unit, "USD for each lot"),
        CommissionType::PercentageOfTradingVolume => Choice::new(unit, "Percent of the volume"),
        CommissionType::QuoteCurrencyPerOneLot => Choice::new(unit, "Quote currency for each lot"),
    })
}

fn rare_backtest_options(prefix: &str) -> Markup {
    let name = |field| format!("{prefix}{field}");
    html! {
            (field(&name("commissionAuto"), "Charge the symbol's own commission", InputKind::Flag))
            (field(&name("preciseConversion"), "Convert at historical exchange rates", InputKind::Flag))
            (choice(&name("equityXAxis"), "cTrader's chart runs along", optional(EquityAxis::ALL, "cTrader's default")))
            (choice(&name("monteCarlo.method"), "Monte Carlo test", optional(MonteCarloMethod::ALL, "none")))
            (field(&name("monteCarlo.iterations"), "Its iterations", InputKind::Integer))
            (field(&name("monteCarlo.seed"), "Its seed", InputKind::Integer))
    (field(&name("retries"), "Retries", InputKind::Integer)
                .hint("After a lost node, a reboot or a timeout in cTrader. Empty means 0, or 2 in a sweep"))
            (field(&name("timeLimit"), "Time limit", InputKind::Text)
                .example("30m")
                .hint("A backtest fails once it has run this long. Empty means no limit"))
        }
}

fn run_options() -> Markup {
    html! {
        h3 { "When things go wrong" }
        (choice("onNodeLoss", "If its node is lost", on_node_loss_choices()))
        (restart_options(""))
    }
}

fn on_node_loss_choices() -> impl Iterator<Item = Choice> {
    OnNodeLoss::ALL.iter().map(|policy| match policy {
        OnNodeLoss::Fail => Choice::new(policy, "It fails, and waits for me"),
        OnNodeLoss::Failover => Choice::new(policy, "It moves to another"),
    })
}

fn restart_options(prefix: &str) -> Markup {
    let name = |field| format!("{prefix}restart.{field}");
    html! {
        (field(&name("limit"), "Restarts after crashes", InputKind::Integer).hint("The most in a row"))
        (field(&name("whenUnhealthy"), "Also when it cannot trade", InputKind::Flag)
            .hint("It needs a number of restarts"))
    }
}

fn schedule_and_group(prefix: &str) -> Markup {
    let name = |field| format!("{prefix}{field}");
    html! {
        h3 { "Schedule and group" }
        (field(&name("schedule"), "Schedule", InputKind::Text)
            .example("Sun 22:05-Fri 20:55")
            .hint("It runs only at these times. Separate several with commas"))
        (field(&name("timeZone"), "Time zone", InputKind::Text).example("Europe/London").hint("The default is UTC"))
        (field(&name("group"), "Group", InputKind::Text).hint("To select it together with others"))
    }
}

fn restart_delay(name: &str) -> Field<'_> {
    field(name, "Pause before a restart", InputKind::Text)
        .example("5s")
        .hint("It doubles with each crash in a row, and needs a number of restarts")
}

fn run_name() -> Field<'static> {
    field("name", "Name", InputKind::Text).required().hint("No two unfinished runs share one")
}

fn node_labels(name: &str) -> Field<'_> {
    field(name, "Node labels", InputKind::List)
        .hint("Only a node with all of these is used. Separate them with commas")
}

fn unchecked() -> Field<'static> {
    field("unchecked", "Skip the check of the parameters", InputKind::Flag)
}
