//! Middleware that lets a request through only if its caller has the route's permission.

use axum::extract::{FromRequestParts, Request};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::middleware::{Next, from_fn};
use axum::response::Response;
use axum::{Extension, Router};
use utoipa::openapi::path::Operation;
use utoipa::openapi::security::SecurityRequirement;
use utoipa::openapi::{Content, OpenApi, Ref, ResponseBuilder};

use super::problem::PROBLEM_MEDIA_TYPE;
use crate::auth::{self, browser};
use crate::caller::{Caller, Permission};
use crate::error::{Error, Result};
use crate::state::AppState;

pub(super) fn require_permission(
    permission: Permission,
    routes: Router<AppState>,
) -> Router<AppState> {
    routes.route_layer(from_fn(move |state, request, next| {
        authorize(permission, state, request, next)
    }))
}

/// Says in the OpenAPI document that each of its operations requires the permission.
pub(super) fn document_permission(permission: Permission, document: &mut OpenApi) {
    for (path, item) in &mut document.paths.paths {
        let methods =
            [&mut item.get, &mut item.post, &mut item.put, &mut item.patch, &mut item.delete];
        for operation in methods.into_iter().flatten() {
            document_operation(operation, path, permission);
        }
    }
}

/// Lets in the bearer of any valid token. The routes themselves decide what that caller may do.
pub(crate) fn require_any_token(routes: Router) -> Router<AppState> {
    // Adding a route layer to a router without routes panics.
    if !routes.has_routes() {
        return Router::new();
    }
    let check_token =
        async |Extension(state): Extension<AppState>, request: Request, next: Next| {
            auth::authenticate_bearer(&state.store, request.headers()).await?;
            Result::Ok(next.run(request).await)
        };
    routes.route_layer(from_fn(check_token)).with_state(())
}

async fn authorize(
    permission: Permission,
    Extension(state): Extension<AppState>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let (mut parts, body) = request.into_parts();
    let caller = identify_caller(&state, &parts).await?;
    caller.require(permission)?;
    parts.extensions.insert(caller);
    Ok(next.run(Request::from_parts(parts, body)).await)
}

async fn identify_caller(state: &AppState, request: &Parts) -> Result<Caller> {
    if let Some(in_process_caller) = request.extensions.get::<Caller>()
        && !request.headers.contains_key(AUTHORIZATION)
    {
        return Ok(in_process_caller.clone());
    }
    if browser::is_browser_request(&request.headers) {
        let console_hosts = &state.settings.console_hosts;
        return browser::authenticate_browser(&state.store, console_hosts, request).await;
    }
    auth::authenticate_bearer(&state.store, &request.headers).await
}

fn document_operation(operation: &mut Operation, path: &str, permission: Permission) {
    let description = operation.description.take().unwrap_or_default();
    let description = format!("{description} Needs {}.", permission.holders());
    operation.description = Some(description.trim().into());

    let scope = match permission {
        Permission::Read => "reliability:read",
        Permission::Run => "reliability:run",
        Permission::Member => "member",
        Permission::Admin | Permission::Confirm => "admin",
        Permission::Owner => "owner",
    };
    operation.security = Some(vec![SecurityRequirement::new("bearer", [scope])]);

    let problem = ResponseBuilder::new()
        .description("Why not")
        .content(PROBLEM_MEDIA_TYPE, Content::new(Some(Ref::from_schema_name("Problem"))));
    operation.responses.responses.insert("default".into(), problem.build().into());

    // An operation's id comes from its handler's name, and many handlers are called `list` or `add`.
    let is_prefix = |segment: &&str| ["", "v1", "reliability"].contains(segment);
    let resource = path.split('/').find(|segment| !is_prefix(segment)).unwrap_or_default();
    if let Some(id) = &mut operation.operation_id {
        *id = format!("{resource}_{id}");
    }
    operation.tags = Some(vec![resource.into()]);
}

/// Gives a handler the caller that the middleware identified.
impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        parts.extensions.get().cloned().ok_or_else(|| Error::unauthorized("this needs a token"))
    }
}
