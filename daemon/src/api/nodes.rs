//! The routes through which agents register, and through which admins manage nodes.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use cfleet_api_types::{Force, Intake, NewNode, Node, Page, PageQuery, RotateSecret};
use cfleet_protocol::tunnel::{REPLICA_HEADER, TUNNEL_ROUTE, TunnelQuery};
use cfleet_protocol::{Checkup, CheckupReply, Heartbeat, HeartbeatReply, MachineStats, VERSION};
use cfleet_runtime::http::{Body, Path, Query};
use cfleet_runtime::tunnel::Offer;
use cfleet_types::{NodeId, UserId};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::body::Input;
use super::extract::{Address, Key};
use super::{Reply, Routes, Shared};
use crate::service::{Caller, Error, NodeCredential};
use crate::settings::NodesUi;

/// Returns the routes. Hidden ones are left out altogether, so that not even a bad request gives them away.
pub fn routes(shown: NodesUi) -> Routes {
    let for_agents =
        Routes::new().routes(routes!(register)).routes(routes!(check)).route(TUNNEL_ROUTE, get(open_tunnel));
    if shown == NodesUi::Hidden {
        return for_agents;
    }
    for_agents
        .routes(routes!(nodes, add_node))
        .routes(routes!(node, delete_node))
        .routes(routes!(cordon))
        .routes(routes!(drain))
        .routes(routes!(uncordon))
        .routes(routes!(revoke))
        .routes(routes!(rotate_secret))
        .routes(routes!(stats))
        .routes(routes!(clean))
}

/// Registers an agent, which repeats this as its heartbeat.
///
/// The bearer token is the join token, or the node's own secret.
#[utoipa::path(
    post,
    path = "/api/nodes/register",
    request_body = Heartbeat,
    responses((status = OK, body = HeartbeatReply))
)]
async fn register(
    State(service): Shared,
    credential: NodeCredential,
    body: Body,
) -> Reply<Json<HeartbeatReply>> {
    /// The version is read on its own, because another version of the protocol may differ in every other field.
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Versioned {
        protocol_version: Option<i64>,
    }
    if body.json::<Versioned>()?.protocol_version != Some(VERSION.into()) {
        return Err(Error::OtherProtocol.into());
    }
    Ok(Json(service.heartbeat(credential, body.json()?).await?))
}

/// Checks whether an agent could register and be called, without registering it.
///
/// The bearer token is the join token, or the node's own secret.
#[utoipa::path(
    post,
    path = "/api/nodes/check",
    request_body = Checkup,
    responses((status = OK, body = CheckupReply))
)]
async fn check(
    State(service): Shared,
    credential: NodeCredential,
    Address(from): Address,
    body: Body,
) -> Reply<Json<CheckupReply>> {
    Ok(Json(service.check_agent(credential, body.json()?, from).await?))
}

/// Opens an outbound agent's tunnel. OpenAPI cannot describe that, so only `docs/node-protocol.md` does.
async fn open_tunnel(
    State(service): Shared,
    credential: NodeCredential,
    Query(query): Query<TunnelQuery>,
    offer: Offer,
) -> Reply<Response> {
    let granted = offer.reply();
    let is_accepted = service.accept_tunnel(credential, query, offer).await?;
    let reply = if is_accepted { granted } else { StatusCode::NO_CONTENT.into_response() };
    Ok(([(REPLICA_HEADER, service.replica_id().to_string())], reply).into_response())
}

/// Lists the nodes in order of name.
#[utoipa::path(get, path = "/api/nodes", params(PageQuery), responses((status = OK, body = Page<Node>)))]
async fn nodes(
    State(service): Shared,
    caller: Caller,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<Node>>> {
    Ok(Json(service.nodes(&caller, page).await?))
}

/// Adds a manual node, which is one whose agent does not register itself.
#[utoipa::path(
    post,
    path = "/api/nodes",
    params(Key),
    request_body = NewNode,
    responses((status = CREATED, body = Node))
)]
async fn add_node(
    State(service): Shared,
    caller: Caller,
    Key(key): Key,
    Input(request): Input<NewNode>,
) -> Reply<(StatusCode, Json<Node>)> {
    Ok((StatusCode::CREATED, Json(service.add_node(&caller, request, key).await?)))
}

