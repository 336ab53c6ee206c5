//! The `X-Forwarded-` fields, which tell an upstream about the client's own connection.

use std::net::IpAddr;

use brownout_policy::fault::RequestView;

use super::message::Request;

const FOR: &str = "x-forwarded-for";

/// They replace whatever the client sent under these names.
pub(crate) struct ForwardedFields([(&'static str, Vec<u8>); 3]);

impl ForwardedFields {
    /// The client's address goes after those that earlier proxies have listed.
    pub fn new(request: &impl RequestView, client: Option<IpAddr>, is_tls: bool) -> Self {
        let own = client.map_or("unknown".into(), |address| address.to_string());
        let earlier = request.header_values(FOR).filter(|value| !value.is_empty());
        let clients = Vec::from_iter(earlier.chain([own.as_bytes()])).join(&b", "[..]);
        let scheme = if is_tls { "https" } else { "http" };
        Self([
            (FOR, clients),
            ("x-forwarded-proto", scheme.into()),
            ("x-forwarded-host", request.host().into()),
        ])
    }

    /// A request that names no host has an empty value, which is not sent.
    pub fn fields(&self) -> impl Iterator<Item = (&'static str, &[u8])> + Clone {
        self.0.iter().map(|(name, value)| (*name, value.as_slice()))
    }

    pub fn apply(&self, request: &mut Request) {
        match request {
            Request::H1(head) => head.replace_fields(self.fields()),
            Request::H2 { head, .. } => {
                for (name, value) in self.fields() {
                    head.headers.remove(name);
                    if let (Ok(value), false) = (value.try_into(), value.is_empty()) {
                        // The field is left out if the map is already at its size limit.
                        let _ = head.headers.try_insert(name, value);
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::http::head::RequestHead;

    #[test]
    fn the_client_is_appended_and_its_claims_are_replaced() {
        let sent = b"GET /a HTTP/1.1\r\nHost: shop.test\r\nX-Forwarded-For: 127.0.0.7\r\nX-Forwarded-Proto: https\r\n\r\n";
        let mut request = Request::H1(RequestHead::parse(sent).unwrap().unwrap().0);
        ForwardedFields::new(&request, Some([127, 0, 0, 2].into()), false).apply(&mut request);
        let values =
            |name| Vec::from_iter(request.header_values(name).map(String::from_utf8_lossy));
        assert_eq!(values(FOR), ["127.0.0.7, 127.0.0.2"]);
        assert_eq!(values("x-forwarded-proto"), ["http"]);
        assert_eq!(values("x-forwarded-host"), ["shop.test"]);
        assert_eq!(request.path(), "/a");
    }
}
