//! The HTTP API. One table gives each route its handler, its permission and its place in the OpenAPI
//! document, so that no route can be served unguarded or undocumented.
//!
//! The names and doc comments of handlers, and the doc comments of the types that they take and
//! return, are published in that document.

mod account;
mod agent_socket;
mod agents;
mod audit;
mod compare;
mod faults;
mod findings;
mod grpc;
mod guard;
mod histograms;
mod people;
mod problem;
mod request;
mod runs;
mod scenarios;
mod schedules;
mod streams;
mod tokens;
mod watch_socket;
mod webhooks;

use axum::extract::{DefaultBodyLimit, State};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
pub(crate) use guard::require_any_token;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{ComponentsBuilder, Info, OpenApi, OpenApiBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::caller::Permission;
use crate::error::{Error, Result};
use crate::state::AppState;

pub fn openapi() -> OpenApi {
    route_table().into_openapi()
}

/// The API together with the `console`, which shares its format for errors.
pub(crate) fn routes(console: Router<AppState>) -> Router<AppState> {
    let (router, document) = route_table().split_for_parts();
    router
        .route("/v1/openapi.json", get(Json(document)))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .merge(link_route())
        .merge(console)
        .layer(DefaultBodyLimit::max(request::MAX_BODY_BYTES))
        .layer(middleware::map_response(problem::convert_rejection))
        // This comes after the layers, because gRPC has its own limits and its own errors.
        .route("/brownout.v1.Runs/Watch", post(grpc::watch))
}

pub(crate) fn link_route() -> Router<AppState> {
    Router::new().route("/v1/link", get(agent_socket::upgrade))
}

macro_rules! guarded_routes {
    ($permission:expr, $($handler:path),+ $(,)?) => {
        guard::require_permission($permission, OpenApiRouter::new()$(.routes(routes!($handler)))+)
    };
}

fn route_table() -> OpenApiRouter<AppState> {
    let components = ComponentsBuilder::new()
        .schema_from::<problem::Problem>()
        .security_scheme("bearer", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    let document = OpenApiBuilder::new()
        .info(Info::new("Brownout", env!("CARGO_PKG_VERSION")))
        .components(Some(components.build()));
    OpenApiRouter::with_openapi(document.build())
        .routes(routes!(people::sign_in))
        .merge(guarded_routes!(
            Permission::Read,
            runs::list,
            runs::read,
            runs::frames,
            histograms::hdr_log,
            compare::runs,
            streams::run_events,
            streams::events,
            watch_socket::watch,
            faults::list,
            faults::quote,
            scenarios::list,
            scenarios::read,
            findings::list,
            findings::read,
            schedules::list,
            schedules::read,
            agents::list,
            account::budget,
            audit::list,
        ))
        .merge(guarded_routes!(
            Permission::Run,
            runs::start,
            runs::cancel,
            runs::command,
            faults::add,
            faults::end,
            faults::stop,
            scenarios::store,
            scenarios::delete,
            findings::close,
            findings::reopen,
            schedules::add,
            schedules::change,
            schedules::delete,
        ))
        .merge(guarded_routes!(Permission::Member, people::sign_out, people::change))
        .merge(guarded_routes!(Permission::Confirm, runs::confirm))
        .merge(guarded_routes!(
            Permission::Admin,
            account::set_budget,
            faults::release,
            agents::enrol,
            agents::remove,
            people::list,
            people::add,
            people::remove,
            tokens::list,
            tokens::add,
            tokens::revoke,
            webhooks::list,
            webhooks::add,
            webhooks::delete,
        ))
        .merge(guarded_routes!(Permission::Owner, account::delete, account::set_console))
}

/// This route needs no token, so the cause of a failure is left to the operator's log.
async fn readiness(State(state): State<AppState>) -> Result<&'static str> {
    if state.store.health().is_err() || !state.replica.is_connected() {
        return Err(Error::unavailable("the store cannot be used"));
    }
    Ok("ok\n")
}
