//! Reads an account's funds, positions and deals from its broker, and stores them. Any replica may do so at any time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cfleet_api_types::{AccountPosition, BrokerAccount};
use cfleet_copy_engine::{BalanceVersion, Catalog, Label, PathTag, Position, Snapshot, Time};
use cfleet_ctrader_open_api::{Account, AccountDeal, Result as BrokerResult, Valuation};
use cfleet_types::{between, one_line};
use tokio::time::{Instant, sleep, timeout};

use super::Brokers;
use crate::decide::history::HistoryCursor;
use crate::store::{self, FigureState, Reading, Store, StoredDeal, StoredPosition};

/// How often the positions are read again if one opens or closes while they are being read.
const TRIES: usize = 3;
/// How long a refresh waits for a reading that is under way. It then leaves the work to that one.
const TURN_TIMEOUT: Duration = Duration::from_secs(5);
const PAUSE_FOR_LATE_DEAL: Duration = Duration::from_secs(1);

/// Why a reading has failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("The broker cannot be read: {0}")]
    Broker(#[from] super::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
}

impl From<cfleet_ctrader_open_api::Error> for Error {
    fn from(error: cfleet_ctrader_open_api::Error) -> Self {
        Self::Broker(error.into())
    }
}

/// The stored figures of one account.
pub struct Figures<'a> {
    pub brokers: &'a Brokers,
    pub store: &'a Store,
    pub account: &'a BrokerAccount,
}

/// An account's open positions with their profits, as the broker has stated them.
#[derive(Clone)]
pub struct AccountStatement {
    asked_at: Instant,
    pub snapshot: Snapshot,
    pub valuation: Valuation,
}

impl AccountStatement {
    /// Reads the positions and their profits, so that both are of the same moment if that can be had.
    async fn read(session: &Account) -> BrokerResult<Self> {
        let mut tries = 1;
        loop {
            let statement = Self::read_once(session).await?;
            if tries == TRIES || statement.is_of_one_moment() {
                return Ok(statement);
            }
            tries += 1;
        }
    }

    /// Reads the positions and their profits side by side. One may open or close between the two answers.
    pub async fn read_once(session: &Account) -> BrokerResult<Self> {
        let asked_at = Instant::now();
        let (snapshot, valuation) = tokio::try_join!(session.snapshot(None), session.valuation())?;
        Ok(Self { asked_at, snapshot, valuation })
    }

    fn is_of_one_moment(&self) -> bool {
        let listed = BTreeSet::from_iter(self.snapshot.positions.iter().map(|position| position.id));
        listed.iter().eq(self.valuation.profits.keys())
    }
}

/// What has been read of an account's history.
struct History {
    deals: Vec<AccountDeal>,
    cursor: HistoryCursor,
    problem: Option<String>,
}

