//! The routes for a user's accounts, cBots and parameter sets.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use cfleet_api_types::{
    Account, Cbot, Inspect, Inspection, NewAccount, NewCbot, NewPassword, Page, PageQuery, ParameterSet,
    SavedParameterSet,
};
use cfleet_runtime::http::{Path, Query};
use cfleet_types::{HumanDuration, MIB, Name};
use utoipa_axum::routes;

use super::body::Input;
use super::extract::Key;
use super::{Reply, Routes, Shared};
use crate::service::Caller;

/// The limit of an upload's body, which has room for the largest file in base64.
const MAX_UPLOAD_BYTES: usize = 48 * MIB;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(accounts, add_account))
        .routes(routes!(account, delete_account))
        .routes(routes!(set_password))
        .routes(routes!(cbots, add_cbot))
        .routes(routes!(cbot, delete_cbot))
        .routes(routes!(pin_cbot, unpin_cbot))
        .routes(routes!(inspect_cbot))
        .routes(routes!(parameter_sets))
        .routes(routes!(parameter_set, save_parameter_set, delete_parameter_set))
}

/// Lists the cTrader accounts that the caller has stored for runs and backtests.
#[utoipa::path(
    get,
    path = "/api/accounts",
    params(PageQuery),
    responses((status = OK, body = Page<Account>))
)]
async fn accounts(
    State(service): Shared,
    caller: Caller,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<Account>>> {
    Ok(Json(service.accounts(&caller, &page).await?))
}

/// Stores a cTrader account for runs and backtests.
///
/// The password is needed only for the first account of a cTID. This does not link the account for copy trading.
#[utoipa::path(
    post,
    path = "/api/accounts",
    params(Key),
    request_body = NewAccount,
    responses((status = CREATED, body = Account))
)]
async fn add_account(
    State(service): Shared,
    caller: Caller,
    Key(key): Key,
    Input(request): Input<NewAccount>,
) -> Reply<(StatusCode, Json<Account>)> {
    Ok((StatusCode::CREATED, Json(service.add_account(&caller, request, key).await?)))
}

/// Returns one account, by its id, number or name.
#[utoipa::path(get, path = "/api/accounts/{id}", responses((status = OK, body = Account)))]
async fn account(State(service): Shared, caller: Caller, Path(id): Path<Name>) -> Reply<Json<Account>> {
    Ok(Json(service.account(&caller, id.as_str()).await?))
}

