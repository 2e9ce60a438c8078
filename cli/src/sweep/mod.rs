//! `cfleet sweep`.

mod describe;
mod start;
mod watch;

use std::path::PathBuf;

use anyhow::{Context, Result};
use cfleet_api_types::{
    Instance, Member, MemberFilter, MemberRun, NewInstance, RankingQuery, State, Sweep, SweepFilter,
};
use cfleet_sweep::{Filter, Metric};
use cfleet_types::{Label, Name};

use crate::accounts::find_account;
use crate::client::{Client, download};
use crate::files::{has_extension, write_file};
use crate::names::{is_called, only, starts};
use crate::options::RunFlags;
use crate::output::Output;
use crate::params;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, arg_required_else_help = true)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    start: start::Start,
}

#[derive(clap::Args)]
struct Which {
    /// Its name, or the start of its id
    sweep: Name,
}

#[derive(clap::Args)]
struct RankFlags {
    /// net-profit, roi, drawdown, profit-factor or trades [default: the sweep's own, or net-profit]
    #[arg(long)]
    rank: Option<Metric>,
    /// Keep only members such as 'trades>=30,drawdown<20'
    #[arg(long, value_name = "CONDITIONS")]
    filter: Vec<Filter>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List sweeps, newest first
    #[command(alias = "ls")]
    List {
        /// The most to list
        #[arg(long, short = 'n', default_value_t = 50)]
        limit: usize,
    },
    /// Show a sweep, its leaders and its failures
    Show(Which),
    /// Follow a sweep until it ends
    Watch(Which),
    /// Rank and filter its members
    Rank {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        ranking: RankFlags,
        /// The most to list
        #[arg(long, short = 'n', default_value_t = 20)]
        limit: usize,
    },
    /// List its members by number, with the failures and a walk forward's tests
    Members {
        #[command(flatten)]
        which: Which,
        /// Such as failed or running
        #[arg(long)]
        state: Option<State>,
        /// Only those that ended before the end of their dates, which are not ranked
        #[arg(long)]
        ended_early: bool,
        /// The most to list
        #[arg(long, short = 'n', default_value_t = 200)]
        limit: usize,
    },
    /// Write the whole ranking as CSV, or as JSON with --json or to a .json file
    Export {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        ranking: RankFlags,
        /// By default, standard output
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Write a member's parameters as a .cbotset
    Save {
        #[command(flatten)]
        which: Which,
        /// The number in the column MEMBER, which is not its place
        #[arg(value_parser = member_number)]
        member: u32,
        /// By default, standard output
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Start a member trading live
    Run {
        #[command(flatten)]
        which: Which,
        /// The number in the column MEMBER, which is not its place
        #[arg(value_parser = member_number)]
        member: u32,
        /// The stored account to trade on
        #[arg(long)]
        account: Name,
        /// What to call the run
        #[arg(long)]
        name: Option<Name>,
        /// Only on nodes that have this label
        #[arg(long = "label", value_name = "LABEL", value_delimiter = ',')]
        labels: Vec<Label>,
        #[command(flatten)]
        flags: RunFlags,
        /// Print the id and do not wait
        #[arg(long, short)]
        detach: bool,
    },
    /// Start no further members. Those that run carry on
    Pause(Which),
    /// Carry on after a pause
    Resume(Which),
    /// Run the members that failed again
    Retry(Which),
    /// Stop it for good, and keep the results so far
    #[command(alias = "stop")]
    Cancel(Which),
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
        let steer = async |which: Which, action| {
            let sweep: Sweep = client.post(&route(&which.find(client).await?, action), &()).await?;
            out.show(&sweep, describe::standing(&sweep))
        };
        match self {
            Self::List { limit } => list(client, limit, out).await,
            Self::Show(which) => watch::show(client, &which.find(client).await?, out).await,
            Self::Watch(which) => watch::until_ended(client, which.find(client).await?, out).await,
            Self::Rank { which, ranking, limit } => {
                let (sweep, query) = (which.find(client).await?, ranking.query());
                let members: Vec<Member> = client.list(&route(&sweep, "/ranking"), &query, limit).await?;
                out.show(&members, describe::ranking(&sweep, &query, &members))
            }
            Self::Members { which, state, ended_early, limit } => {
                let filter = MemberFilter { state, ended_early: ended_early.then_some(true) };
                let sweep = which.find(client).await?;
                let members: Vec<Member> = client.list(&route(&sweep, "/members"), &filter, limit).await?;
                out.show(&members, describe::members(&sweep, &members))
            }
            Self::Export { which, ranking, output } => {
                let is_json = out.json || output.as_ref().is_some_and(|path| has_extension(path, "json"));
                let route =
                    route(&which.find(client).await?, if is_json { "/ranking.json" } else { "/ranking.csv" });
                download(client.open(&route, &ranking.query()).await?, write_file(output.as_deref())?).await
            }
            Self::Save { which, member, output } => {
                let route = route(&which.find(client).await?, &format!("/members/{member}/parameters"));
                params::export(client.get(&route, &()).await?, output.as_deref())
            }
            Self::Run { which, member, account, name, labels, flags, detach } => {
                let route =
                    route(&which.find_among(client, |_| true).await?, &format!("/members/{member}/run"));
                let account = find_account(client, &account).await?.id.to_string().parse()?;
                let NewInstance { on_node_loss, restart, .. } = flags.request();
                let run = MemberRun { account, name, on_node_loss, restart, labels: Some(labels) };
                crate::watch::outcome(client, client.create::<Instance>(&route, &run).await?, detach, out)
                    .await
            }
            Self::Pause(which) => steer(which, "/pause").await,
            Self::Resume(which) => steer(which, "/resume").await,
            Self::Retry(which) => steer(which, "/retry").await,
            Self::Cancel(which) => steer(which, "/cancel").await,
        }
    }
}

pub async fn list(client: &Client, limit: usize, out: Output) -> Result<()> {
    let header = ["ID", "NAME", "CBOT", "STATE", "DONE", "FAILED", "CREATED"];
    out.list(&client.list("/api/sweeps", &(), limit).await?, "No sweeps yet.", header, describe::row)
}

impl Which {
    /// A name that has been used more than once means the one unfinished sweep, or else the newest.
    async fn find(&self, client: &Client) -> Result<Sweep> {
        self.find_among(client, |sweep| sweep.ended_at.is_none()).await
    }

    /// It is an error if several of that name are rivals.
    async fn find_among(&self, client: &Client, is_rival: impl Fn(&Sweep) -> bool) -> Result<Sweep> {
        let called = &self.sweep;
        let found: Vec<Sweep> =
            client.list("/api/sweeps", &SweepFilter { search: Some(called.clone()) }, 50).await?;
        let (named, mut others): (Vec<_>, Vec<_>) = found
            .into_iter()
            .partition(|sweep| sweep.name.as_ref().is_some_and(|name| is_called(name, called)));
        let (rivals, past): (Vec<_>, Vec<_>) = named.into_iter().partition(is_rival);
        others.retain(|sweep| starts(sweep.id, called));
        let by_name = only(rivals, "sweep", called)?.or(past.into_iter().next());
        by_name
            .or(only(others, "sweep", called)?)
            .with_context(|| format!("there is no sweep {called}; see `cfleet sweep list`"))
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

/// As the tables show it, or without the `#`.
fn member_number(text: &str) -> Result<u32> {
    Ok(text.trim_start_matches('#').parse()?)
}
