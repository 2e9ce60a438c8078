//! The HTTP API: thin handlers over the service, and the OpenAPI document made from them.

mod auth;
mod body;
mod cluster;
mod desk;
mod destinations;
mod extract;
mod flattenings;
mod instances;
mod json_shape;
mod library;
mod links;
mod nodes;
mod notifications;
mod outcomes;
mod pools;
mod profiles;
mod rollouts;
mod second_factors;
pub mod session;
mod shares;
mod storage;
mod sweeps;
mod trading;
mod users;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use cfleet_runtime::VERSION;
use cfleet_runtime::http::Rejection;
use cfleet_types::Problem;
use utoipa::PartialSchema;
use utoipa::openapi::path::{Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, RefOr, Required, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;

pub use self::extract::{Address, Unenrolled, api_version, on_named_desk};
pub use self::outcomes::record_outcome;
use crate::service::{Error, IdempotencyKey, Service};
use crate::settings::NodesUi;
use crate::{brokers, store};

/// The extractor through which a handler gets the service.
type Shared = State<Arc<Service>>;
type Routes = OpenApiRouter<Arc<Service>>;
type Reply<T> = Result<T, Rejection>;

/// The parts of the OpenAPI document that belong to no route.
#[derive(utoipa::OpenApi)]
#[openapi(
    info(
        title = "cfleet",
        description = "Runs cBots and backtests on a cluster. Send `Cfleet-Api-Version: 2` to get every value that is \
                       listed here. Without it, newer keywords are replaced by the nearest ones of version 1. \
                       To act on a desk that is shared with you, send its user's e-mail address as `Cfleet-Desk`."
    ),
    components(schemas(
        Problem,
        IdempotencyKey,
        cfleet_api_types::EventKind,
        cfleet_api_types::Breakdown,
        cfleet_api_types::Since,
        cfleet_types::HumanDuration, cfleet_types::Name,
        cfleet_sweep::Filter
    )),
    security(("token" = []))
)]
struct Preamble;

/// Returns the routes of all operations, and the OpenAPI document that describes them.
fn operations(nodes_ui: NodesUi) -> (Router<Arc<Service>>, OpenApi) {
    let parts = [
        auth::routes(),
        cluster::routes(),
        instances::routes(),
        rollouts::routes(),
        desk::routes(),
        library::routes(),
        storage::routes(),
        sweeps::routes(),
        nodes::routes(nodes_ui),
        pools::routes(nodes_ui),
        users::routes(),
        shares::routes(),
        second_factors::routes(),
        notifications::routes(),
        cluster::probes(),
        links::routes(),
        profiles::routes(),
        destinations::routes(),
        trading::routes(),
        flattenings::routes(),
    ];
    let whole =
        parts.into_iter().fold(Routes::with_openapi(<Preamble as utoipa::OpenApi>::openapi()), Routes::merge);
    let (router, document) = whole.split_for_parts();
    (router, completed(document))
}

/// Returns all routes of the API, and the one that serves their OpenAPI document.
pub fn routes(service: Arc<Service>) -> Router {
    let (router, document) = operations(service.settings().branding.nodes_ui);
    // As text, the document takes a small part of the memory.
    let document = axum::body::Bytes::from(document.to_json().expect("the document has only text keys"));
    router
        .layer(axum::middleware::from_fn(body::keep_permits_until_handled))
        .layer(axum::middleware::from_fn_with_state(service.clone(), outcomes::record))
        .route("/api/openapi.json", get(([(axum::http::header::CONTENT_TYPE, "application/json")], document)))
        .with_state(service)
}

/// Returns the routes that every process answers, whatever else it serves.
pub fn probes(service: Arc<Service>) -> Router {
    Router::from(cluster::probes()).with_state(service)
}

/// Adds to the document what all routes have in common.
fn completed(mut document: OpenApi) -> OpenApi {
    document.info.version = VERSION.to_owned();
    document.info.license = None;
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    let problem = Content::new(Some(Ref::from_schema_name("Problem")));
    let problem = ResponseBuilder::new()
        .description("The request failed, and the body says why.")
        .content("application/problem+json", problem)
        .build();
    for (route, path) in &mut document.paths.paths {
        for operation in [&mut path.get, &mut path.post, &mut path.put, &mut path.patch, &mut path.delete]
            .into_iter()
            .flatten()
        {
            operation.responses.responses.insert("default".into(), problem.clone().into());
            let parameters = operation.parameters.get_or_insert_default();
            parameters
                .retain(|one| !matches!(one, RefOr::T(Parameter { parameter_in: ParameterIn::Path, .. })));
            parameters.extend(path_parameters(route));
        }
    }
    document
}

/// Describes the parameters in a route's path, since utoipa finds only those of primitive types by itself.
fn path_parameters(route: &str) -> Vec<RefOr<Parameter>> {
    let names = route.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let parameter = |name| {
        let parameter = ParameterBuilder::new().name(name).parameter_in(ParameterIn::Path);
        parameter.required(Required::True).schema(Some(String::schema())).build().into()
    };
    names.map(parameter).collect()
}

impl From<Error> for Rejection {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::Invalid(_) => StatusCode::BAD_REQUEST,
            Error::Unauthenticated(_) => StatusCode::UNAUTHORIZED,
            Error::Forbidden(_) => StatusCode::FORBIDDEN,
            Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::Conflict(_) => StatusCode::CONFLICT,
            Error::Store(_) if error.is_conflict() => StatusCode::CONFLICT,
            Error::KeyReused => StatusCode::UNPROCESSABLE_ENTITY,
            Error::OtherProtocol => StatusCode::UPGRADE_REQUIRED,
            Error::Throttled => StatusCode::TOO_MANY_REQUESTS,
            Error::Broker(brokers::Error::NoApplication) => StatusCode::CONFLICT,
            Error::Broker(brokers::Error::Broker(error)) if error.is_bad_token() => StatusCode::BAD_REQUEST,
            Error::Agent(_) | Error::Broker(_) => StatusCode::BAD_GATEWAY,
            Error::Store(store::Error::Unavailable(_) | store::Error::Contended(_)) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            Error::Store(cause) => {
                tracing::error!("a request failed: {cause}");
                return Self::new(
                    StatusCode::INTERNAL_SERVER_ERROR,
                    "The request failed; the coordinator's log says why",
                );
            }
        };
        Self::new(status, error)
    }
}

/// The document is checked in so that a change to the API shows in a diff.
#[test]
fn the_generated_openapi_document_is_up_to_date() {
    const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/openapi.json");
    let document = operations(NodesUi::Full).1.to_pretty_json().unwrap() + "\n";
    if std::env::var_os("UPDATE_GENERATED").is_some_and(|value| value == "1") {
        std::fs::write(PATH, &document).unwrap();
    }
    assert!(
        std::fs::read_to_string(PATH).unwrap_or_default() == document,
        "docs/openapi.json is out of date. Run `make generate`, and check that the diff breaks no client."
    );
}
