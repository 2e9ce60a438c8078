//! The routes for the figures of linked accounts, their guards and their profit.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use cfleet_api_types::{
    ClosedTrade, Drift, DriftQuery, EquitySample, Follower, HistoryQuery, NewDrift, Page, PageQuery,
    ProfileId, ProfitQuery, ProfitReport, TradeFilter, TradingAccount, TradingAccountFilter, WatchSettings,
};
use cfleet_runtime::http::{Path, Query};
use cfleet_types::{InstanceId, Name};
use utoipa_axum::routes;

use super::body::Input;
use super::{Reply, Routes, Shared};
use crate::service::{Caller, Freshness};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(trading_accounts))
        .routes(routes!(trading_account))
        .routes(routes!(watch_account, unwatch_account))
        .routes(routes!(reset_account_guards))
        .routes(routes!(closed_trades))
        .routes(routes!(equity_history))
        .routes(routes!(profit))
        .routes(routes!(followers))
        .routes(routes!(drift, begin_drift))
}

/// Lists the caller's accounts that are watched or being flattened, with their figures and positions.
#[utoipa::path(
    get,
    path = "/api/trading-accounts",
    params(TradingAccountFilter),
    responses((status = OK, body = Page<TradingAccount>))
)]
async fn trading_accounts(
    State(service): Shared,
    caller: Caller,
    Query(filter): Query<TradingAccountFilter>,
) -> Reply<Json<Page<TradingAccount>>> {
    Ok(Json(service.trading_accounts(&caller, &filter).await?))
}

/// Returns the figures and positions of a linked account, by its number or id.
///
/// The broker is asked if its last answer is over 5 seconds old. If it does not answer, `problem` says so.
#[utoipa::path(get, path = "/api/trading-accounts/{login}", responses((status = OK, body = TradingAccount)))]
async fn trading_account(
    State(service): Shared,
    caller: Caller,
    Path(login): Path<Name>,
) -> Reply<Json<TradingAccount>> {
    Ok(Json(service.trading_account(&caller, login.as_str(), Freshness::Current).await?))
}

/// Watches a linked account, or replaces the settings of its watch.
///
/// A new limit that is reached already is refused.
#[utoipa::path(
    put,
    path = "/api/trading-accounts/{login}/watch",
    request_body = WatchSettings,
    responses((status = OK, body = TradingAccount))
)]
async fn watch_account(
    State(service): Shared,
    caller: Caller,
    Path(login): Path<Name>,
    Input(settings): Input<WatchSettings>,
) -> Reply<Json<TradingAccount>> {
    Ok(Json(service.watch_account(&caller, login.as_str(), settings).await?))
}

/// Ends the watch on an account, and with it the guards.
///
/// It gets 409 while the account is locked out.
#[utoipa::path(delete, path = "/api/trading-accounts/{login}/watch", responses((status = NO_CONTENT)))]
async fn unwatch_account(
    State(service): Shared,
    caller: Caller,
    Path(login): Path<Name>,
) -> Reply<StatusCode> {
    service.unwatch_account(&caller, login.as_str()).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Lifts a watched account's lock-outs, and measures its losses from the present funds.
#[utoipa::path(
    post,
    path = "/api/trading-accounts/{login}/reset-guards",
    responses((status = OK, body = TradingAccount))
)]
async fn reset_account_guards(
    State(service): Shared,
    caller: Caller,
    Path(login): Path<Name>,
) -> Reply<Json<TradingAccount>> {
    Ok(Json(service.reset_account_guards(&caller, login.as_str()).await?))
}

/// Lists an account's stored closing deals, newest first.
#[utoipa::path(
    get,
    path = "/api/trading-accounts/{login}/trades",
    params(TradeFilter, PageQuery),
    responses((status = OK, body = Page<ClosedTrade>))
)]
async fn closed_trades(
    State(service): Shared,
    caller: Caller,
    Path(login): Path<Name>,
    Query(filter): Query<TradeFilter>,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<ClosedTrade>>> {
    Ok(Json(service.closed_trades(&caller, login.as_str(), &filter, &page).await?))
}

/// Returns up to about 600 samples of an account's equity, oldest first.
#[utoipa::path(
    get,
    path = "/api/trading-accounts/{login}/equity",
    params(HistoryQuery),
    responses((status = OK, body = Page<EquitySample>))
)]
async fn equity_history(
    State(service): Shared,
    caller: Caller,
    Path(login): Path<Name>,
    Query(query): Query<HistoryQuery>,
) -> Reply<Json<Page<EquitySample>>> {
    Ok(Json(service.equity_history(&caller, login.as_str(), &query).await?))
}

/// Reports profit by bot, account, symbol or day.
#[utoipa::path(get, path = "/api/pnl", params(ProfitQuery), responses((status = OK, body = ProfitReport)))]
async fn profit(
    State(service): Shared,
    caller: Caller,
    Query(query): Query<ProfitQuery>,
) -> Reply<Json<ProfitReport>> {
    Ok(Json(service.profit(&caller, &query, Freshness::Current).await?))
}

/// Says for each destination of a profile whether it is in sync, with its equity, profit and headroom.
#[utoipa::path(get, path = "/api/copy/profiles/{id}/status", responses((status = OK, body = Page<Follower>)))]
async fn followers(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<ProfileId>,
) -> Reply<Json<Page<Follower>>> {
    Ok(Json(service.followers(&caller, id, Freshness::Current).await?))
}

/// Compares a run's live trades with those of the backtests that were last queued for that.
#[utoipa::path(get, path = "/api/instances/{id}/drift", params(DriftQuery), responses((status = OK, body = Drift)))]
async fn drift(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<InstanceId>,
    Query(query): Query<DriftQuery>,
) -> Reply<Json<Drift>> {
    Ok(Json(service.drift(&caller, id, &query).await?))
}

/// Queues a backtest of each of a run's revisions, over the time in which it was live.
#[utoipa::path(
    post,
    path = "/api/instances/{id}/drift",
    request_body = NewDrift,
    responses((status = OK, body = Drift))
)]
async fn begin_drift(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<InstanceId>,
    Input(request): Input<NewDrift>,
) -> Reply<Json<Drift>> {
    Ok(Json(service.begin_drift(&caller, id, request).await?))
}
