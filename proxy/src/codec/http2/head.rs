//! Checks a header block as a request's head, a response's head or trailers (RFC 9113, section 8).

use brownout_policy::GrpcCode;
use brownout_policy::fault::RequestView;

use super::fields::{Field, HeaderBlock};
use crate::codec::http::grpc;

/// The bytes of a field's name: those of a token, without upper case.
const IS_NAME_BYTE: [bool; 256] = {
    let (mut table, mut index) = ([false; 256], 0);
    let allowed = b"abcdefghijklmnopqrstuvwxyz0123456789!#$%&'*+-.^_`|~";
    while index < allowed.len() {
        table[allowed[index] as usize] = true;
        index += 1;
    }
    table
};

/// The head of a well-formed request.
#[derive(Clone, Copy)]
pub(crate) struct RequestHead<'a> {
    pub block: &'a HeaderBlock,
    pub method: &'a str,
    /// It is empty for CONNECT, and so is `target`.
    pub scheme: &'a [u8],
    pub authority: Option<&'a [u8]>,
    /// The path and the query.
    pub target: &'a str,
    pub content_length: Option<u64>,
    pub is_grpc: bool,
}

/// The head of a well-formed response, interim or final.
#[derive(Clone, Copy)]
pub(crate) struct ResponseHead<'a> {
    pub block: &'a HeaderBlock,
    pub status: u16,
    pub content_length: Option<u64>,
}

impl<'a> RequestHead<'a> {
    /// `None` if the block is malformed.
    #[inline]
    pub fn parse(block: &'a HeaderBlock) -> Option<Self> {
        let (mut method, mut scheme, mut authority, mut target) = (None, None, None, None);
        let (mut content_length, mut is_grpc, mut has_regular_field) = (None, None, false);
        for Field { name, value, .. } in block.fields() {
            if !is_valid_value(value) || value.trim_ascii().len() != value.len() {
                return None;
            }
            let pseudo_field = match name {
                b":method" => &mut method,
                b":scheme" => &mut scheme,
                b":authority" => &mut authority,
                b":path" => &mut target,
                _ => {
                    has_regular_field = true;
                    check_regular_field(name, value, &mut content_length)?;
                    let is_other_host = |own: &[u8]| !value.eq_ignore_ascii_case(own);
                    match name {
                        b"content-type" => _ = is_grpc.get_or_insert(grpc::is_grpc_type(value)),
                        b"host" if authority.is_some_and(is_other_host) => return None,
                        _ => {}
                    }
                    continue;
                }
            };
            if pseudo_field.replace(value).is_some() || has_regular_field {
                return None;
            }
        }
        let method = str::from_utf8(method.filter(|method| is_token(method))?).ok()?;
        let (scheme, target) = match (method, scheme, target) {
            ("CONNECT", None, None) if authority.is_some() => (&b""[..], ""),
            ("CONNECT", ..) => return None,
            (_, Some(scheme @ [_, ..]), Some(target @ [_, ..])) => {
                (scheme, str::from_utf8(target).ok()?)
            }
            _ => return None,
        };
        let is_grpc = is_grpc == Some(true);
        Some(Self { block, method, scheme, authority, target, content_length, is_grpc })
    }

    /// This head for an upstream with another scheme. `host` is used if the request names none, or
    /// if `rewrite_host` is set.
    pub fn readdressed(&self, scheme: &str, host: &str, rewrite_host: bool) -> HeaderBlock {
        let own_host = self.authority.or_else(|| self.block.get("host")).filter(|_| !rewrite_host);
        let mut block = HeaderBlock::default();
        block.add(":scheme", scheme.as_bytes());
        block.add(":authority", own_host.unwrap_or(host.as_bytes()));
        for field in self.block.fields() {
            if !matches!(field.name, b":scheme" | b":authority" | b"host") {
                block.push(field);
            }
        }
        block
    }
}

impl RequestView for RequestHead<'_> {
    #[inline]
    fn method(&self) -> &str {
        self.method
    }

    #[inline]
    fn path(&self) -> &str {
        self.target.split_once('?').map_or(self.target, |(path, _)| path)
    }

    fn header_values(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let named = self.block.fields().filter(|field| field.name == name.as_bytes());
        self.authority.filter(|_| name == "host").into_iter().chain(named.map(|field| field.value))
    }
}

impl<'a> ResponseHead<'a> {
    /// `None` if the block is malformed.
    #[inline]
    pub fn parse(block: &'a HeaderBlock) -> Option<Self> {
        let (mut fields, mut content_length) = (block.fields(), None);
        let first = fields.next().filter(|field| field.name == b":status")?;
        let status = http::StatusCode::from_bytes(first.value).ok()?.as_u16();
        for Field { name, value, .. } in fields {
            check_regular_field(name, value, &mut content_length)?;
            if !is_valid_value(value) {
                return None;
            }
        }
        // HTTP/2 has no upgrades.
        (status != 101).then_some(Self { block, status, content_length })
    }

