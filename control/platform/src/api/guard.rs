//! Letting a request through only if its caller has what the route needs.

use axum::extract::{FromRequestParts, Request};
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::middleware::{Next, from_fn};
use axum::response::Response;
use axum::{Extension, Router};
use utoipa::openapi::security::SecurityRequirement;
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;

use crate::access::{Caller, Need};
use crate::error::{Error, Result};
use crate::{Platform, console, secret};

pub(super) fn guarded(need: Need, mut routes: OpenApiRouter<Platform>) -> OpenApiRouter<Platform> {
    let scope = match need {
        Need::Read => "reliability:read",
        Need::Run => "reliability:run",
        Need::Member => "member",
        Need::Admin | Need::Confirm => "admin",
        Need::Owner => "owner",
    };
    let problem = ResponseBuilder::new()
        .description("Why not")
        .content(super::problem::MEDIA_TYPE, Content::new(Some(Ref::from_schema_name("Problem"))))
        .build();
    for (path, item) in &mut routes.get_openapi_mut().paths.paths {
        for operation in
            [&mut item.get, &mut item.post, &mut item.put, &mut item.patch, &mut item.delete]
                .into_iter()
                .flatten()
        {
            let description = operation.description.take().unwrap_or_default();
            operation.description =
                Some(format!("{description} Needs {}.", need.describe()).trim().into());
            operation.security = Some(vec![SecurityRequirement::new("bearer", [scope])]);
            operation.responses.responses.insert("default".into(), problem.clone().into());
            // Handlers in different files share their names.
            let things = path
                .split('/')
                .find(|segment| !["", "v1", "reliability"].contains(segment))
                .unwrap_or_default();
            operation.operation_id =
                operation.operation_id.take().map(|name| format!("{things}_{name}"));
            operation.tags = Some(vec![things.into()]);
        }
    }
    routes.route_layer(from_fn(move |platform, request, next| check(need, platform, request, next)))
}

pub(super) fn for_bearers(routes: Router) -> Router<Platform> {
    let check = async |Extension(platform): Extension<Platform>, request: Request, next: Next| {
        platform.recognise(secret::digest(bearer(request.headers())?)).await?;
        Result::Ok(next.run(request).await)
    };
    if routes.has_routes() {
        routes.route_layer(from_fn(check)).with_state(())
    } else {
        Router::new()
    }
}

async fn check(
    need: Need,
    Extension(platform): Extension<Platform>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let caller = match request.extensions().get::<Caller>() {
        Some(in_process) if !request.headers().contains_key(AUTHORIZATION) => in_process.clone(),
        _ if console::is_from_browser(&request) => {
            let (parts, body) = request.into_parts();
            let visitor = platform.recognise_browser(&parts).await?;
            request = Request::from_parts(parts, body);
            visitor
        }
        _ => platform.recognise(secret::digest(bearer(request.headers())?)).await?,
    };
    caller.require(need)?;
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

pub(super) fn bearer(headers: &HeaderMap) -> Result<&str> {
    let given =
        headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.trim().split_once(' '));
    let token = given
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, token)| token.trim());
    token.ok_or_else(|| {
        Error::unauthorized("this needs a token, as in `Authorization: Bearer TOKEN`")
    })
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        parts.extensions.get().cloned().ok_or_else(|| Error::unauthorized("this needs a token"))
    }
}
