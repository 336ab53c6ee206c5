//! Calling a platform's API: over the network, or in this process on the state folder.

mod events;
mod who;

use std::path::Path;
use std::time::Duration;

use brownout_agent::client_config;
use brownout_platform::{Platform, Standing, VERSION_HEADER, root_cause};
use brownout_policy::address::HttpUrl;
use brownout_policy::tls::ClientTls;
use reqwest::{Method, RequestBuilder, Response, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tower::ServiceExt;
pub use who::{Who, read_password};

use crate::exit::Error;

use crate::state::wait;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than any route takes, and than the pauses in a stream.
const READ_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: Url,
    token: Option<String>,
    /// If there is one, requests go to it and never leave the process.
    router: Option<axum::Router>,
}

/// A request that is yet to be sent.
pub struct Call<'a> {
    client: &'a Client,
    request: RequestBuilder,
}

/// For calls to `url`'s host. It follows no redirect.
pub fn http_client(url: &HttpUrl, ca: Option<&Path>) -> Result<reqwest::Client, Error> {
    let mut http = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .http1_only();
    let mut tls = ClientTls::default();
    tls.ca = ca.map(Into::into);
    http = if url.is_https {
        http.tls_backend_preconfigured(client_config(&tls, &url.endpoint).map_err(Error::refused)?)
    } else {
        http.tls_certs_only([])
    };
    // A proxy would see the token of a plain request.
    if !url.is_https || url.endpoint.is_loopback() {
        http = http.no_proxy();
    }
    http.build().map_err(|error| Error::broken(root_cause(&error)))
}

impl Client {
    pub fn remote(url: &HttpUrl, ca: Option<&Path>, token: Option<String>) -> Result<Self, Error> {
        Ok(Self {
            http: http_client(url, ca)?,
            base: url.without_query().parse().map_err(Error::refused)?,
            token,
            router: None,
        })
    }

    pub fn local(
        platform: &Platform,
        standing: Standing,
        token: Option<String>,
    ) -> Result<Self, Error> {
        let unused = HttpUrl::parse("http://localhost").map_err(Error::broken)?;
        Ok(Self {
            router: Some(platform.router_for(standing)),
            ..Self::remote(&unused, None, token)?
        })
    }

    pub fn bearing(&self, token: String) -> Self {
        Self { token: Some(token), ..self.clone() }
    }

    /// A path under `/v1/reliability`, or one that starts with a slash under `/v1`. Each `{}` takes
    /// the next of `ids`, which stays one segment whatever it holds.
    pub fn call(&self, method: Method, path: &str, ids: &[&str]) -> Call<'_> {
        let (mut url, mut ids) = (self.base.clone(), ids.iter());
        if let Ok(mut segments) = url.path_segments_mut() {
            let path = path
                .strip_prefix('/')
                .map_or(format!("v1/reliability/{path}"), |path| format!("v1/{path}"));
            // The URL would lose an id that is empty or only dots, and then name something else.
            let mut next_id =
                || ids.next().copied().filter(|id| !id.trim_matches('.').is_empty()).unwrap_or("-");
            segments.pop_if_empty().extend(
                path.split('/').map(|segment| if segment == "{}" { next_id() } else { segment }),
            );
        }
        let request = self.http.request(method, url);
        Call {
            client: self,
            request: match &self.token {
                Some(token) => request.bearer_auth(token),
                None => request,
            },
        }
    }

    pub fn get(&self, path: &str, ids: &[&str]) -> Call<'_> {
        self.call(Method::GET, path, ids)
    }

    pub fn post(&self, path: &str, ids: &[&str], body: &Value) -> Call<'_> {
        self.send(Method::POST, path, ids, body)
    }

    pub fn start_run(&self, order: &Value, idempotency_key: Option<&str>) -> Call<'_> {
        self.post("runs", &[], order).with(|request| {
            idempotency_key
                .into_iter()
                .fold(request, |request, key| request.header("idempotency-key", key))
        })
    }

    pub fn patch(&self, path: &str, ids: &[&str], body: &Value) -> Call<'_> {
        self.send(Method::PATCH, path, ids, body)
    }

    pub fn delete(&self, path: &str, ids: &[&str]) -> Call<'_> {
        self.call(Method::DELETE, path, ids)
    }

    fn send(&self, method: Method, path: &str, ids: &[&str], body: &Value) -> Call<'_> {
        self.call(method, path, ids).with(|request| request.json(body))
    }

    fn unreachable(&self, why: impl std::fmt::Display) -> Error {
        let why = match why.to_string() {
   why if why.contains("InvalidContentType") => "it does not speak TLS; try http://".into(),
   why if why.contains("invalid HTTP version") => "it does not speak plain HTTP; try https://".into(),
   why if why.contains("UnknownIssuer") || why.contains("CaUsedAsEndEntity") => "its certificate is from an unknown issuer; name that in BROWNOUT_CA, or an agent's `ca`".into(),
   why => why,
 };
        Error::broken(format!("cannot reach the platform at {}: {why}", self.base))
    }
}