/// Deletes a stored account.
///
/// It gets 409 while an unfinished instance, sweep or rollout uses the account.
#[utoipa::path(delete, path = "/api/accounts/{id}", responses((status = NO_CONTENT)))]
async fn delete_account(State(service): Shared, caller: Caller, Path(id): Path<Name>) -> Reply<StatusCode> {
    service.delete_account(&caller, id.as_str()).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Replaces the stored password of the account's cTID.
#[utoipa::path(
    put,
    path = "/api/accounts/{id}/password",
    request_body = NewPassword,
    responses((status = NO_CONTENT))
)]
async fn set_password(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<Name>,
    Input(request): Input<NewPassword>,
) -> Reply<StatusCode> {
    service.set_password(&caller, id.as_str(), &request.password).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Lists the uploaded versions of the caller's cBots, newest first.
#[utoipa::path(get, path = "/api/cbots", params(PageQuery), responses((status = OK, body = Page<Cbot>)))]
async fn cbots(
    State(service): Shared,
    caller: Caller,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<Cbot>>> {
    Ok(Json(service.cbots(&caller, &page).await?))
}

/// Uploads a version of a cBot.
///
/// This is safe to repeat, because the same name and content are stored only once.
#[utoipa::path(post, path = "/api/cbots", request_body = NewCbot, responses((status = CREATED, body = Cbot)))]
async fn add_cbot(
    State(service): Shared,
    caller: Caller,
    Input(request): Input<NewCbot, MAX_UPLOAD_BYTES>,
) -> Reply<(StatusCode, Json<Cbot>)> {
    Ok((StatusCode::CREATED, Json(service.add_cbot(&caller, request).await?)))
}

/// Returns a version of a cBot by its id or as `name@version`, or by its name the pinned or latest version.
#[utoipa::path(get, path = "/api/cbots/{id}", responses((status = OK, body = Cbot)))]
async fn cbot(State(service): Shared, caller: Caller, Path(id): Path<Name>) -> Reply<Json<Cbot>> {
    Ok(Json(service.cbot(&caller, id.as_str()).await?))
}

/// Deletes one version of a cBot.
///
/// It gets 409 while an unfinished instance, sweep or rollout uses that version.
#[utoipa::path(delete, path = "/api/cbots/{id}", responses((status = NO_CONTENT)))]
async fn delete_cbot(State(service): Shared, caller: Caller, Path(id): Path<Name>) -> Reply<StatusCode> {
    service.delete_cbot(&caller, id.as_str()).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Pins a version, so that its name means this version whatever is uploaded later.
#[utoipa::path(put, path = "/api/cbots/{id}/pin", responses((status = OK, body = Cbot)))]
async fn pin_cbot(State(service): Shared, caller: Caller, Path(id): Path<Name>) -> Reply<Json<Cbot>> {
    Ok(Json(service.pin_cbot(&caller, id.as_str()).await?))
}

/// Unpins a cBot. Its name goes on meaning the same version until the next upload.
#[utoipa::path(delete, path = "/api/cbots/{id}/pin", responses((status = NO_CONTENT)))]
async fn unpin_cbot(State(service): Shared, caller: Caller, Path(id): Path<Name>) -> Reply<StatusCode> {
    service.unpin_cbot(&caller, id.as_str()).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Returns the parameters that a cBot declares.
///
/// The first call for a version runs a container, so call again until `metadata` is there. Until then, a token needs
/// the scope `backtest`.
#[utoipa::path(
    post,
    path = "/api/cbots/{id}/inspect",
    request_body = Inspect,
    responses((status = OK, body = Inspection))
)]
async fn inspect_cbot(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<Name>,
    Input(Inspect { tag, wait }): Input<Inspect>,
) -> Reply<Json<Inspection>> {
    let max_wait = wait.unwrap_or(HumanDuration(Duration::ZERO));
    Ok(Json(service.inspect_cbot(&caller, id.as_str(), tag.as_ref(), max_wait).await?))
}

/// Lists a cBot's parameter sets, which all of its versions share.
#[utoipa::path(
    get,
    path = "/api/cbots/{id}/parameter-sets",
    params(PageQuery),
    responses((status = OK, body = Page<SavedParameterSet>))
)]
async fn parameter_sets(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<Name>,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<SavedParameterSet>>> {
    Ok(Json(service.parameter_sets(&caller, id.as_str(), &page).await?))
}

/// Returns one parameter set, without the values of its secret parameters.
#[utoipa::path(
    get,
    path = "/api/cbots/{id}/parameter-sets/{name}",
    responses((status = OK, body = SavedParameterSet))
)]
async fn parameter_set(
    State(service): Shared,
    caller: Caller,
    Path((id, name)): Path<(Name, Name)>,
) -> Reply<Json<SavedParameterSet>> {
    Ok(Json(service.parameter_set(&caller, id.as_str(), &name).await?))
}

/// Saves a parameter set, and replaces any set of this name.
///
/// Instances keep the values that they were submitted with.
#[utoipa::path(
    put,
    path = "/api/cbots/{id}/parameter-sets/{name}",
    request_body = ParameterSet,
    responses((status = OK, body = SavedParameterSet))
)]
async fn save_parameter_set(
    State(service): Shared,
    caller: Caller,
    Path((id, name)): Path<(Name, Name)>,
    Input(set): Input<ParameterSet>,
) -> Reply<Json<SavedParameterSet>> {
    Ok(Json(service.save_parameter_set(&caller, id.as_str(), &name, set).await?))
}

/// Deletes a parameter set.
#[utoipa::path(delete, path = "/api/cbots/{id}/parameter-sets/{name}", responses((status = NO_CONTENT)))]
async fn delete_parameter_set(
    State(service): Shared,
    caller: Caller,
    Path((id, name)): Path<(Name, Name)>,
) -> Reply<StatusCode> {
    service.delete_parameter_set(&caller, id.as_str(), &name).await?;
    Ok(StatusCode::NO_CONTENT)
}
