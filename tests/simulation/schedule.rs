//! One seeded schedule: an owner who trades at random, prices that move, and faults.

use cfleet_broker_simulator::brokers::{BROKERS, OPENING_PRICES};
use cfleet_broker_simulator::{Account, Act, Conditions, Millis, Variant};
use cfleet_copy_engine::{Balance, Command, Input, Mode, PositionId, Request};
use cfleet_tests::copy::RandomRules;
use cfleet_tests::copy::judge::original_of;
use cfleet_tests::copy::trouble::{refusing_broker, rough_market};
use fastrand::Rng;
use serde_json::json;

use crate::world::{Event, START, World};

const STEPS: usize = 40;
/// This is longer than any request is delayed, and than the longest pause between look-ups.
const SETTLING_TIME: Millis = 100_000;
const LONGEST_DELAY: Millis = 20_000;
/// How long a copy may be wrong before its user must have been notified.
const PROMISED_TIME: Millis = 30_000;

/// A simulation that has been played from one seed, with what is needed to judge it.
pub struct Schedule {
    pub world: World,
    pub faults: usize,
    pub drawn: [RandomRules; 2],
    /// The copies whose levels their owner has changed, or a request that arrived after a later one.
    pub changed_levels: Vec<(usize, PositionId)>,
    /// The positions that the destinations' owners have opened for themselves.
    pub own_positions: Vec<(usize, i64)>,
    /// The copies that were wrong in silence during an outage, in words.
    pub silences: Vec<String>,
}

impl Schedule {
    /// Plays a seed. One schedule in eight has no faults, and one in three begins with a broker's outage.
    pub fn play(seed: u64, draws_rules: bool) -> Self {
        let mut schedule = Self::new(seed, draws_rules);
        let faultiness = seed % 8;
        if seed.is_multiple_of(3) && faultiness > 0 {
            schedule.go_through_outage();
        }
        for _ in 0..STEPS {
            schedule.trade();
            if schedule.world.random.u64(..24) < faultiness {
                schedule.inject_fault();
            }
        }
        schedule.heal();
        schedule.world.pass(SETTLING_TIME);
        schedule
    }

    fn new(seed: u64, draws_rules: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut accounts =
            Vec::from_iter(BROKERS.iter().map(|broker| Account::new(broker, broker.numbers + 1, START)));
        accounts.iter_mut().for_each(|account| account.variant = Variant::drawn(&mut random));
        let mut drawn = [RandomRules::plain(&BROKERS[1], 2), RandomRules::plain(&BROKERS[2], 1)];
        drawn[1].rules["sizing"] = json!({"equityMultiplier": "1"});
        if draws_rules {
            drawn = [&BROKERS[1], &BROKERS[2]].map(|broker| RandomRules::new(&mut random, broker));
        }
        let mut world = World::new(random, accounts, &drawn.clone().map(|drawn| drawn.rules));
        world.fixed_funds = (!draws_rules).then(|| Balance {
            balance: 1000.into(),
            equity: 1000.into(),
            ..Balance::default()
        });
        let (changed_levels, own_positions, silences) = Default::default();
        Self { world, faults: 0, drawn, changed_levels, own_positions, silences }
    }

    /// The source trades before and after one broker begins to refuse, and then rests for the promised time.
    fn go_through_outage(&mut self) {
        (0..10).for_each(|_| self.trade());
        let account = self.refuse_account();
        let refusal = self.world.accounts[account].conditions.clone();
        for _ in 0..10 {
            self.trade();
            self.world.accounts[account].conditions = refusal.clone();
        }
        let wrong_before = self.judge_silence();
        self.world.pass(PROMISED_TIME);
        let persisting =
            self.judge_silence().into_iter().filter(|(violation, _)| wrong_before.contains_key(violation));
        self.silences = persisting.map(|(_, story)| story).collect();
        self.heal();
    }

    fn refuse_account(&mut self) -> usize {
        let world = &mut self.world;
        let account = world.random.usize(..world.accounts.len());
        world.accounts[account].conditions = refusing_broker(&mut world.random);
        if world.accounts[account].conditions.is_disabled {
            // It ends the orders in flight like any broken connection.
            self.faults += 1;
            (0..world.hosts.len()).for_each(|host| world.disconnect(host, account, 0));
        }
        account
    }

    fn heal(&mut self) {
        self.world.accounts.iter_mut().for_each(|account| account.conditions = Conditions::default());
    }

