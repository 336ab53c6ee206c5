//! Removes a request's offers to upgrade to another form of HTTP, such as h2c.
//!
//! After a 101 a connection passes as bytes, so its later requests would be neither faulted nor
//! counted. A server may ignore such an offer, so every client that makes one works without it.

use super::fields::{head_lines, list_items, split_field, write_field};

/// Whether a protocol in `Upgrade` would go on carrying HTTP requests.
pub(super) fn carries_http(protocol: &[u8]) -> bool {
    // A version follows a slash, and the number of a draft follows a hyphen.
    let name = protocol.split(|byte| matches!(byte, b'/' | b'-')).next().unwrap_or_default();
    ["h2c", "h2", "http", "tls"].iter().any(|known| name.eq_ignore_ascii_case(known.as_bytes()))
}

/// The protocols in a head's `Upgrade` fields.
pub(super) fn protocols(head: &[u8]) -> impl Iterator<Item = &[u8]> {
    let fields = head_lines(head).skip(1).map(split_field);
    let upgrades = fields.filter(|(name, _)| name.eq_ignore_ascii_case(b"upgrade"));
    upgrades.flat_map(|(_, value)| list_items(value)).filter(|protocol| !protocol.is_empty())
}

/// A request's head without the offers that carry HTTP, and without the fields that served them.
pub(super) fn without_http_offers(head: &[u8]) -> Vec<u8> {
    let has_other_offer = protocols(head).any(|protocol| !carries_http(protocol));
    let is_unneeded_option = |option: &[u8]| {
        option.eq_ignore_ascii_case(b"http2-settings")
            || (option.eq_ignore_ascii_case(b"upgrade") && !has_other_offer)
    };
    let mut kept = Vec::with_capacity(head.len());
    for (index, line) in head_lines(head).enumerate() {
        let (name, value) = split_field(line);
        let is = |known: &str| index > 0 && name.eq_ignore_ascii_case(known.as_bytes());
        if is("upgrade") {
            write_list_without(&mut kept, name, value, carries_http);
        } else if is("connection") {
            write_list_without(&mut kept, name, value, is_unneeded_option);
        } else if !is("http2-settings") {
            kept.extend_from_slice(line);
            kept.extend_from_slice(b"\r\n");
        }
    }
    kept.extend_from_slice(b"\r\n");
    kept
}

/// Writes a list field without its unwanted items. If no item is left, it writes nothing.
fn write_list_without(
    head: &mut Vec<u8>,
    name: &[u8],
    value: &[u8],
    is_unwanted: impl Fn(&[u8]) -> bool,
) {
    let items: Vec<_> =
        list_items(value).filter(|item| !item.is_empty() && !is_unwanted(item)).collect();
    if !items.is_empty() {
        write_field(head, name, &items.join(&b", "[..]));
    }
}

#[cfg(test)]
mod tests {
    use crate::codec::http::head::{RequestHead, ResponseHead};

    fn forwarded(fields: &str) -> RequestHead {
        let text = format!("GET /a HTTP/1.1\r\nHost: a\r\n{fields}\r\n");
        let mut head = RequestHead::parse(text.as_bytes()).unwrap().unwrap().0;
        head.withhold_http_upgrades();
        head
    }

    #[test]
    fn only_offers_that_carry_http_are_withheld() {
        let websocket = "connection:keep-alive,Upgrade\r\nUpgrade:  WebSocket\r\n";
        for (sent, kept) in [
            ("Connection: Upgrade, HTTP2-Settings\r\nHTTP2-Settings: AA\r\nUpgrade: h2c\r\n", ""),
            (
                "upgrade: H2C-14\r\nX: 1\r\nconnection: close,upgrade\r\n",
                "X: 1\r\nconnection: close\r\n",
            ),
            ("Upgrade: TLS/1.2, HTTP/1.1\r\nUpgrade: HTTP/2.0,\r\nConnection: Upgrade\r\n", ""),
            (
                "Connection: Upgrade\r\nUpgrade: h2c, websocket\r\n",
                "Connection: Upgrade\r\nUpgrade: websocket\r\n",
            ),
            (websocket, websocket),
            ("Upgrade: SPDY/3.1\r\n", "Upgrade: SPDY/3.1\r\n"),
        ] {
            let expected = format!("GET /a HTTP/1.1\r\nHost: a\r\n{kept}\r\n");
            assert_eq!(String::from_utf8_lossy(forwarded(sent).bytes()), expected);
        }
    }

    #[test]
    fn an_upstream_cannot_switch_to_what_was_withheld() {
        let switches = |offer: &str, choice: &str| {
            let response = format!("HTTP/1.1 101 Switching Protocols\r\n{choice}\r\n");
            ResponseHead::parse(response.as_bytes(), &forwarded(offer)).is_ok()
        };
        assert!(!switches("Upgrade: h2c\r\n", ""));
        assert!(!switches("Upgrade: h2c, websocket\r\n", "Upgrade: h2c\r\n"));
        assert!(switches("Upgrade: h2c, websocket\r\n", "Upgrade: websocket\r\n"));
    }
}
