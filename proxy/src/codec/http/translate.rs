//! Translates heads between HTTP/1 and HTTP/2. Within one version they pass unchanged.

use brownout_policy::fault::RequestView;
use http::header::{CONNECTION, CONTENT_LENGTH, COOKIE, HOST, TE, TRAILER, TRANSFER_ENCODING};
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, request, response};

use super::error::HeadError;
use super::fields::{list_items, write_field};
use super::head::{Framing, RequestHead, ResponseHead};
use super::message::{Request, Response};

const HOP_BY_HOP: [&str; 6] =
    ["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"];
const UNTRANSLATABLE: HeadError =
    HeadError::Malformed("a target, Host or field that the other HTTP version cannot carry");

/// What decides how a response to an HTTP/1 client may be framed.
#[derive(Clone, Copy, Default)]
pub(crate) struct ResponseOptions {
    pub is_head: bool,
    pub accepts_chunked: bool,
    pub persists: bool,
}

impl Request {
    /// Translates the request to the upstream's version of HTTP. `host` is used if the request
    /// names none, or if `rewrite_host` is set.
    #[inline]
    pub fn adapt(
        &mut self,
        to_http_2: bool,
        is_https: bool,
        host: &str,
        rewrite_host: bool,
    ) -> Result<(), HeadError> {
        let scheme = if is_https { Scheme::HTTPS } else { Scheme::HTTP };
        match self {
            Self::H1(head) if to_http_2 => {
                *self = Self::H2 {
                    has_body: head.framing != Framing::Length(0),
                    head: Box::new(request_to_http2(head)?),
                };
            }
            Self::H2 { head, has_body } if !to_http_2 => {
                *self = Self::H1(request_to_http1(head, *has_body, host)?)
            }
            Self::H1(head) => head.withhold_http_upgrades(),
            Self::H2 { .. } => {}
        }
        match self {
            Self::H1(head) if rewrite_host => head.set_host(host),
            Self::H2 { head, .. } if head.method == Method::CONNECT => {
                return Err(HeadError::UnsupportedConnect);
            }
            Self::H2 { head, .. } if rewrite_host || head.uri.scheme() != Some(&scheme) => {
                set_scheme_and_authority(head, scheme, host, rewrite_host)?;
            }
            Self::H1(_) | Self::H2 { .. } => {}
        }
        Ok(())
    }
}

#[inline]
fn set_scheme_and_authority(
    head: &mut request::Parts,
    scheme: Scheme,
    host: &str,
    rewrite_host: bool,
) -> Result<(), HeadError> {
    let host_field = head.headers.remove(HOST);
    let mut uri = std::mem::take(&mut head.uri).into_parts();
    if rewrite_host {
        uri.authority = None;
    } else if uri.authority.is_none() {
        uri.authority = host_field.and_then(|field| Authority::try_from(field.as_bytes()).ok());
    }
    if uri.authority.is_none() {
        uri.authority = host.parse().ok();
    }
    uri.scheme = Some(scheme);
    uri.path_and_query.get_or_insert(PathAndQuery::from_static("/"));
    head.uri = Uri::from_parts(uri).map_err(|_| UNTRANSLATABLE)?;
    Ok(())
}

impl Response {
    /// A copy of the fields that are not about the connection.
    pub fn copy_fields(&self) -> Option<HeaderMap> {
        match self {
            Self::Fields { head, .. } => Some(head.headers.clone()),
            Self::H1(head) => end_to_end_fields(head.fields()).ok(),
        }
    }

    /// The head as fields, and whether a body follows.
    #[inline]
    pub fn into_fields(self) -> Result<(response::Parts, bool), HeadError> {
        match self {
            Self::Fields { head, has_body } => Ok((head, has_body)),
            Self::H1(head) => Ok((response_to_http2(&head)?, head.framing != Framing::Length(0))),
        }
    }
}

/// Encodes a response head for an HTTP/1 client, and says how its body is to be framed.
pub(crate) fn encode_http1_response(
    head: &response::Parts,
    has_body: bool,
    options: ResponseOptions,
) -> (Vec<u8>, Framing) {
    let ResponseOptions { is_head, accepts_chunked, persists } = options;
    let (status, fields) = (head.status, &head.headers);
    let reason = status.canonical_reason().unwrap_or_default();
    let mut bytes = format!("HTTP/1.1 {} {reason}\r\n", status.as_str()).into_bytes();
    // Only a chunked body has a place for trailers.
    let sends_trailers = has_body && accepts_chunked && fields.contains_key(TRAILER);
    let length = if sends_trailers { None } else { content_length(fields) };
    for (name, value) in fields.iter().filter(|(name, _)| *name != CONTENT_LENGTH) {
        write_field(&mut bytes, name.as_ref(), value.as_bytes());
    }
    let has_no_framing = status.is_informational() || status == StatusCode::NO_CONTENT;
    let omits_body = is_head || status == StatusCode::NOT_MODIFIED;
    let framing = match length {
        _ if has_no_framing => Framing::Length(0),
        None if omits_body => Framing::Length(0),
        None if has_body && accepts_chunked => write_framing(&mut bytes, None),
        None if has_body => Framing::UntilClose,
        length => write_framing(&mut bytes, length.or(Some(0))),
    };
    if !status.is_informational() {
        let persists = persists && framing != Framing::UntilClose;
        write_field(&mut bytes, b"connection", if persists { b"keep-alive" } else { b"close" });
    }
    bytes.extend(b"\r\n");
    (bytes, framing)
}

