//! One seeded schedule: an owner who trades at random, prices that move, and faults.

use std::collections::BTreeSet;

use cfleet_broker_simulator::brokers::{BROKERS, OPENING_PRICES};
use cfleet_broker_simulator::{Account, Act, Conditions, Millis};
use cfleet_copy::{Command, Entry, Funds, Mode, PositionId, Request, Status};
use cfleet_tests::copy::Drawn;
use cfleet_tests::copy::judge::{Case, Violation, original_of};
use fastrand::Rng;
use serde_json::json;

use crate::world::{Happening, START, World};

const STEPS: usize = 40;
/// Longer than any request is held up, and than the longest pause between look-ups.
const SETTLING_TIME: Millis = 100_000;
const LONGEST_HOLD_UP: Millis = 20_000;
/// What each destination with plain rules should hold, in units of the source's.
const FACTORS: [i64; 2] = [2, 1];

pub struct Schedule {
    pub world: World,
    pub faults: usize,
    drawn: Option<[Drawn; 2]>,
    /// A change of stops that arrives after a later one looks like the owner's own.
    late_stops: Vec<(usize, PositionId)>,
    /// What the destinations' owners hold of their own, and the copies that they have closed.
    own_positions: Vec<(usize, i64)>,
    closed_by_hand: BTreeSet<(usize, i64)>,
}

impl Schedule {
    /// One schedule in eight has no faults.
    pub fn play(seed: u64, draws_rules: bool) -> Self {
        let mut schedule = Self::new(seed, draws_rules);
        let faultiness = seed % 8;
        for _ in 0..STEPS {
            schedule.trade();
            let longest = [5, 50, 500, 2000][schedule.world.random.usize(..4)];
            let pause = schedule.world.random.i64(0..longest);
            schedule.world.pass(pause);
            if schedule.world.random.u64(..24) < faultiness {
                schedule.strike();
            }
        }
        schedule.world.accounts.iter_mut().for_each(|account| account.conditions = Conditions::default());
        (0..SETTLING_TIME / 10_000).for_each(|_| schedule.world.pass(10_000));
        schedule
    }

    fn new(seed: u64, draws_rules: bool) -> Self {
        let accounts = BROKERS.iter().map(|broker| Account::new(broker, broker.numbers + 1, START)).collect();
        let mut random = Rng::with_seed(seed);
        let drawn =
            draws_rules.then(|| [&BROKERS[1], &BROKERS[2]].map(|broker| Drawn::new(&mut random, broker)));
        let plain = [
            json!({"sizing": {"lotMultiplier": "2"}, "symbolMap": {"EURUSD": "EURUSD.b", "USDJPY": "USDJPY.b"}}),
            json!({"sizing": {"equityMultiplier": "1"}}),
        ];
        let mut world =
            World::new(random, accounts, &drawn.clone().map_or(plain, |all| all.map(|drawn| drawn.rules)));
        world.fixed_funds = (!draws_rules).then(|| Funds { balance: 1000.into(), equity: 1000.into() });
        Self {
            world,
            faults: 0,
            drawn,
            late_stops: Vec::new(),
            own_positions: Vec::new(),
            closed_by_hand: BTreeSet::new(),
        }
    }

    fn trade(&mut self) {
        let World { random, accounts, now, .. } = &mut self.world;
        let index = random.usize(..accounts.len());
        match random.u8(..40) {
            0..6 => {
                let (market, price) = OPENING_PRICES[random.usize(..2)];
                accounts[index].at(*now).set_price(market, price * (1.0 + (random.f64() - 0.5) / 500.0));
            }
            6..8 => accounts[index].conditions.fills_in_parts ^= true,
            8 if index > 0 => {
                let symbol = accounts[index].broker.listings[0].name.into();
                let own = accounts[index].at(*now).act(&Act::Open { symbol, volume: 100_000 });
                self.own_positions.push((index, own.unwrap()));
            }
            9 if index > 0 => {
                let ledger = accounts[index].ledger();
                if let Some((copy, original)) =
                    ledger.open().find_map(|copy| Some((copy, original_of(copy)?)))
                    && accounts[index].at(*now).act(&Act::Close { position: copy.id, volume: None }).is_ok()
                {
                    self.closed_by_hand.insert((index, original));
                }
            }
            _ => {
                let whim = accounts[0].at(*now).whim(random, *now);
                accounts[0].act(&whim).ok();
                return self.world.touch(0);
            }
        }
        self.world.touch(index);
    }

    fn strike(&mut self) {
        let world = &mut self.world;
        let (host, account) = (world.hosts.len() - 1, world.random.usize(..world.accounts.len()));
        let (span, is_hosting) =
            (world.random.i64(0..5000), world.hosts[host].engine.is_some() && !world.hosts[host].is_draining);
        let has_successor = world.agenda.values().any(|happening| matches!(happening, Happening::Takeover));
        self.faults += 1;
        match world.random.u8(..9) {
            0 => world.database_back_at = world.database_back_at.max(world.now + span),
            1 => world.repeats_events ^= true,
            2 => {
                world.disconnect(host, account, span);
                self.hold_up(host);
            }
            3 => world.disconnect(host, account, span / 50),
            4 => {
                let refusal = &mut world.accounts[account].conditions.refusal;
                *refusal = refusal.is_none().then(|| "SERVER_IS_UNDER_MAINTENANCE".into());
            }
            _ if !is_hosting || has_successor => self.faults -= 1,
            // It crashes, or freezes for good, with its last words on their way.
            5 | 6 => {
                world.hosts[host].engine = None;
                world.plan(world.now + span, Happening::Takeover);
                self.hold_up(host);
            }
            // It goes on after losing its lease, as in a paused machine. Only the generation stops it.
            7 => world.plan(world.now + span / 50, Happening::Takeover),
            _ => world.hand_over(),
        }
    }

