//! `cfleet sweep`. This file has the subcommands about sweeps that exist.

mod describe;
mod start;
mod watch;

use std::path::PathBuf;

use anyhow::{Context, Result};
use cfleet_api_types::{
    Instance, Member, MemberFilter, MemberRun, NewInstance, Page, PageQuery, RankingQuery, State, Sweep,
    SweepExtension, SweepFilter, SweepVerdict,
};
use cfleet_ctrader_cli::{ParameterName, Parameters};
use cfleet_sweep::{Analysis, Filter, Metric};
use cfleet_types::{InstanceId, Label, Name};

use crate::client::{Client, download};
use crate::files::{has_extension, write_file};
use crate::names::find_account;
use crate::names::{at_most_one, is_id_prefix, is_same_name};
use crate::options::{RunFlags, pair};
use crate::output::Output;
use crate::params;
use crate::watch::Wait;

/// The arguments of `cfleet sweep`: either a subcommand, or the flags of a new sweep.
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, arg_required_else_help = true)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    start: start::Start,
}

/// The argument that names a sweep.
#[derive(clap::Args)]
struct SweepName {
    /// The sweep's name, or the start of its id
    sweep: Name,
}

/// The flags that say how a sweep's members are ranked.
#[derive(clap::Args)]
struct RankFlags {
    /// The metric to rank by: net-profit, roi, drawdown, profit-factor, trades, sharpe, sortino,
    /// return-over-drawdown or fitness. The default is the one that the sweep was started with, or else net-profit
    #[arg(long)]
    rank: Option<Metric>,
    /// Rank only the members that meet all these conditions on metrics, the symbol, the period or parameters, such as
    /// `'trades>=30,drawdown<20,symbol=EURUSD,Fast<20'`. roi and drawdown are in percent. A guided search steers by
    /// them. The default is the filter that the sweep was started with, if any
    #[arg(long, value_name = "CONDITIONS")]
    filter: Vec<Filter>,
}