/// Collects HTTP/1 fields into a map, without the hop-by-hop ones.
pub(crate) fn end_to_end_fields<'a>(
    fields: impl Iterator<Item = (&'a [u8], &'a [u8])>,
) -> Result<HeaderMap, HeadError> {
    let mut map = HeaderMap::new();
    for (name, value) in fields {
        let name = HeaderName::from_bytes(name).map_err(|_| UNTRANSLATABLE)?;
        let value = HeaderValue::from_bytes(value).map_err(|_| UNTRANSLATABLE)?;
        map.try_append(name, value).map_err(|_| HeadError::TooLarge)?;
    }
    let items = |name| map.get_all(name).into_iter().flat_map(|value| list_items(value.as_bytes()));
    if items(TRANSFER_ENCODING).any(|coding| !coding.eq_ignore_ascii_case(b"chunked")) {
        return Err(HeadError::UnknownCoding);
    }
    let wants_trailers = items(TE).any(|item| item.eq_ignore_ascii_case(b"trailers"));
    let connection_fields: Vec<HeaderName> =
        items(CONNECTION).filter_map(|name| HeaderName::from_bytes(name).ok()).collect();
    for name in connection_fields.iter().map(HeaderName::as_str).chain(HOP_BY_HOP) {
        map.remove(name);
    }
    if wants_trailers {
        map.insert(TE, HeaderValue::from_static("trailers"));
    }
    Ok(map)
}

fn request_to_http2(head: &RequestHead) -> Result<request::Parts, HeadError> {
    if head.is("CONNECT") {
        return Err(HeadError::UnsupportedConnect);
    }
    let (mut fields, ()) = http::Request::new(()).into_parts();
    fields.method = head.method().parse().map_err(|_| UNTRANSLATABLE)?;
    fields.uri = Uri::try_from(head.target()).map_err(|_| UNTRANSLATABLE)?;
    fields.headers = end_to_end_fields(head.fields())?;
    Ok(fields)
}

fn response_to_http2(head: &ResponseHead) -> Result<response::Parts, HeadError> {
    let (mut fields, ()) = http::Response::new(()).into_parts();
    fields.status = StatusCode::from_u16(head.status).map_err(|_| UNTRANSLATABLE)?;
    fields.headers = end_to_end_fields(head.fields())?;
    Ok(fields)
}

/// Encodes an HTTP/2 request head as HTTP/1.1. The result is parsed again, so that it passes the
/// same checks as any other request.
fn request_to_http1(
    head: &request::Parts,
    has_body: bool,
    fallback_host: &str,
) -> Result<RequestHead, HeadError> {
    if head.method == Method::CONNECT {
        return Err(HeadError::UnsupportedConnect);
    }
    let fields = &head.headers;
    let target = head.uri.path_and_query().map_or("/", PathAndQuery::as_str);
    let mut bytes = [head.method.as_str(), " ", target, " HTTP/1.1\r\n"].concat().into_bytes();
    let host = match head.uri.authority() {
        Some(authority) => authority.as_str().as_bytes(),
        None => fields.get(HOST).map_or(fallback_host.as_bytes(), HeaderValue::as_bytes),
    };
    write_field(&mut bytes, b"host", host);
    for (name, value) in fields {
        if [HOST, COOKIE, CONTENT_LENGTH].contains(name) {
            continue;
        }
        write_field(&mut bytes, name.as_ref(), value.as_bytes());
    }
    if fields.contains_key(COOKIE) {
        let cookies: Vec<&[u8]> =
            fields.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        write_field(&mut bytes, b"cookie", &cookies.join(&b"; "[..]));
    }
    let length = content_length(fields);
    if has_body {
        write_framing(&mut bytes, length.filter(|_| !fields.contains_key(TRAILER)));
    } else if length.is_some() || matches!(head.method, Method::POST | Method::PUT | Method::PATCH)
    {
        write_framing(&mut bytes, Some(0));
    }
    bytes.extend(b"\r\n");
    RequestHead::parse(&bytes)?.map(|(head, _)| head).ok_or(UNTRANSLATABLE)
}

fn write_framing(head: &mut Vec<u8>, length: Option<u64>) -> Framing {
    match length {
        Some(length) => write_field(head, b"content-length", length.to_string().as_bytes()),
        None => write_field(head, b"transfer-encoding", b"chunked"),
    }
    length.map_or(Framing::Chunked, Framing::Length)
}

fn content_length(fields: &HeaderMap) -> Option<u64> {
    fields.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}
