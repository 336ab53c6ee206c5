//! HTTP/1 request and response heads. Each keeps its own bytes, which are forwarded as they came.

use std::mem::MaybeUninit;
use std::ops::Range;

use brownout_policy::fault::RequestView;
use httparse::{ParserConfig, Status};

use super::error::{HeadError, MAX_FIELDS};
use super::fields::{self, FieldSummary, write_field};
use super::upgrade;
use crate::memory::buffer::Buffer;

const BAD_TRANSFER_ENCODING: HeadError =
    HeadError::Malformed("a Transfer-Encoding that does not frame the body");

/// How the end of a body is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Length(u64),
    Chunked,
    UntilClose,
}

#[derive(Clone, Debug)]
pub struct RequestHead {
    bytes: Buffer,
    method_length: usize,
    /// Where the path lies in `bytes`. It is empty if the target has no path.
    path: Range<usize>,
    pub(crate) framing: Framing,
    pub(crate) is_http_11: bool,
    pub(crate) persists: bool,
    pub(crate) asks_upgrade: bool,
    pub(crate) expects_continue: bool,
    /// The request carries credentials that authenticate the whole connection, as NTLM does.
    pub(crate) binds_connection: bool,
}

#[derive(Debug)]
pub struct ResponseHead {
    bytes: Buffer,
    pub(crate) status: u16,
    pub(crate) framing: Framing,
    pub(crate) persists: bool,
    /// After this head the connection no longer speaks HTTP.
    pub(crate) opens_tunnel: bool,
}

/// A head and how many bytes of input it took, or `None` if more are needed.
type ParseResult<T> = Result<Option<(T, usize)>, HeadError>;

impl RequestHead {
    /// `input` starts at the request line.
    #[inline]
    pub fn parse(input: &[u8]) -> ParseResult<Self> {
        let mut fields = [const { MaybeUninit::uninit() }; MAX_FIELDS];
        let mut request = httparse::Request::new(&mut []);
        let Status::Complete(length) = request.parse_with_uninit_headers(input, &mut fields)?
        else {
            return Ok(None);
        };
        let (method, target) =
            (request.method.unwrap_or_default(), request.path.unwrap_or_default());
        if !input.starts_with(method.as_bytes()) {
            return Err(HeadError::Malformed("an empty line for a request line"));
        }
        let is_http_11 = request.version == Some(1);
        let summary = FieldSummary::from_fields(request.headers)?;
        if summary.host_count > 1 || (summary.host_count == 0 && is_http_11) {
            return Err(HeadError::Malformed("a missing or repeated Host"));
        }
        let framing = request_framing(&summary, is_http_11)?;
        let (path, target_start) = (path_range(target), method.len() + 1);
        let head = Self {
            bytes: bytes_to_forward(&input[..length], request.headers, &summary, false),
            method_length: method.len(),
            path: target_start + path.start..target_start + path.end,
            framing,
            is_http_11,
            persists: summary.persists(is_http_11),
            asks_upgrade: summary.has_upgrade,
            expects_continue: summary.expects_continue && is_http_11,
            binds_connection: summary.binds_connection,
        };
        Ok(Some((head, length)))
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    pub(crate) fn is(&self, method: &str) -> bool {
        self.bytes[..self.method_length] == *method.as_bytes()
    }

    pub(crate) fn target(&self) -> &[u8] {
        self.bytes.split(|byte| *byte == b' ').nth(1).unwrap_or_default()
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        fields::head_lines(&self.bytes).skip(1).map(fields::split_field)
    }

    /// Removes any offer of an upgrade after which we could no longer decode the requests.
    #[inline]
    pub(crate) fn withhold_http_upgrades(&mut self) {
        if self.asks_upgrade && upgrade::protocols(&self.bytes).any(upgrade::carries_http) {
            self.bytes = upgrade::without_http_offers(&self.bytes).as_slice().into();
            self.asks_upgrade = upgrade::protocols(&self.bytes).next().is_some();
        }
    }

    /// Puts these fields first, in place of any with the same names. One with no value is only removed.
    pub(crate) fn replace_fields<'a>(
        &mut self,
        new: impl Iterator<Item = (&'static str, &'a [u8])> + Clone,
    ) {
        let mut head = Vec::with_capacity(self.bytes.len() + 128);
        for (index, line) in fields::head_lines(&self.bytes).enumerate() {
            let name = fields::split_field(line).0;
            if index == 0 || !new.clone().any(|(new, _)| name.eq_ignore_ascii_case(new.as_bytes()))
            {
                head.extend_from_slice(line);
                head.extend_from_slice(b"\r\n");
            }
            for (name, value) in new.clone().filter(|(_, value)| index == 0 && !value.is_empty()) {
                write_field(&mut head, name.as_bytes(), value);
            }
        }
        head.extend(b"\r\n");
        self.bytes = head.as_slice().into();
    }

