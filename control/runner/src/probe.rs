//! Single `GET` requests to the service under test, outside any run.

use std::time::Duration;

use brownout_platform::root_cause;
use brownout_policy::address::HttpUrl;
use reqwest::Response;

use crate::client::http_client;
use crate::runtime::block_on;

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_PROBE_BYTES: usize = 4 << 20;

/// The status with which the URL answers. A redirect is not followed.
pub fn status_of(url: &HttpUrl) -> Result<u16, String> {
    block_on(get(url, &[])).map(|response| response.status().as_u16())
}

/// The body of a successful response.
pub fn fetch(url: &HttpUrl, headers: &[(String, String)]) -> Result<Vec<u8>, String> {
    block_on(async {
        let (mut response, shown_url) = (get(url, headers).await?, url.without_query());
        if !response.status().is_success() {
            return Err(format!("{shown_url} answered {}", response.status()));
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| describe(url, error))? {
            body.extend(chunk);
            if body.len() > MAX_PROBE_BYTES {
                return Err(format!(
                    "{shown_url} answered with over {} MiB",
                    MAX_PROBE_BYTES >> 20
                ));
            }
        }
        Ok(body)
    })
}

async fn get(url: &HttpUrl, headers: &[(String, String)]) -> Result<Response, String> {
    let client = http_client(url, None).map_err(|error| error.message)?;
    let mut request = client.get(url.to_string()).timeout(PROBE_TIMEOUT);
    for (name, value) in headers {
        request = request.header(name, value);
    }
    request.send().await.map_err(|error| describe(url, error))
}

/// The query string is left out, because it may hold a credential.
fn describe(url: &HttpUrl, error: reqwest::Error) -> String {
    format!("{}: {}", url.without_query(), root_cause(&error.without_url()))
}