/// The subcommands of `cfleet sweep`.
#[derive(clap::Subcommand)]
enum Command {
    /// List your sweeps, newest first
    #[command(alias = "ls")]
    List {
        /// The largest number of sweeps to list
        #[arg(long, short = 'n', default_value_t = 50)]
        limit: usize,
    },
    /// Show a sweep's progress, its best members and its failures. A member is one of its backtests
    Show(SweepName),
    /// Show a sweep's progress until it ends, and then its results
    Watch(SweepName),
    /// Say whether a sweep's best member looks robust, doubtful or overfitted, and why
    Verdict(SweepName),
    /// Give a guided sweep more budget, and have it go on
    Extend {
        #[command(flatten)]
        sweep: SweepName,
        /// The new budget, which includes what has been spent
        #[arg(long)]
        budget: u32,
    },
    /// List a sweep's completed members, best first
    Rank {
        #[command(flatten)]
        sweep: SweepName,
        #[command(flatten)]
        ranking: RankFlags,
        /// The largest number of members to list
        #[arg(long, short = 'n', default_value_t = 20)]
        limit: usize,
    },
    /// List a sweep's members by number, including those that failed and the tests of a walk forward
    Members {
        #[command(flatten)]
        sweep: SweepName,
        /// List only members in this state: queued, starting, running, stopping, completed, stopped or failed
        #[arg(long)]
        state: Option<State>,
        /// List only the members that ended before the end of their dates, which are not ranked
        #[arg(long)]
        ended_early: bool,
        /// The largest number of members to list
        #[arg(long, short = 'n', default_value_t = 200)]
        limit: usize,
    },
    /// Write a sweep's whole ranking as CSV or, with --json, as JSON
    Export {
        #[command(flatten)]
        sweep: SweepName,
        #[command(flatten)]
        ranking: RankFlags,
        /// The file to write, which gets JSON if its name ends in .json. The default is standard output
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Write a member's parameters as a .cbotset file, without the secret ones
    Save {
        #[command(flatten)]
        sweep: SweepName,
        /// The member's number from the column MEMBER, such as 17. That is not its place in the ranking
        #[arg(value_parser = member_number)]
        member: u32,
        /// The file to write. The default is standard output
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Start the sweep's cBot trading on an account, with a member's symbol, period and parameters
    Run {
        #[command(flatten)]
        sweep: SweepName,
        /// The member's number from the column MEMBER, such as 17. That is not its place in the ranking
        #[arg(value_parser = member_number)]
        member: u32,
        /// The number or name of the account to trade on, from `cfleet account add`
        #[arg(long)]
        account: Name,
        /// A name for the run, which other commands accept in place of its id. Two unfinished runs cannot share
        /// a name
        #[arg(long)]
        name: Option<Name>,
        /// Change one of the member's parameters, such as Lots=0.5. Repeat the flag for more
        #[arg(long = "param", short, value_name = "NAME=VALUE", value_parser = pair::<ParameterName, String>)]
        parameters: Vec<(ParameterName, String)>,
        /// Do not check the changed parameters against those that the cBot declares
        #[arg(long, requires = "parameters")]
        unchecked: bool,
        /// Use only nodes that have this label. Separate several labels with commas; a node needs them all
        #[arg(long = "label", value_name = "LABEL", value_delimiter = ',')]
        labels: Vec<Label>,
        #[command(flatten)]
        flags: RunFlags,
        /// Print the run's id and return at once, without waiting
        #[arg(long, short)]
        detach: bool,
    },
    /// Pause a sweep: start no more of its members, and let those that are running finish
    Pause(SweepName),
    /// Continue a paused sweep
    Resume(SweepName),
    /// Run a sweep's failed members again
    Retry(SweepName),
    /// Stop a sweep for good, and keep its results so far
    #[command(alias = "stop")]
    Cancel(SweepName),
}

impl Arguments {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self.command {
            Some(command) => command.run(client, out).await,
            None => self.start.run(client, out).await,
        }
    }
}

impl Command {
    async fn run(self, client: &Client, out: Output) -> Result<()> {
        let change_state = async |sweep: SweepName, action| {
            let sweep: Sweep = client.post(&route(&sweep.find(client).await?, action), &()).await?;
            out.show(&sweep, describe::status_line(&sweep))
        };
        match self {
            Self::List { limit } => list(client, limit, out).await,
            Self::Show(sweep) => watch::show(client, &sweep.find(client).await?, out).await,
            Self::Watch(sweep) => watch::until_ended(client, sweep.find(client).await?, out).await,
            Self::Verdict(sweep) => {
                let sweep = sweep.find(client).await?;
                let verdict: SweepVerdict = client.get(&route(&sweep, "/verdict"), &()).await?;
                let analysis: Analysis = client.get(&route(&sweep, "/analysis"), &()).await?;
                out.show(&verdict, describe::verdict(&sweep, &verdict, &analysis))
            }
            Self::Extend { sweep, budget } => {
                let route = route(&sweep.find(client).await?, "/extend");
                let sweep: Sweep = client.post(&route, &SweepExtension { budget }).await?;
                out.show(&sweep, describe::status_line(&sweep))
            }
            Self::Rank { sweep, ranking, limit } => {
                let sweep = sweep.find(client).await?;
                let query = ranking.query();
                let members: Vec<Member> = client.list(&route(&sweep, "/ranking"), &query, limit).await?;
                out.show(&members, describe::ranking(&sweep, &query, &members))
            }
            Self::Members { sweep, state, ended_early, limit } => {
                let filter = MemberFilter { state, ended_early: ended_early.then_some(true) };
                let sweep = sweep.find(client).await?;
                let members: Vec<Member> = client.list(&route(&sweep, "/members"), &filter, limit).await?;
                out.show(&members, describe::members(&sweep, &members))
            }
            Self::Export { sweep, ranking, output } => {
                let is_json = out.json || output.as_ref().is_some_and(|path| has_extension(path, "json"));
                let route =
                    route(&sweep.find(client).await?, if is_json { "/ranking.json" } else { "/ranking.csv" });
                download(client.open(&route, &ranking.query()).await?, write_file(output.as_deref())?).await
            }
            Self::Save { sweep, member, output } => {
                let route = route(&sweep.find(client).await?, &format!("/members/{member}/parameters"));
                params::export(client.get(&route, &()).await?, output.as_deref())
            }
            Self::Run { sweep, member, account, name, parameters, unchecked, labels, flags, detach } => {
                // Real money is at stake, so a name that several sweeps have had is refused even if they have ended.
                let sweep = sweep.find_among(client, |_| true).await?;
                let route = route(&sweep, &format!("/members/{member}/run"));
                let account = find_account(client, &account).await?.id.to_string().parse()?;
                let NewInstance { on_node_loss, restart, .. } = flags.request();
                let mut changes = Parameters::default();
                changes.extend(parameters);
                let parameters = Some(changes).filter(|changes| !changes.is_empty());
                let run = MemberRun {
                    parameters,
                    unchecked: unchecked.then_some(true),
                    account,
                    name,
                    on_node_loss,
                    restart,
                    labels: Some(labels),
                };
                let instance: Instance = client.create(&route, &run).await?;
                crate::watch::wait_and_report(client, instance, Wait::unless(detach), out).await
            }
            Self::Pause(sweep) => change_state(sweep, "/pause").await,
            Self::Resume(sweep) => change_state(sweep, "/resume").await,
            Self::Retry(sweep) => change_state(sweep, "/retry").await,
            Self::Cancel(sweep) => change_state(sweep, "/cancel").await,
        }
    }
}

pub async fn list(client: &Client, limit: usize, out: Output) -> Result<()> {
    let header = ["ID", "NAME", "CBOT", "STATE", "DONE", "FAILED", "CREATED"];
    out.list(&client.list("/api/sweeps", &(), limit).await?, "No sweeps yet.", header, describe::row)
}

/// Returns the instance of a sweep's member, if that has been queued.
pub async fn find_member(client: &Client, sweep: Name, number: u32) -> Result<Option<InstanceId>> {
    let route = route(&SweepName { sweep }.find(client).await?, "/members");
    // The members are listed by falling number, and the cursor is the number before which a page starts.
    let page = PageQuery { limit: Some(1), cursor: Some((u64::from(number) + 1).to_string()) };
    let Page::<Member> { items, .. } = client.get(&route, &page).await?;
    Ok(items.first().filter(|member| member.number.0 == number).map(|member| member.instance_id))
}

impl SweepName {
    /// Finds the sweep. A name that was used more than once means the one unfinished sweep, or else the newest.
    async fn find(&self, client: &Client) -> Result<Sweep> {
        self.find_among(client, |sweep| sweep.ended_at.is_none()).await
    }