    /// Loses or delays what the host has sent and has not arrived.
    fn hold_up(&mut self, sender: usize) {
        let is_senders = |_: &_, happening: &mut Happening| matches!(happening, Happening::Arrival { host, .. } | Happening::Commit { host, .. } if *host == sender);
        let world = &mut self.world;
        let is_gone = world.hosts[sender].engine.is_none();
        for ((at, _), happening) in world.agenda.extract_if(.., is_senders).collect::<Vec<_>>() {
            let is_cut_off = match &happening {
                Happening::Arrival { account, session, .. } => !world.is_current(sender, *account, *session),
                _ => false,
            };
            if !is_gone && !is_cut_off {
                world.plan(at, happening);
            } else if world.random.bool() {
                if let Happening::Arrival { account, command: Command::Send(_, _, request), .. } = &happening
                    && let Request::Protect { position, .. } = request
                {
                    self.late_stops.push((*account, *position));
                }
                let delay = world.random.i64(0..LONGEST_HOLD_UP);
                world.plan(at + delay, happening);
            }
        }
    }

    /// Returns the violations, in words.
    pub fn judge(&self) -> Vec<String> {
        let World { accounts, destinations, journal, hosts, .. } = &self.world;
        let unsure_stops: Vec<_> =
            hosts.iter().flat_map(|host| &host.unsaved_stops).chain(&self.late_stops).collect();
        let (source, mut found) = (accounts[0].ledger(), Vec::new());
        for (index, (destination, factor)) in (1..).zip(destinations.iter().zip(FACTORS)) {
            let entries = journal.entries.iter().filter(|entry| entry.destination == destination.id);
            let by_hand =
                self.closed_by_hand.iter().filter(|(account, _)| *account == index).map(|(_, trade)| *trade);
            let drawn = self.drawn.as_ref().map(|all| &all[index - 1]);
            let factor = drawn.map_or(Some(factor), |drawn| drawn.factor);
            let is_locked_out =
                journal.watches.get(&destination.id).is_some_and(|watch| !watch.lock_outs.is_empty());
            let locked_out = source.holdings.iter().filter(|_| is_locked_out).map(|original| original.id);
            let excused = entries.filter(|entry| self.excuses(entry, drawn)).map(|entry| entry.trade.0);
            let excused = excused.chain(by_hand).chain(locked_out).collect();
            let ledger = accounts[index].ledger();
            let case = Case { source: &source, destination: &ledger, factor, excused: &excused };
            let stale = case
                .stale_stops()
                .filter(|(_, copy)| drawn.is_none() && !unsure_stops.contains(&&(index, PositionId(*copy))));
            let breaches = drawn.into_iter().flat_map(|drawn| drawn.breaches(&source, &ledger));
            for violation in case
                .violations()
                .into_iter()
                .chain(breaches)
                .chain(stale.map(|(trade, _)| Violation::Missed(trade, "stops")))
            {
                let (Violation::Duplicated(trade, _)
                | Violation::Missed(trade, _)
                | Violation::Forbidden(trade, _)) = violation;
                let entries = journal
                    .entries
                    .iter()
                    .filter(|entry| (entry.destination, entry.trade.0) == (destination.id, trade));
                let story = entries.map(|entry| {
                    let Entry { at, key, action, status, source_volume, volume, intended, reason, .. } = entry;
                    format!("\n  {at} {key:?} {action} {status} {source_volume} → {intended} by {volume}: {reason:?}")
                });
                let holdings = source.holdings.iter().filter(|original| original.id == trade);
                let holdings =
                    holdings.chain(ledger.holdings.iter().filter(|copy| original_of(copy) == Some(trade)));
                let holdings =
                    holdings.map(|holding| format!("\n  {holding:?}").replace("Instruction", "\n    "));
                let rules = drawn.map(|drawn| drawn.rules.to_string()).unwrap_or_default();
                found.push(format!("{violation:?} {rules}{}", String::from_iter(story.chain(holdings))));
            }
            let is_touched = |(account, id): &&(usize, i64)| {
                *account == index
                    && ledger.holdings.iter().any(|own| own.id == *id && own.instructions.len() > 1)
            };
            found.extend(
                self.own_positions.iter().filter(is_touched).map(|own| format!("{own:?} is not a copy")),
            );
        }
        found
    }

    /// Only a fault may put an order in doubt.
    fn excuses(&self, entry: &Entry, drawn: Option<&Drawn>) -> bool {
        match entry.status {
            Status::InDoubt | Status::Dismissed => self.faults > 0,
            Status::Skipped => {
                drawn.zip(entry.cause).is_some_and(|(drawn, cause)| drawn.explains(cause.as_str()))
            }
            Status::Shadow => true,
            _ => false,
        }
    }

    /// Each is an edit, so the host hands over.
    pub fn set_mode(&mut self, mode: Mode) {
        self.world.mode = mode;
        self.world.hand_over();
    }
}