    /// Makes something happen at one of the brokers, and then lets some time pass.
    fn trade(&mut self) {
        let World { random, accounts, now, .. } = &mut self.world;
        let choice = random.u8(..44);
        let index = random.usize(..accounts.len());
        let index = if choice < 12 { index } else { 0 };
        let account = accounts[index].at(*now);
        let any_copy =
            |account: &Account| account.ledger().open().find(|copy| original_of(copy).is_some()).cloned();
        match choice {
            0..6 => {
                let (market, price) = OPENING_PRICES[random.usize(..3)];
                account.set_price(market, price * (1.0 + (random.f64() - 0.5) / 500.0));
            }
            6..8 => account.conditions = rough_market(random),
            8 if index > 0 => {
                let symbol = account.broker.listings[0].name.into();
                self.own_positions
                    .push((index, account.act(&Act::Open { symbol, volume: 100_000 }).unwrap()));
            }
            9 => drop(
                any_copy(account).map(|copy| account.act(&Act::Close { position: copy.id, volume: None })),
            ),
            10 => account.transfer(random.i64(-2000..2000)),
            11 => {
                if let Some(copy) = any_copy(account).filter(|copy| copy.stop_loss.is_some()) {
                    let stop_loss = Some(if copy.is_buy { 0.5 } else { 5000.0 });
                    let position = copy.id;
                    let take_profit = copy.take_profit;
                    account.act(&Act::Protect { position, stop_loss, take_profit, is_trailing: None }).ok();
                    self.changed_levels.push((index, PositionId(position)));
                }
            }
            _ => drop(account.act(&account.random_action(random, *now))),
        }
        self.world.touch(index);
        let longest = [5, 50, 500, 2000][self.world.random.usize(..4)];
        let pause = self.world.random.i64(0..longest);
        self.world.pass(pause);
    }

    fn inject_fault(&mut self) {
        let world = &mut self.world;
        let host = world.hosts.len() - 1;
        let account = world.random.usize(..world.accounts.len());
        let duration = world.random.i64(0..5000);
        let is_hosting = world.hosts[host].engine.is_some() && !world.hosts[host].is_draining;
        let has_successor = world.agenda.values().any(|event| matches!(event, Event::Takeover));
        self.faults += 1;
        match world.random.u8(..11) {
            0 => world.database_back_at = world.database_back_at.max(world.now + duration),
            1 => world.repeats_events ^= true,
            2 => {
                world.disconnect(host, account, duration);
                self.lose_or_delay(host);
            }
            3 => world.disconnect(host, account, duration / 50),
            4 => drop(self.refuse_account()),
            5 => self.heal(),
            _ if !is_hosting || has_successor => self.faults -= 1,
            // The host crashes, or freezes for good, with its last requests on their way.
            6 | 7 => {
                world.hosts[host].engine = None;
                world.plan(world.now + duration, Event::Takeover);
                self.lose_or_delay(host);
            }
            // The host goes on after losing its lease, as in a paused machine. Only the generation stops it.
            8 => world.plan(world.now + duration / 50, Event::Takeover),
            9 => world.hand_over(),
            // The host's connection to Postgres ends, and it confirms its generation later.
            _ => {
                world.deliver(world.now, host, Input::Unconfirmed);
                world.deliver(world.now + duration, host, Input::Confirmed);
            }
        }
    }

    /// Loses or delays what the host has sent and has not arrived.
    fn lose_or_delay(&mut self, sender: usize) {
        let is_senders = |_: &_, event: &mut Event| match event {
            Event::Arrival { host, .. } | Event::Commit { host, .. } => *host == sender,
            _ => false,
        };
        let world = &mut self.world;
        let is_gone = world.hosts[sender].engine.is_none();
        for ((at, _), event) in world.agenda.extract_if(.., is_senders).collect::<Vec<_>>() {
            let is_cut_off = match &event {
                Event::Arrival { account, session, .. } => !world.is_current(sender, *account, *session),
                _ => false,
            };
            if !is_gone && !is_cut_off {
                world.plan(at, event);
            } else if world.random.bool() {
                if let Event::Arrival { account, command: Command::Send(_, _, request), .. } = &event
                    && let Request::Protect { position, .. } = request
                {
                    self.changed_levels.push((*account, *position));
                }
                let delay = world.random.i64(0..LONGEST_DELAY);
                world.plan(at + delay, event);
            }
        }
    }

    pub fn set_mode(&mut self, mode: Mode) {
        self.world.mode = mode;
        self.world.reconfigure();
    }
}