impl Call<'_> {
    pub fn with(self, change: impl FnOnce(RequestBuilder) -> RequestBuilder) -> Self {
        Self { request: change(self.request), ..self }
    }

    /// Leaves out what is null.
    pub fn query(self, pairs: &Value) -> Self {
        let given = pairs.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        self.with(|request| request.query(&given.collect::<Vec<_>>()))
    }

    /// An answer that is no error.
    pub async fn open(self) -> Result<Response, Error> {
        let Self { client, request } = self;
        let request = request.build().map_err(|error| {
            Error::refused(format!("the token or a header cannot be sent: {}", root_cause(&error)))
        })?;
        let response = match client.router.clone() {
            Some(router) => {
                let Ok(response) = router
                    .oneshot(
                        axum::http::Request::<reqwest::Body>::try_from(request)
                            .map_err(Error::broken)?,
                    )
                    .await;
                response.map(|body| reqwest::Body::wrap_stream(body.into_data_stream())).into()
            }
            None => {
                let sent = tokio::time::timeout(READ_TIMEOUT, client.http.execute(request)).await;
                sent.map_err(|_| client.unreachable("it does not answer"))?
                    .map_err(|error| client.unreachable(root_cause(&error)))?
            }
        };
        let status = response.status();
        if status == 101 || (status.is_success() && response.headers().contains_key(VERSION_HEADER))
        {
            return Ok(response);
        }
        let problem: Value = read(response).await.unwrap_or_default();
        let detail = problem["detail"].as_str().map_or_else(
            || format!("{} answered {status}, and not as a Brownout platform does", client.base),
            str::to_owned,
        );
        let advice = match status.as_u16() {
            401 if client.router.is_none() => format!(" (at {})", client.base),
            401 => " (in the state folder, since BROWNOUT_URL is not set)".into(),
            403 if detail.contains("password") => "; --as ACCOUNT/NAME signs in".into(),
            _ => String::new(),
        };
        Err(if status.is_server_error() {
            Error::broken(detail)
        } else {
            Error::refused(detail + &advice)
        })
    }

    pub async fn answer<T: DeserializeOwned>(self) -> Result<T, Error> {
        read(self.open().await?).await
    }

    pub fn wait<T: DeserializeOwned>(self) -> Result<T, Error> {
        wait(self.answer())
    }
}

/// An empty answer reads as an empty object.
async fn read<T: DeserializeOwned>(response: Response) -> Result<T, Error> {
    let unreadable =
        |why: String| Error::broken(format!("the platform's answer cannot be read: {why}"));
    let body = tokio::time::timeout(READ_TIMEOUT, response.bytes())
        .await
        .map_err(|error| unreadable(error.to_string()))?;
    let body = body.map_err(|error| unreadable(root_cause(&error)))?;
    serde_json::from_slice(if body.is_empty() { b"{}" } else { &body })
        .map_err(|error| unreadable(error.to_string()))
}