    /// Finds the one sweep of this name that `is_preferred` accepts, and fails if there are several. If there is
    /// none, it takes the newest of that name, or else goes by the start of the id.
    async fn find_among(&self, client: &Client, is_preferred: impl Fn(&Sweep) -> bool) -> Result<Sweep> {
        let typed = &self.sweep;
        let found: Vec<Sweep> =
            client.list("/api/sweeps", &SweepFilter { search: Some(typed.clone()) }, 50).await?;
        let (named, mut others): (Vec<_>, Vec<_>) = found
            .into_iter()
            .partition(|sweep| sweep.name.as_ref().is_some_and(|name| is_same_name(name, typed)));
        let (preferred, past): (Vec<_>, Vec<_>) = named.into_iter().partition(is_preferred);
        others.retain(|sweep| is_id_prefix(sweep.id, typed));
        let by_name = at_most_one(preferred, "sweep", typed)?.or(past.into_iter().next());
        by_name
            .or(at_most_one(others, "sweep", typed)?)
            .with_context(|| format!("there is no sweep {typed}; see `cfleet sweep list`"))
    }
}

impl RankFlags {
    fn query(self) -> RankingQuery {
        RankingQuery {
            rank: self.rank,
            filter: self.filter.into_iter().reduce(|all, more| Filter([all.0, more.0].concat())),
        }
    }
}

fn route(sweep: &Sweep, rest: &str) -> String {
    format!("/api/sweeps/{}{rest}", sweep.id)
}

/// Parses a member's number, with or without the `#` that the tables show.
fn member_number(text: &str) -> Result<u32> {
    Ok(text.trim_start_matches('#').parse()?)
}
