//! One route of the API, as it is served and as it is documented.

use axum::Router;
use axum::handler::Handler;
use axum::routing::{MethodFilter, MethodRouter, on};
use utoipa::openapi::HttpMethod;
use utoipa_axum::PathItemExt;
use utoipa_axum::router::UtoipaMethodRouter;

use crate::state::AppState;

pub(super) struct Route {
    path: String,
    handler: MethodRouter<AppState>,
    /// Builds the route's OpenAPI schemas. That is slow, and most processes never need them.
    pub describe: fn() -> UtoipaMethodRouter<AppState>,
}

/// Makes a [`Route`] from a handler that has a `#[utoipa::path]`.
macro_rules! route {
    ($module:ident::$handler:ident) => {
        pastey::paste! {
            $crate::api::route::Route::new(
                <$module::[<__path_ $handler>] as utoipa::Path>::path(),
                <$module::[<__path_ $handler>] as utoipa::Path>::methods(),
                $module::$handler,
                || utoipa_axum::routes!($module::$handler),
            )
        }
    };
}

impl Route {
    pub fn new<H: Handler<T, AppState>, T: 'static>(
        path: String,
        methods: Vec<HttpMethod>,
        handler: H,
        describe: fn() -> UtoipaMethodRouter<AppState>,
    ) -> Self {
        Self { path, handler: on(method_filter(&methods), handler), describe }
    }
}

pub(super) fn to_router(routes: Vec<Route>) -> Router<AppState> {
    let mut router = Router::new();
    for route in routes {
        router = router.route(&route.path, route.handler);
    }
    router
}

fn method_filter(methods: &[HttpMethod]) -> MethodFilter {
    let filters = methods.iter().map(HttpMethod::to_method_filter);
    filters.reduce(MethodFilter::or).expect("#[utoipa::path] requires a method")
}