impl Figures<'_> {
    /// Logs in and reads the account, unless its figures are no older than `max_age`. A failure is stored with them.
    pub async fn refresh(&self, max_age: Duration) {
        let refresh = async {
            let Ok(_turn) = timeout(TURN_TIMEOUT, self.brokers.readings.take(self.account.id)).await else {
                return Ok(());
            };
            let state = self.store.figure_state(self.account.id).await?;
            let is_fresh = state.read_at.is_some_and(|at| between(at, state.now) <= max_age);
            if is_fresh && !state.history.is_some_and(HistoryCursor::lacks_a_deal) {
                return Ok(());
            }
            let began = state.now;
            let read = async {
                let token = self.store.tokens_of(self.account.id).await?.tokens.access_token;
                let (session, _) = self.brokers.log_in(self.account, &token).await?;
                for _ in 0..TRIES {
                    if !self.read_in_turn(&session, &[], None).await?.history.lacks_a_deal() {
                        break;
                    }
                    sleep(PAUSE_FOR_LATE_DEAL).await;
                }
                Ok::<_, Error>(())
            };
            match read.await {
                Ok(()) => Ok(()),
                Err(error) => {
                    self.store
                        .record_failed_reading(self.account.id, began, &one_line(&error.to_string()))
                        .await
                }
            }
        };
        if let Err::<(), store::Error>(error) = refresh.await {
            tracing::warn!(account = %self.account.id, "cannot refresh an account's figures: {error}");
        }
    }

    /// Reads the account now, and returns what was stored. `reported` are deals that have come as events, and
    /// `recent` is a statement that the caller has just read, which saves asking for it again.
    pub async fn read(
        &self,
        session: &Account,
        reported: &[AccountDeal],
        recent: Option<AccountStatement>,
    ) -> Result<Reading, Error> {
        let _turn = self.brokers.readings.take(self.account.id).await;
        self.read_in_turn(session, reported, recent).await
    }

    async fn read_in_turn(
        &self,
        session: &Account,
        reported: &[AccountDeal],
        recent: Option<AccountStatement>,
    ) -> Result<Reading, Error> {
        let mut state = self.store.figure_state(self.account.id).await?;
        let AccountStatement { snapshot: Snapshot { catalog, positions, .. }, valuation, .. } = match recent {
            // A reading is dated by when the broker was asked, so that it never replaces a later one.
            Some(statement) if statement.is_of_one_moment() => {
                state.now -= statement.asked_at.elapsed();
                statement
            }
            _ => AccountStatement::read(session).await?,
        };
        let version = valuation.funds.balance_version;
        let mut history = History {
            deals: reported.to_vec(),
            cursor: state.history.unwrap_or(HistoryCursor::first(state.now)),
            problem: None,
        };
        // An opening deal leaves the balance as it is, and is needed to tell whose the position is.
        let has_new_position = positions.iter().any(|position| !state.known_positions.contains(&position.id));
        if (has_new_position || !history.cursor.covers(version))
            && let Err(error) = self.read_history(session, &mut history, &positions, version, state.now).await
        {
            history.problem = Some(one_line(&format!("The latest deals are missing. {error}")));
        }
        let mut stored = BTreeMap::new();
        for deal in &history.deals {
            let position = stored.entry(deal.position).or_insert_with(|| position_of_deal(deal, &catalog));
            position.label = position.label.take().or(deal.label.clone());
        }
        stored.extend(
            positions.iter().map(|position| (position.id, open_position(position, &catalog, &valuation))),
        );
        let reading = Reading {
            at: state.now,
            funds: valuation.funds,
            positions: stored.into_values().map(|position| self.with_profile(position, &state)).collect(),
            deals: history.deals.iter().map(|deal| stored_deal(deal, &catalog)).collect(),
            history: history.cursor,
            problem: history.problem,
        };
        self.store.record_reading(self.account.id, &reading).await?;
        Ok(reading)
    }

    /// Adds the deals since the cursor to `history`, oldest first, and moves the cursor as far as they are complete.
    async fn read_history(
        &self,
        session: &Account,
        history: &mut History,
        open: &[Position],
        version: Option<BalanceVersion>,
        now: Time,
    ) -> Result<(), Error> {
        let cursor = history.cursor.before_reading(version);
        let listing = session.deals_since(cursor.since).await?;
        // An event has the label, which the list lacks.
        let mut by_id = BTreeMap::from_iter(
            listing.items.into_iter().chain(history.deals.clone()).map(|deal| (deal.fill.id, deal)),
        );
        self.find_labels(session, &mut by_id.values_mut().collect::<Vec<_>>(), open).await?;
        history.deals = by_id.into_values().collect();
        if let Some(since) = listing.unread_from {
            history.cursor = HistoryCursor {
                since,
                version: None,
                waiting_since: Some(now),
                first_version: None,
                ..cursor
            };
            history.problem = Some("Its deals are still being read".into());
            return Ok(());
        }
        let mut found =
            BTreeSet::from_iter(history.deals.iter().filter_map(|deal| deal.fill.balance_version));
        if !cursor.is_explained_by(&found, version) {
            found.extend(
                session.transfers(cursor.since).await?.iter().map(|transfer| transfer.balance_version),
            );
        }
        history.cursor = cursor.after(&found, version, now);
        if history.cursor.lacks_a_deal() {
            history.problem = Some("The broker has yet to list the latest change of the balance".into());
        }
        Ok(())
    }

    /// Gives labels to the deals of positions that have come and gone unseen, from the orders that opened those.
    async fn find_labels(
        &self,
        session: &Account,
        deals: &mut [&mut AccountDeal],
        open: &[Position],
    ) -> Result<(), Error> {
        let mut unseen =
            BTreeSet::from_iter(deals.iter().filter(|deal| deal.closing.is_none()).map(|deal| deal.position));
        let labelled = deals.iter().filter(|deal| deal.label.is_some()).map(|deal| deal.position);
        for known in labelled.chain(open.iter().map(|position| position.id)) {
            unseen.remove(&known);
        }
        if unseen.is_empty() {
            return Ok(());
        }
        let unknown = BTreeSet::from_iter(
            self.store.unknown_positions(self.account.id, &Vec::from_iter(unseen)).await?,
        );
        let first =
            deals.iter().filter(|deal| unknown.contains(&deal.position)).map(|deal| deal.fill.at).min();
        let Some(first) = first else { return Ok(()) };
        let orders = session.orders_since(first - chrono::TimeDelta::minutes(1)).await?.items;
        let labels = BTreeMap::from_iter(
            orders.into_iter().filter(|order| !order.is_closing).map(|order| (order.id, order.label)),
        );
        for deal in deals.iter_mut().filter(|deal| deal.label.is_none()) {
            deal.label = labels.get(&deal.order).cloned();
        }
        Ok(())
    }

    /// Names the profile whose copy the position is, if its label shows that.
    fn with_profile(&self, position: StoredPosition, state: &FigureState) -> StoredPosition {
        let label = position.label.as_deref().unwrap_or_default();
        let is_copy_from =
            |source| Label::parse(label, PathTag::of(source, self.account.trader_id)).is_some();
        let (profile_id, owner) = state
            .copying
            .iter()
            .find(|(_, _, source)| is_copy_from(*source))
            .map(|(id, name, _)| (*id, name.clone()))
            .unzip();
        // Postgres stores no NUL, and a label is any text that a bot has chosen.
        StoredPosition { profile_id, owner, label: position.label.as_deref().map(one_line), ..position }
    }
}