/// Returns one node.
#[utoipa::path(get, path = "/api/nodes/{id}", responses((status = OK, body = Node)))]
async fn node(State(service): Shared, caller: Caller, Path(id): Path<NodeId>) -> Reply<Json<Node>> {
    Ok(Json(service.node(&caller, id).await?))
}

/// Deletes a node.
///
/// A reachable node with unfinished instances needs `force`, which gives those instances up.
#[utoipa::path(delete, path = "/api/nodes/{id}", params(Force), responses((status = NO_CONTENT)))]
async fn delete_node(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<NodeId>,
    Query(Force { force }): Query<Force>,
) -> Reply<StatusCode> {
    service.delete_node(&caller, id, force).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Cordons a node, so that it gets no new work.
#[utoipa::path(post, path = "/api/nodes/{id}/cordon", responses((status = OK, body = Node)))]
async fn cordon(State(service): Shared, caller: Caller, Path(id): Path<NodeId>) -> Reply<Json<Node>> {
    Ok(Json(service.set_scheduling_state(&caller, id, Intake::Cordoned).await?))
}

/// Drains a node.
///
/// It gets no new work, its backtests finish, and its runs are stopped and started elsewhere.
#[utoipa::path(post, path = "/api/nodes/{id}/drain", responses((status = OK, body = Node)))]
async fn drain(State(service): Shared, caller: Caller, Path(id): Path<NodeId>) -> Reply<Json<Node>> {
    Ok(Json(service.set_scheduling_state(&caller, id, Intake::Draining).await?))
}

/// Lets a cordoned or draining node take work again.
#[utoipa::path(post, path = "/api/nodes/{id}/uncordon", responses((status = OK, body = Node)))]
async fn uncordon(State(service): Shared, caller: Caller, Path(id): Path<NodeId>) -> Reply<Json<Node>> {
    Ok(Json(service.set_scheduling_state(&caller, id, Intake::Open).await?))
}

/// Stops trusting a node, and reclaims its work.
#[utoipa::path(post, path = "/api/nodes/{id}/revoke", responses((status = OK, body = Node)))]
async fn revoke(State(service): Shared, caller: Caller, Path(id): Path<NodeId>) -> Reply<Json<Node>> {
    Ok(Json(service.set_scheduling_state(&caller, id, Intake::Revoked).await?))
}

/// Replaces a node's secret.
///
/// A manual node needs `apiSecret`, which its agent must accept already. A discovered node makes its own new secret.
#[utoipa::path(
    post,
    path = "/api/nodes/{id}/rotate-secret",
    request_body = RotateSecret,
    responses((status = OK, body = Node))
)]
async fn rotate_secret(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<NodeId>,
    Input(request): Input<RotateSecret>,
) -> Reply<Json<Node>> {
    Ok(Json(service.rotate_secret(&caller, id, request.api_secret).await?))
}

/// Asks a node for the present load of its machine.
#[utoipa::path(get, path = "/api/nodes/{id}/stats", responses((status = OK, body = MachineStats)))]
async fn stats(State(service): Shared, caller: Caller, Path(id): Path<NodeId>) -> Reply<Json<MachineStats>> {
    Ok(Json(service.node_stats(&caller, id).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
struct CleanQuery {
    /// Limits the cleaning to this user's caches.
    user_id: Option<UserId>,
}

/// Deletes a node's market-data caches that are not in use.
#[utoipa::path(post, path = "/api/nodes/{id}/clean", params(CleanQuery), responses((status = NO_CONTENT)))]
async fn clean(
    State(service): Shared,
    caller: Caller,
    Path(id): Path<NodeId>,
    Query(query): Query<CleanQuery>,
) -> Reply<StatusCode> {
    service.clean_node(&caller, id, query.user_id).await?;
    Ok(StatusCode::NO_CONTENT)
}