    pub(crate) fn set_host(&mut self, host: &str) {
        self.replace_fields(std::iter::once(("Host", host.as_bytes())));
    }
}

impl RequestView for RequestHead {
    #[inline]
    fn method(&self) -> &str {
        str::from_utf8(&self.bytes[..self.method_length]).unwrap_or_default()
    }

    #[inline]
    fn path(&self) -> &str {
        if self.path.is_empty() {
            "/"
        } else {
            str::from_utf8(&self.bytes[self.path.clone()]).unwrap_or_default()
        }
    }

    #[inline]
    fn header_values(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.fields()
            .filter(|field| field.0.eq_ignore_ascii_case(name.as_bytes()))
            .map(|field| field.1)
    }
}

impl ResponseHead {
    #[inline]
    pub fn parse(input: &[u8], request: &RequestHead) -> ParseResult<Self> {
        let mut lenient = ParserConfig::default();
        lenient
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true);
        Self::parse_with(&ParserConfig::default(), false, input, request)
            .or_else(|_| Self::parse_with(&lenient, true, input, request))
    }

    #[inline]
    fn parse_with(
        config: &ParserConfig,
        is_lenient: bool,
        input: &[u8],
        request: &RequestHead,
    ) -> ParseResult<Self> {
        let mut fields = [const { MaybeUninit::uninit() }; MAX_FIELDS];
        let mut response = httparse::Response::new(&mut []);
        let Status::Complete(length) =
            config.parse_response_with_uninit_headers(&mut response, input, &mut fields)?
        else {
            return Ok(None);
        };
        let (status, is_http_11) = (response.code.unwrap_or_default(), response.version == Some(1));
        let summary = FieldSummary::from_fields(response.headers)?;
        let opens_tunnel = status == 101 || (status / 100 == 2 && request.is("CONNECT"));
        if status < 100 || !input.starts_with(b"HTTP/") {
            return Err(HeadError::Malformed("a bad status line"));
        }
        let upgrades_to_http = || upgrade::protocols(&input[..length]).any(upgrade::carries_http);
        if status == 101 && (!request.asks_upgrade || upgrades_to_http()) {
            return Err(HeadError::Malformed("a 101 that nobody asked for"));
        }
        let is_bodyless =
            opens_tunnel || matches!(status, 100..200 | 204 | 304) || request.is("HEAD");
        let framing =
            if is_bodyless { Framing::Length(0) } else { response_framing(&summary, is_http_11)? };
        let head = Self {
            bytes: bytes_to_forward(&input[..length], response.headers, &summary, is_lenient),
            status,
            framing,
            persists: summary.persists(is_http_11) && framing != Framing::UntilClose,
            opens_tunnel,
        };
        Ok(Some((head, length)))
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        fields::head_lines(&self.bytes).skip(1).map(fields::split_field)
    }

    pub(crate) fn add_field(&mut self, name: &str, value: &str) {
        self.bytes = fields::with_field(&self.bytes, name, value).as_slice().into();
    }
}

#[inline]
fn request_framing(summary: &FieldSummary, is_http_11: bool) -> Result<Framing, HeadError> {
    let codings = &summary.codings;
    if !codings.is_present {
        Ok(Framing::Length(summary.length.unwrap_or(0)))
    } else if !is_http_11 || !codings.ends_chunked || codings.has_chunked_before_last {
        Err(BAD_TRANSFER_ENCODING)
    } else if codings.has_unknown {
        Err(HeadError::UnknownCoding)
    } else {
        Ok(Framing::Chunked)
    }
}

