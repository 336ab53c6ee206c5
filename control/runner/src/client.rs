//! A client for the platform's API, which it calls over the network or inside this process.

use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use brownout_agent::client_config;
use brownout_platform::{InProcessCaller, Platform, VERSION_HEADER, root_cause};
use brownout_policy::address::HttpUrl;
use brownout_policy::tls::ClientTls;
use reqwest::{Method, Request, RequestBuilder, Response, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::timeout;
use tower::ServiceExt;

use crate::error::Error;
use crate::runtime::block_on;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// This is longer than any route takes, and longer than the pauses in an event stream.
pub(crate) const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// A path is relative to `/v1/reliability`, or to `/v1` if it starts with a slash. Each `{}` in it
/// is replaced by the next of `ids`, which stays one segment whatever it holds.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base_url: Url,
    token: Option<String>,
    /// With an embedded platform, requests go to its router and never leave the process.
    embedded_router: Option<axum::Router>,
}

/// A request that has not been sent yet.
pub struct ApiRequest<'a> {
    client: &'a Client,
    builder: RequestBuilder,
}

impl Client {
    pub fn remote(url: &HttpUrl, ca: Option<&Path>, token: Option<String>) -> Result<Self, Error> {
        Ok(Self {
            http: http_client(url, ca)?,
            base_url: url.without_query().parse().map_err(Error::refused)?,
            token,
            embedded_router: None,
        })
    }

    /// A request without a token gets the rights of `local_caller`.
    pub fn embedded(
        platform: &Platform,
        local_caller: InProcessCaller,
        token: Option<String>,
    ) -> Result<Self, Error> {
        let placeholder_url = HttpUrl::parse("http://localhost").map_err(Error::internal)?;
        let embedded_router = Some(platform.router_for(local_caller));
        Ok(Self { embedded_router, ..Self::remote(&placeholder_url, None, token)? })
    }

    pub fn with_token(&self, token: String) -> Self {
        Self { token: Some(token), ..self.clone() }
    }

    pub fn get(&self, path: &str, ids: &[&str]) -> ApiRequest<'_> {
        self.request(Method::GET, path, ids)
    }

    pub fn post(&self, path: &str, ids: &[&str], body: &Value) -> ApiRequest<'_> {
        self.request(Method::POST, path, ids).json(body)
    }

    pub fn patch(&self, path: &str, ids: &[&str], body: &Value) -> ApiRequest<'_> {
        self.request(Method::PATCH, path, ids).json(body)
    }

    pub fn delete(&self, path: &str, ids: &[&str]) -> ApiRequest<'_> {
        self.request(Method::DELETE, path, ids)
    }

    pub fn start_run(&self, run_request: &Value, idempotency_key: Option<&str>) -> ApiRequest<'_> {
        let request = self.post("runs", &[], run_request);
        match idempotency_key {
            Some(key) => request.header("idempotency-key", key),
            None => request,
        }
    }

    pub fn get_run(&self, id: &str) -> ApiRequest<'_> {
        self.get("runs/{}", &[id])
    }

    pub fn cancel_run(&self, id: &str) -> ApiRequest<'_> {
        self.post("runs/{}/cancel", &[id], &json!({}))
    }

    fn request(&self, method: Method, path: &str, ids: &[&str]) -> ApiRequest<'_> {
        let mut builder = self.http.request(method, route_url(&self.base_url, path, ids));
        if let Some(token) = &self.token {
            builder = builder.bearer_auth(token);
        }
        ApiRequest { client: self, builder }
    }

    async fn execute(&self, request: Request) -> Result<Response, Error> {
        let Some(router) = self.embedded_router.clone() else {
            return timeout(READ_TIMEOUT, self.http.execute(request))
                .await
                .map_err(|_| self.unreachable_error("it does not answer"))?
                .map_err(|error| self.unreachable_error(&root_cause(&error)));
        };
        let request =
            axum::http::Request::<reqwest::Body>::try_from(request).map_err(Error::internal)?;
        let Ok(response) = router.oneshot(request).await;
        Ok(response.map(|body| reqwest::Body::wrap_stream(body.into_data_stream())).into())
    }

    fn unreachable_error(&self, cause: &str) -> Error {
        let reason = if cause.contains("InvalidContentType") {
            "it does not speak TLS; try http://"
        } else if cause.contains("invalid HTTP version") {
            "it does not speak plain HTTP; try https://"
        } else if cause.contains("UnknownIssuer") || cause.contains("CaUsedAsEndEntity") {
            "its certificate is from an unknown issuer; name that in BROWNOUT_CA, or an agent's `ca`"
        } else {
            cause
        };
        Error::internal(format!("cannot reach the platform at {}: {reason}", self.base_url))
    }

    async fn response_error(&self, response: Response) -> Error {
        let status = response.status();
        let base_url = &self.base_url;
        let problem: Value = read_json(response).await.unwrap_or_default();
        let detail = match problem["detail"].as_str() {
            Some(detail) => detail.to_owned(),
            None => format!("{base_url} answered {status}, and not as a Brownout platform does"),
        };
        if status.is_server_error() {
            return Error::internal(detail);
        }
        let advice = match status.as_u16() {
            401 if self.embedded_router.is_none() => format!(" (at {base_url})"),
            401 => " (in the state folder, since BROWNOUT_URL is not set)".into(),
            403 if detail.contains("password") => "; --as ACCOUNT/NAME signs in".into(),
            _ => String::new(),
        };
        Error::refused(detail + &advice)
    }
}

