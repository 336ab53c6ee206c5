//! One request as a log or a HAR file recorded it.

use brownout_policy::address::parse_target_up_to;
use brownout_policy::scenario::Message;

pub(super) const MAX_REQUESTS: usize = 1_000_000;
/// This leaves room for headers in a head of 64 KiB.
const MAX_TARGET_BYTES: usize = 60 << 10;

pub(super) struct RecordedRequest {
    pub unix_micros: i64,
    pub message: Message,
}

pub(super) fn too_many_requests() -> String {
    format!("a recording has at most {MAX_REQUESTS} requests")
}

/// Returns a request with no headers or body, if the method and target are valid in a request line.
/// A URL loses its host.
pub(super) fn bare_request(method: &str, target: &str) -> Option<Message> {
    let is_token = method.bytes().all(|byte| byte.is_ascii_uppercase());
    if !is_token || !(1..=32).contains(&method.len()) || method == "CONNECT" {
        return None;
    }
    let path = split_url(target).map_or(target.into(), |(_, path)| path);
    let without_fragment = path.split('#').next()?;
    let path = parse_target_up_to(without_fragment, MAX_TARGET_BYTES).ok()?;
    Some(Message { method: method.into(), path, ..Message::default() })
}

/// Returns the host with its port, and the path with its query.
pub(crate) fn split_url(url: &str) -> Option<(&str, String)> {
    let rest = url.strip_prefix("http://").or(url.strip_prefix("https://"))?;
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let host = authority.rsplit('@').next()?;
    Some((host, format!("/{}", path.strip_prefix('/').unwrap_or(path))))
}