    #[inline]
    pub fn is_interim(&self) -> bool {
        self.status < 200
    }
}

#[inline]
pub(crate) fn are_valid_trailers(block: &HeaderBlock) -> bool {
    block.fields().all(|Field { name, value, .. }| {
        check_regular_field(name, value, &mut None).is_some() && is_valid_value(value)
    })
}

#[inline]
pub(crate) fn grpc_code(block: &HeaderBlock) -> Option<GrpcCode> {
    block.get("grpc-status").map(GrpcCode::from_field)
}

/// `None` if no message may have this field. A length is noted in `content_length`.
#[inline]
fn check_regular_field(name: &[u8], value: &[u8], content_length: &mut Option<u64>) -> Option<()> {
    let is_allowed = match name {
        b"connection" | b"keep-alive" | b"proxy-connection" | b"transfer-encoding" | b"upgrade" => {
            false
        }
        b"te" => value == b"trailers",
        b"content-length" if value.first().is_some_and(u8::is_ascii_digit) => {
            let length = str::from_utf8(value).ok()?.parse().ok()?;
            content_length.replace(length).is_none_or(|earlier| earlier == length)
        }
        b"content-length" | b"" => false,
        _ => name.iter().all(|byte| IS_NAME_BYTE[usize::from(*byte)]),
    };
    is_allowed.then_some(())
}

#[inline]
fn is_valid_value(value: &[u8]) -> bool {
    // A fold does not stop early, so it compiles to vector instructions.
    let is_control = |byte: u8| (byte < b' ' && byte != b'\t') || byte == 0x7f;
    !value.iter().fold(false, |found, byte| found | is_control(*byte))
}

#[inline]
fn is_token(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(|byte| IS_NAME_BYTE[usize::from(byte.to_ascii_lowercase())])
}

#[cfg(test)]
mod tests {
    use super::*;

    const GET: &str = ":method=GET,:scheme=https,:authority=a,:path=/p?q";

    fn block(fields: &str) -> HeaderBlock {
        let mut block = HeaderBlock::default();
        for (name, value) in fields.split(',').map(|field| field.split_once('=').unwrap()) {
            block.add(name, value.as_bytes());
        }
        block
    }

    #[test]
    fn a_request_is_malformed_if_it_could_be_read_in_two_ways() {
        for extra in ["host=A", "te=trailers", "content-length=1,content-length=1", "x=é\ty"] {
            assert!(RequestHead::parse(&block(&format!("{GET},{extra}"))).is_some(), "{extra}");
        }
        for extra in [
            "host=b",
            "te=gzip",
            "X=1",
            "=1",
            "x y=1",
            "x=a\r\nb",
            "x= a",
            "connection=close",
            "content-length=+1",
            "content-length=1,content-length=2",
            ":path=/",
            ":status=200",
        ] {
            assert!(RequestHead::parse(&block(&format!("{GET},{extra}"))).is_none(), "{extra}");
        }
        for fields in [
            ":method=GET,:scheme=http,:path=",
            ":method=GET,:path=/",
            ":method=G T,:scheme=http,:path=/",
            ":method=GET,x=1,:scheme=http,:path=/",
            ":method=CONNECT,:scheme=http,:authority=a,:path=/",
        ] {
            assert!(RequestHead::parse(&block(fields)).is_none(), "{fields}");
        }
    }

    #[test]
    fn a_response_has_one_status_and_trailers_have_no_pseudo_field() {
        assert_eq!(ResponseHead::parse(&block(":status=204,a=b")).unwrap().status, 204);
        for fields in ["a=b", ":status=101", ":status=20", ":status=200,:status=200"] {
            assert!(ResponseHead::parse(&block(fields)).is_none(), "{fields}");
        }
        assert!(are_valid_trailers(&block("a=b")) && !are_valid_trailers(&block(":status=200")));
    }

    #[test]
    fn selectors_see_the_path_without_its_query_and_the_authority_as_host() {
        let block = block(&format!("{GET},x-user=7"));
        let head = RequestHead::parse(&block).unwrap();
        assert_eq!(head.path(), "/p");
        assert_eq!(head.host(), b"a");
        assert_eq!(Vec::from_iter(head.header_values("x-user")), [b"7"]);
    }

    #[test]
    fn a_readdressed_request_keeps_its_own_host_unless_that_is_to_be_rewritten() {
        let block = block(":method=GET,:scheme=https,:path=/,host=own");
        for (rewrite_host, expected) in [(false, "own"), (true, "upstream")] {
            let block =
                RequestHead::parse(&block).unwrap().readdressed("http", "upstream", rewrite_host);
            let head = RequestHead::parse(&block).unwrap();
            assert_eq!((head.scheme, head.authority), (&b"http"[..], Some(expected.as_bytes())));
            assert_eq!(block.get("host"), None);
        }
    }
}