/// The framing of a response that may have a body.
#[inline]
fn response_framing(summary: &FieldSummary, is_http_11: bool) -> Result<Framing, HeadError> {
    let codings = &summary.codings;
    if codings.is_present && (!is_http_11 || codings.has_chunked_before_last) {
        Err(BAD_TRANSFER_ENCODING)
    } else if codings.ends_chunked {
        Ok(Framing::Chunked)
    } else {
        Ok(summary.length.map_or(Framing::UntilClose, Framing::Length))
    }
}

/// A head's own bytes, or a normalized copy if another parser might read them differently.
#[inline]
fn bytes_to_forward(
    head: &[u8],
    fields: &[httparse::Header<'_>],
    summary: &FieldSummary,
    is_lenient: bool,
) -> Buffer {
    if !is_lenient && !summary.is_length_repeated && !fields::has_bare_line_feed(head) {
        return head.into();
    }
    let start_line = fields::head_lines(head).next().unwrap_or_default();
    fields::normalize_head(start_line, fields, summary.length).as_slice().into()
}

/// Where the path lies in a request target, which may be a whole URL.
#[inline]
fn path_range(target: &str) -> Range<usize> {
    let end = memchr::memchr(b'?', target.as_bytes()).unwrap_or(target.len());
    if target.starts_with('/') {
        return 0..end;
    }
    let Some(scheme_length) = target[..end].find("://") else { return 0..end };
    let authority_start = scheme_length + "://".len();
    match target[authority_start..end].find('/') {
        Some(authority_length) => authority_start + authority_length..end,
        None => end..end,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(text: &str) -> Result<RequestHead, HeadError> {
        RequestHead::parse(text.as_bytes()).map(|parsed| parsed.unwrap().0)
    }

    fn response(method: &str, text: &str) -> Result<ResponseHead, HeadError> {
        let request = request(&format!("{method} / HTTP/1.1\r\nHost: a\r\n\r\n")).unwrap();
        ResponseHead::parse(text.as_bytes(), &request).map(|parsed| parsed.unwrap().0)
    }

    #[test]
    fn the_framing_of_a_response_follows_the_request_and_the_status() {
        for (method, head, expected) in [
            ("HEAD", "200 OK\r\nContent-Length: 9", Framing::Length(0)),
            ("GET", "304 Same\r\nContent-Length: 9", Framing::Length(0)),
            ("GET", "204 None\r\nTransfer-Encoding: chunked", Framing::Length(0)),
            ("CONNECT", "200 OK", Framing::Length(0)),
            ("GET", "200 OK", Framing::UntilClose),
            ("GET", "200 OK\r\nTransfer-Encoding: gzip", Framing::UntilClose),
            ("GET", "200 OK\r\nTransfer-Encoding: gzip, Chunked", Framing::Chunked),
        ] {
            assert_eq!(
                response(method, &format!("HTTP/1.1 {head}\r\n\r\n")).unwrap().framing,
                expected,
                "{head}"
            );
        }
    }

    #[test]
    fn unusual_heads_are_normalized() {
        let normalized =
            response("GET", "HTTP/1.1 200 OK\nA : 1\r\nB: 2\r\n 3\r\nContent-Length: 5, 5\r\n\r\n")
                .unwrap();
        assert_eq!(
            normalized.bytes(),
            b"HTTP/1.1 200 OK\r\nA: 1\r\nB: 2   3\r\nContent-Length: 5\r\n\r\n"
        );
        assert_eq!(request("GET /a HTTP/1.0\n\n").unwrap().bytes(), b"GET /a HTTP/1.0\r\n\r\n");
    }

    #[test]
    fn the_path_leaves_out_the_query_and_any_authority() {
        for (target, path) in
            [("/a/b?c=/d", "/a/b"), ("http://h:1/a?b", "/a"), ("http://h?a/b", "/"), ("*", "*")]
        {
            assert_eq!(
                request(&format!("GET {target} HTTP/1.1\r\nHost: a\r\n\r\n")).unwrap().path(),
                path
            );
        }
    }
}
