//! The HTTP API. One table gives each route its handler, its place in the OpenAPI document and what
//! it asks of its caller, so no route can be served unguarded or undocumented.

mod account;
mod agents;
mod audit;
mod compare;
mod faults;
mod findings;
mod grpc;
mod guard;
mod histograms;
mod page;
mod people;
mod problem;
mod runs;
mod scenarios;
mod schedules;
mod serve;
mod socket;
mod streams;
mod tokens;
mod webhooks;

use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Json, Router, middleware};
use guard::guarded;
pub use serve::{Bound, serve_plainly};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{ComponentsBuilder, Info, OpenApi, OpenApiBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::access::{Caller, Need, Rank};
use crate::error::{Error, Result};
use crate::{LOCAL_ACCOUNT, Platform};

/// A scenario of the largest size, with room for JSON's escapes.
const MAX_BODY_BYTES: usize = 8 << 20;

/// On every answer, so that a client can tell a platform from any other server.
pub const VERSION_HEADER: &str = "brownout-version";

pub(crate) type State = axum::extract::State<Platform>;

/// Who a caller in this process is. It can open the store, so it shows no token.
pub enum Standing {
    /// With a token's rights in the local account.
    User,
    /// With an owner's rights in this account, but for confirming a run.
    Operator(String),
}

macro_rules! group {
    ($need:expr, $([$($handler:path),+]),+ $(,)?) => { guarded($need, OpenApiRouter::new()$(.routes(routes!($($handler),+)))+) };
}

fn table() -> OpenApiRouter<Platform> {
    let components = ComponentsBuilder::new()
        .schema_from::<problem::Problem>()
        .security_scheme("bearer", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    let document = OpenApiBuilder::new()
        .info(Info::new("Brownout", env!("CARGO_PKG_VERSION")))
        .components(Some(components.build()));
    OpenApiRouter::with_openapi(document.build())
        .routes(routes!(people::sign_in))
        .merge(group!(
            Need::Read,
            [runs::list],
            [runs::read],
            [runs::frames],
            [histograms::hdr_log],
            [compare::runs],
            [streams::run_events],
            [streams::events],
            [socket::watch],
            [faults::list],
            [faults::quote],
            [scenarios::list],
            [scenarios::read],
            [findings::list],
            [findings::read],
            [schedules::list],
            [schedules::read],
            [agents::list],
            [account::budget],
            [audit::list],
        ))
        .merge(group!(
            Need::Run,
            [runs::start],
            [runs::cancel],
            [runs::command],
            [faults::add],
            [faults::end],
            [faults::stop],
            [scenarios::store],
            [scenarios::delete],
            [findings::close],
            [findings::reopen],
            [schedules::add],
            [schedules::change],
            [schedules::delete],
        ))
        .merge(group!(Need::Member, [people::sign_out], [people::change]))
        .merge(group!(Need::Confirm, [runs::confirm]))
        .merge(group!(
            Need::Admin,
            [account::set_budget],
            [faults::release],
            [agents::enrol],
            [agents::remove],
            [people::list],
            [people::add],
            [people::remove],
            [tokens::list],
            [tokens::add],
            [tokens::revoke],
            [webhooks::list],
            [webhooks::add],
            [webhooks::delete],
        ))
        .merge(group!(Need::Owner, [account::delete], [account::set_console]))
}

pub fn openapi() -> OpenApi {
    table().into_openapi()
}

impl Platform {
    /// The API, for requests made in this process. One that shows a token is still judged by that.
    pub fn router_for(&self, standing: Standing) -> Router {
        let (account, name, rank) = match standing {
            Standing::User => (LOCAL_ACCOUNT.into(), "local user", Rank::LocalUser),
            Standing::Operator(account) => {
                (account.trim().to_ascii_lowercase(), "operator", Rank::Operator)
            }
        };
        self.router(Router::new(), Router::new()).layer(Extension(Caller {
            account,
            name: name.into(),
            rank,
            credential: None,
        }))
    }

    /// `guests` are routes of others, which only the bearer of some token reaches.
    fn router(&self, guests: Router, console: Router<Platform>) -> Router {
        let (router, document) = table().split_for_parts();
        let own = router
            .route("/v1/openapi.json", get(Json(document)))
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(readiness))
            .merge(link_route())
            .merge(console)
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .layer(middleware::map_response(problem::as_problem))
            .route("/brownout.v1.Runs/Watch", post(grpc::watch));
        // In this order, so that an unknown path gets our answer.
        guard::for_bearers(guests)
            .merge(own)
            .layer(middleware::from_fn(serve::within_time))
            .layer(Extension(self.clone()))
            .layer(middleware::map_response(async |response: Response| {
                ([(VERSION_HEADER, env!("CARGO_PKG_VERSION"))], response)
            }))
            .with_state(self.clone())
    }
}

/// The cause is in the operator's log, and not for just anyone.
async fn readiness(platform: State) -> Result<&'static str> {
    if crate::lock(&platform.0.0.trouble).is_none() && platform.footing().is_seated {
        Ok("ok\n")
    } else {
        Err(Error::broken("the store cannot be used"))
    }
}

fn link_route() -> Router<Platform> {
    Router::new().route("/v1/link", get(agents::link))
}

/// A body that may be left out, whatever content type the client names.
fn optional_json<T: serde::de::DeserializeOwned + Default>(body: &[u8]) -> Result<T> {
    if body.trim_ascii().is_empty() {
        Ok(T::default())
    } else {
        serde_json::from_slice(body).map_err(Error::invalid)
    }
}

/// Removes one thing of the caller's account, by a statement that takes the account and the id.
async fn remove(
    platform: &Platform,
    caller: &Caller,
    what: &str,
    id: &str,
    statement: &'static str,
) -> Result<StatusCode> {
    let (id, mut tx) = (id.to_ascii_lowercase(), platform.begin().await?);
    if execute!(tx, statement, &caller.account, &id) == 0 {
        return Err(Error::missing(what, &id));
    }
    tx.audit(caller, &format!("{what}.delete"), Some(&id), "deleted").await?;
    tx.commit().await.map(|()| StatusCode::NO_CONTENT)
}