impl ApiRequest<'_> {
    /// Adds the entries of a JSON object to the query string, except those that are null.
    pub fn query(self, parameters: &Value) -> Self {
        let entries = parameters.as_object().into_iter().flatten();
        let present: Vec<_> = entries.filter(|(_, value)| !value.is_null()).collect();
        Self { builder: self.builder.query(&present), ..self }
    }

    pub(crate) fn header(self, name: &str, value: &str) -> Self {
        Self { builder: self.builder.header(name, value), ..self }
    }

    fn json(self, body: &Value) -> Self {
        Self { builder: self.builder.json(body), ..self }
    }

    /// Returns a successful response with its body unread. Any other response becomes an error.
    pub async fn send(self) -> Result<Response, Error> {
        let request = self.builder.build().map_err(|error| {
            Error::refused(format!("the token or a header cannot be sent: {}", root_cause(&error)))
        })?;
        let response = self.client.execute(request).await?;
        let status = response.status();
        let is_from_platform = response.headers().contains_key(VERSION_HEADER);
        if status == StatusCode::SWITCHING_PROTOCOLS || (status.is_success() && is_from_platform) {
            return Ok(response);
        }
        Err(self.client.response_error(response).await)
    }

    /// Sends the request and parses the response's JSON.
    pub async fn fetch<T: DeserializeOwned>(self) -> Result<T, Error> {
        read_json(self.send().await?).await
    }

    pub fn fetch_blocking<T: DeserializeOwned>(self) -> Result<T, Error> {
        block_on(self.fetch())
    }
}

/// Builds an HTTP client for `url`'s host. The client follows no redirects.
pub(crate) fn http_client(url: &HttpUrl, ca: Option<&Path>) -> Result<reqwest::Client, Error> {
    let mut builder = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .http1_only();
    builder = if url.is_https {
        let mut tls = ClientTls::default();
        tls.ca = ca.map(Into::into);
        let config = client_config(&tls, &url.endpoint).map_err(Error::refused)?;
        builder.tls_backend_preconfigured(config)
    } else {
        builder.tls_certs_only([])
    };
    // An HTTP proxy from the environment would see the token in an unencrypted request.
    if !url.is_https || url.endpoint.is_loopback() {
        builder = builder.no_proxy();
    }
    builder.build().map_err(|error| Error::internal(root_cause(&error)))
}

fn route_url(base_url: &Url, path: &str, ids: &[&str]) -> Url {
    let full_path = match path.strip_prefix('/') {
        Some(path) => format!("v1/{path}"),
        None => format!("v1/reliability/{path}"),
    };
    let mut url = base_url.clone();
    let mut ids = ids.iter().copied();
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty();
        for segment in full_path.split('/') {
            if segment != "{}" {
                segments.push(segment);
                continue;
            }
            // A URL drops a segment that is empty or only dots, and would then name another route.
            let id = ids.next().filter(|id| !id.trim_matches('.').is_empty());
            segments.push(id.unwrap_or("-"));
        }
    }
    url
}

/// An empty body is read as an empty object.
async fn read_json<T: DeserializeOwned>(response: Response) -> Result<T, Error> {
    let body = read_body(response).await?;
    serde_json::from_slice(if body.is_empty() { b"{}" } else { &body }).map_err(unreadable_error)
}

async fn read_body(response: Response) -> Result<axum::body::Bytes, Error> {
    let body = timeout(READ_TIMEOUT, response.bytes()).await.map_err(unreadable_error)?;
    body.map_err(|error| unreadable_error(root_cause(&error)))
}

fn unreadable_error(cause: impl Display) -> Error {
    Error::internal(format!("the platform's answer cannot be read: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_stays_one_segment_of_its_route() {
        let base_url = "http://localhost/under/".parse().unwrap();
        let path_of = |path, id| route_url(&base_url, path, &[id]).path().to_owned();
        assert_eq!(path_of("runs/{}/cancel", "a/b"), "/under/v1/reliability/runs/a%2Fb/cancel");
        assert_eq!(path_of("/tokens/{}", ".."), "/under/v1/tokens/-");
        assert_eq!(path_of("/tokens/{}", ""), "/under/v1/tokens/-");
    }
}
