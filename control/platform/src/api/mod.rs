//! The HTTP API. One table gives each route its handler, its permission and its place in the OpenAPI
//! document, so that no route can be served unguarded or undocumented.
//!
//! The names and doc comments of handlers, and the doc comments of the types that they take and
//! return, are published in that document.

#[macro_use]
mod route;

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

use std::sync::LazyLock;

use axum::extract::{DefaultBodyLimit, State};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
pub(crate) use guard::require_any_token;
use route::Route;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{ComponentsBuilder, Info, OpenApi, OpenApiBuilder};
use utoipa_axum::router::OpenApiRouter;

use crate::caller::Permission;
use crate::error::{Error, Result};
use crate::state::AppState;

/// Routes that require the same permission, or with `None` no token at all.
struct RouteGroup {
    permission: Option<Permission>,
    routes: Vec<Route>,
}

macro_rules! guarded {
    ($permission:expr, [$($module:ident::$handler:ident),+ $(,)?]) => {
        RouteGroup { permission: Some($permission), routes: vec![$(route!($module::$handler)),+] }
    };
}

fn route_table() -> Vec<RouteGroup> {
    vec![
        RouteGroup { permission: None, routes: vec![route!(people::sign_in)] },
        guarded!(
            Permission::Read,
            [
                runs::list,
                runs::read,
                runs::frames,
                runs::review,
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
                audit::list
            ]
        ),
        guarded!(
            Permission::Run,
            [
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
                schedules::delete
            ]
        ),
        guarded!(Permission::Member, [people::sign_out, people::change]),
        guarded!(Permission::Confirm, [runs::confirm]),
        guarded!(
            Permission::Admin,
            [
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
                webhooks::delete
            ]
        ),
        guarded!(Permission::Owner, [account::delete, account::set_console]),
    ]
}

/// The API together with the `console`, which shares its format for errors.
pub(crate) fn routes(console: Router<AppState>) -> Router<AppState> {
    let mut router = Router::new();
    for group in route_table() {
        let routes = route::to_router(group.routes);
        router = router.merge(match group.permission {
            Some(permission) => guard::require_permission(permission, routes),
            None => routes,
        });
    }
    router
        .route("/v1/openapi.json", get(openapi_document))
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

pub fn openapi() -> OpenApi {
    let components = ComponentsBuilder::new()
        .schema_from::<problem::Problem>()
        .security_scheme("bearer", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    let mut document = OpenApiBuilder::new()
        .info(Info::new("Brownout", env!("CARGO_PKG_VERSION")))
        .components(Some(components.build()))
        .build();
    for group in route_table() {
        let mut described = OpenApiRouter::new();
        for route in group.routes {
            described = described.routes((route.describe)());
        }
        let mut section = described.into_openapi();
        if let Some(permission) = group.permission {
            guard::document_permission(permission, &mut section);
        }
        document.merge(section);
    }
    document
}

async fn openapi_document() -> Json<&'static OpenApi> {
    static DOCUMENT: LazyLock<OpenApi> = LazyLock::new(openapi);
    Json(&DOCUMENT)
}

/// This route needs no token, so the cause of a failure is left to the operator's log.
async fn readiness(State(state): State<AppState>) -> Result<&'static str> {
    if state.store.health().is_err() || !state.replica.is_connected() {
        return Err(Error::unavailable("the store cannot be used"));
    }
    Ok("ok\n")
}
