//! The consent page, the token service, and the controls that tests use.

use std::collections::HashMap;

use axum::extract::{Path, Query, RawQuery, State};
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::oauth::Consent;
use super::{CLIENT_ID, CLIENT_SECRET, Fault, Shared, now};
use crate::brokers::BROKERS;
use crate::{Account, Act, Conditions, Variant};

type Parameters = Query<HashMap<String, String>>;

/// A new price for a symbol as Alpha names it.
#[derive(Serialize, Deserialize)]
pub struct Quote {
    pub market: String,
    pub price: f64,
}

pub fn routes(simulator: Shared) -> Router {
    Router::new()
        .route("/consent/", get(consent))
        .route("/token", get(token))
        .route("/tally", get(async |State(simulator): State<Shared>| Json(simulator.lock().tally.clone())))
        .route("/faults", post(inject))
        .route("/accounts/{number}", get(ledger))
        .route("/accounts/{number}/acts", post(act))
        .route("/accounts/{number}/whims", post(random_action))
        .route("/accounts/{number}/conditions", post(set_conditions))
        .route("/accounts/{number}/variant", post(set_variant))
        .route("/accounts/{number}/balance", post(set_balance))
        .route("/accounts/{number}/transfers", post(transfer))
        .route("/accounts/{number}/swaps", post(charge_swap))
        .route("/accounts/{number}/quotes", post(quote))
        .with_state(simulator)
}

/// Choosing a `ctid` stands for logging in as it and granting access.
async fn consent(
    State(simulator): State<Shared>,
    Query(query): Parameters,
    RawQuery(raw): RawQuery,
) -> Response {
    let given = |key| query.get(key).map_or("", String::as_str);
    let Some(mut target) =
        url::Url::parse(given("redirect_uri")).ok().filter(|_| given("client_id") == CLIENT_ID)
    else {
        return (StatusCode::BAD_REQUEST, "bad client_id or redirect_uri").into_response();
    };
    if given("ctid").is_empty() {
        let pairs: Vec<_> =
            url::form_urlencoded::parse(raw.unwrap_or_default().as_bytes()).into_owned().collect();
        let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        let links = BROKERS
            .iter()
            .map(|broker| format!("<li><a href='?{query}&ctid={}'>{}</a>", broker.ctid, broker.name));
        return Html(format!(
            "<h1>Grant access to simulated accounts</h1><ul>{}</ul>",
            String::from_iter(links)
        ))
        .into_response();
    }
    let consent = Consent { ctid: given("ctid").to_owned(), can_trade: given("scope") == "trading" };
    target
        .query_pairs_mut()
        .append_pair("code", &simulator.lock().authority.code(consent, given("redirect_uri"), now()));
    Redirect::to(target.as_str()).into_response()
}

async fn token(State(simulator): State<Shared>, Query(query): Parameters) -> Response {
    let given = |key| query.get(key).map_or("", String::as_str);
    let mut simulator = simulator.lock();
    if simulator.tally.armed.contains(&Fault::TokenOutage) {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    }
    let pair = match given("grant_type") {
        _ if (given("client_id"), given("client_secret")) != (CLIENT_ID, CLIENT_SECRET) => None,
        "authorization_code" => simulator.authority.redeem(given("code"), given("redirect_uri"), now()),
        "refresh_token" => {
            let pair = simulator.authority.refresh(given("refresh_token"), now());
            *if pair.is_some() { &mut simulator.tally.refreshes } else { &mut simulator.tally.denials } += 1;
            simulator.review_logins(now());
            if simulator.take_armed(&[Fault::LoseTokens]).is_some() {
                return StatusCode::BAD_GATEWAY.into_response();
            }
            pair
        }
        _ => None,
    };
    let denial = json!({"errorCode": "ACCESS_DENIED", "description": "The credentials are not valid"});
    Json(pair.map_or(denial, |pair| json!(pair))).into_response()
}

async fn inject(State(simulator): State<Shared>, Json(fault): Json<Fault>) {
    let mut simulator = simulator.lock();
    simulator.inject(fault, now());
    simulator.settle(now());
}

async fn ledger(State(simulator): State<Shared>, Path(number): Path<i64>) -> Response {
    on_account(&simulator, number, |account| account.ledger())
}

async fn act(State(simulator): State<Shared>, Path(number): Path<i64>, Json(act): Json<Act>) -> Response {
    simulator.lock().start_timing();
    on_account(&simulator, number, |account| account.act(&act))
}

async fn random_action(
    State(simulator): State<Shared>,
    Path(number): Path<i64>,
    Json(seed): Json<u64>,
) -> Response {
    on_account(&simulator, number, |account| {
        account.act(&account.random_action(&mut fastrand::Rng::with_seed(seed), now()))
    })
}

async fn set_conditions(
    State(simulator): State<Shared>,
    Path(number): Path<i64>,
    Json(new): Json<Conditions>,
) -> Response {
    on_account(&simulator, number, |account| account.conditions = new)
}

async fn set_variant(
    State(simulator): State<Shared>,
    Path(number): Path<i64>,
    Json(new): Json<Variant>,
) -> Response {
    on_account(&simulator, number, |account| account.variant = new)
}

async fn transfer(
    State(simulator): State<Shared>,
    Path(number): Path<i64>,
    Json(cents): Json<i64>,
) -> Response {
    on_account(&simulator, number, |account| account.transfer(cents))
}

async fn charge_swap(
    State(simulator): State<Shared>,
    Path(number): Path<i64>,
    Json(cents): Json<i64>,
) -> Response {
    on_account(&simulator, number, |account| account.charge_swap(cents))
}

/// Sets the balance. The difference counts as a fee or a dividend, and so as a loss or a profit.
async fn set_balance(
    State(simulator): State<Shared>,
    Path(number): Path<i64>,
    Json(cents): Json<i64>,
) -> Response {
    on_account(&simulator, number, |account| account.adjust_balance(cents - account.balance))
}

async fn quote(
    State(simulator): State<Shared>,
    Path(number): Path<i64>,
    Json(quote): Json<Quote>,
) -> Response {
    simulator.lock().quoted_accounts.insert(number);
    simulator.lock().start_timing();
    on_account(&simulator, number, |account| account.set_price(&quote.market, quote.price))
}

fn on_account<T: Serialize>(
    simulator: &Shared,
    number: i64,
    work: impl FnOnce(&mut Account) -> T,
) -> Response {
    let mut simulator = simulator.lock();
    let Some(index) = simulator.accounts.iter().position(|account| account.number == number) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let outcome = work(simulator.accounts[index].at(now()));
    simulator.settle_account(index, now());
    Json(outcome).into_response()
}