fn symbol_name(catalog: &Catalog, id: cfleet_copy_engine::SymbolId) -> String {
    catalog.get(id).map_or_else(|| format!("symbol {}", id.0), |info| info.name.clone())
}

fn open_position(position: &Position, catalog: &Catalog, valuation: &Valuation) -> StoredPosition {
    let Position { id, symbol, side, volume, price, protection, opened_at, .. } = *position;
    let present = AccountPosition {
        id,
        symbol: symbol_name(catalog, symbol),
        side,
        volume: volume.units(),
        lots: catalog.get(symbol).map(|info| info.lots(volume)),
        price,
        stop_loss: protection.stop_loss,
        take_profit: protection.take_profit,
        profit: valuation.profits.get(&id).copied(),
        label: one_line(&position.label),
        opened_at,
        attribution: None,
    };
    StoredPosition {
        id,
        symbol: present.symbol.clone(),
        side,
        volume: Some(present.volume),
        pip: catalog.get(symbol).map(|info| info.pip),
        label: Some(position.label.clone()),
        opened_at: Some(opened_at),
        present: Some(present),
        profile_id: None,
        owner: None,
    }
}

/// Describes a position that is not open by the earliest of its deals that has been read.
fn position_of_deal(deal: &AccountDeal, catalog: &Catalog) -> StoredPosition {
    let opening = deal.closing.is_none().then_some(deal.fill);
    StoredPosition {
        id: deal.position,
        symbol: symbol_name(catalog, deal.symbol),
        side: opening.map_or(deal.fill.side.opposite(), |fill| fill.side),
        volume: opening.map(|fill| fill.volume.units()),
        pip: catalog.get(deal.symbol).map(|info| info.pip),
        label: None,
        opened_at: opening.map(|fill| fill.at),
        present: None,
        profile_id: None,
        owner: None,
    }
}

fn stored_deal(
    AccountDeal { fill, order, ordered, position, symbol, closing, .. }: &AccountDeal,
    catalog: &Catalog,
) -> StoredDeal {
    StoredDeal {
        id: fill.id,
        order_id: *order,
        position_id: *position,
        side: fill.side,
        volume: fill.volume.units(),
        ordered_volume: ordered.units(),
        lots: catalog.get(*symbol).map(|info| info.lots(fill.volume)),
        price: fill.price,
        at: fill.at,
        entry_price: closing.and_then(|closing| closing.entry_price),
        gross: closing.map(|closing| closing.gross),
        swap: closing.map(|closing| closing.swap),
        commission: closing.map(|closing| closing.commission),
        conversion_fee: closing.map(|closing| closing.conversion_fee),
        balance_version: fill.balance_version,
    }
}
