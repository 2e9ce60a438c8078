//! What each destination would do if the source traded now. It only reads from the brokers.

use std::collections::BTreeMap;

use cfleet_api_types::{Destination, PreviewOrder, PreviewQuery, PreviewResult, Profile, ProfileId};
use cfleet_copy_engine::{
    Catalog, Entry, HypotheticalTrade, Input, Mode, Party, PathTag, Preview, Side, Status, Volume,
};
use chrono::Utc;
use futures_util::future::join_all;
use rust_decimal::Decimal;

use crate::brokers;
use crate::limits::RateLimitKey;
use crate::service::{Caller, Error, Result, Service};

impl Service {
    /// Asks the engine what it would do with a hypothetical trade. A stopped profile answers as if it were running,
    /// so that rules can be tried before a start.
    pub async fn preview(
        &self,
        caller: &Caller,
        id: ProfileId,
        query: PreviewQuery,
    ) -> Result<Vec<PreviewResult>> {
        let Profile { source, state, destinations, .. } = self.profile(caller, id).await?;
        self.context.rate_limiter.admit(RateLimitKey::Broker, caller.address)?;
        let origin = self.session(&source).await?;
        let catalog = origin.catalog().await.map_err(brokers::Error::from)?;
        let symbol_info = catalog.find(&query.symbol, "symbol", "source")?;
        let side = query.side.unwrap_or(Side::Buy);
        let volume = symbol_info.at_most(query.lots.unwrap_or(Decimal::ONE));
        if !(symbol_info.min..=symbol_info.max).contains(&volume) || volume <= Volume::ZERO {
            let min = symbol_info.lots(symbol_info.min);
            let max = symbol_info.lots(symbol_info.max);
            return Err(Error::Invalid(format!("lots: the source trades from {min} to {max}")));
        }
        let price = origin.spot(symbol_info.id).await.map_err(brokers::Error::from)?.price(side);
        let PreviewQuery { stop_pips, target_pips, label, .. } = query;
        let now = Utc::now();
        let trade = HypotheticalTrade {
            symbol_info,
            side,
            volume,
            price,
            stop_pips,
            target_pips,
            label: label.map(|label| label.to_string()).unwrap_or_default(),
        };
        let engine_destinations =
            destinations.iter().map(|Destination { id, account, rules, state, watch, .. }| {
                cfleet_copy_engine::Destination {
                    id: *id,
                    path: PathTag::of(source.trader_id, account.trader_id),
                    rules: rules.clone(),
                    mode: *state,
                    since: now,
                    watch: watch.clone(),
                    watch_epoch: 0,
                }
            });
        let mode = if state == Mode::Stopped { Mode::Running } else { state };
        let mut preview = Preview::new(mode, engine_destinations.collect(), trade, now);

        let log_in = async |one: &Destination| {
            (Party::Destination(one.id), self.session(&one.account).await.map_err(|error| error.to_string()))
        };
        let mut sessions = BTreeMap::from_iter(join_all(destinations.iter().map(log_in)).await);
        sessions.insert(Party::Source, Ok(origin));
        let mut catalogs = BTreeMap::new();
        let mut problems = BTreeMap::new();
        // The engine does no I/O, so it is asked what it needs to read until it has decided for every destination.
        while let read_requests = preview.read_requests()
            && !read_requests.is_empty()
        {
            let read = async |read_request: &cfleet_copy_engine::ReadRequest| {
                sessions[&read_request.party()]
                    .clone()?
                    .read(*read_request)
                    .await
                    .map_err(|error| error.to_string())
            };
            for (read_request, outcome) in
                read_requests.iter().zip(join_all(read_requests.iter().map(read)).await)
            {
                if let Ok(Input::Snapshot(party, _, Ok(snapshot))) = &outcome {
                    catalogs.insert(*party, snapshot.catalog.clone());
                }
                preview.take(outcome.unwrap_or_else(|problem| {
                    problems.insert(read_request.party(), problem.clone());
                    read_request.failed(problem)
                }));
            }
        }
        let result_for = |Destination { id, account, .. }| {
            let entry = preview.decisions.get(&id);
            let party = Party::Destination(id);
            let problem = || problems.get(&party).or(problems.get(&Party::Source)).cloned();
            PreviewResult {
                destination_id: id,
                account,
                status: entry.map(|entry| entry.status),
                cause: entry.and_then(|entry| entry.cause),
                order: entry.zip(catalogs.get(&party)).and_then(|(entry, catalog)| order(entry, catalog)),
                reason: entry.map_or_else(problem, |entry| entry.reason.clone()).unwrap_or_default(),
            }
        };
        Ok(destinations.into_iter().map(result_for).collect())
    }
}

fn order(entry: &Entry, catalog: &Catalog) -> Option<PreviewOrder> {
    if entry.status == Status::Skipped {
        return None;
    }
    let lots = catalog.named(&entry.symbol)?.lots(entry.volume);
    Some(PreviewOrder { side: entry.side, symbol: entry.symbol.clone(), lots, volume: entry.volume.units() })
}
