//! Parses and builds the messages that open a PostgreSQL connection.

pub(crate) const SSL_REQUEST: &[u8] = b"\0\0\0\x08\x04\xd2\x16\x2f";
pub(crate) const GSS_REQUEST: &[u8] = b"\0\0\0\x08\x04\xd2\x16\x30";
const CANCEL_CODE: u32 = 80_877_102;
const TLS_HANDSHAKE_RECORD: u8 = 0x16;
/// The server's own limit.
const MAX_STARTUP_BYTES: usize = 10_000;
/// We do not wait for a longer message during a login.
const MAX_MESSAGE_BYTES: usize = 64 << 10;
const AUTHENTICATION_SASL: [u8; 4] = 10_u32.to_be_bytes();
const SCRAM: &[u8] = b"SCRAM-SHA-256";

/// A client on `sslmode=prefer` reacts to this SQLSTATE by connecting again without TLS.
pub(crate) const INVALID_AUTHORIZATION: &str = "28000";
pub(crate) const CONNECTION_FAILURE: &str = "08006";

/// What a client sends before it has logged in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClientOpening {
    SslRequest,
    GssRequest,
    /// A TLS handshake with no request before it, as from `sslnegotiation=direct`.
    DirectTls,
    Cancel,
    Startup {
        length: usize,
    },
    Other,
}

/// A complete message with a type byte, sent during a login.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LoginMessage {
    pub kind: u8,
    pub body: Vec<u8>,
}

/// Whether this startup message is from `pg_isready`, which leaves as soon as it is asked for a
/// password.
pub(crate) fn is_readiness_probe(startup: &[u8]) -> bool {
    memchr::memmem::find(startup, b"application_name\0pg_isready\0").is_some()
}

impl ClientOpening {
    /// Returns `None` until enough has arrived.
    pub fn parse(input: &[u8]) -> Option<Self> {
        match *input.first()? {
            0 => {}
            TLS_HANDSHAKE_RECORD => return Some(Self::DirectTls),
            _ => return Some(Self::Other),
        }
        let head = input.first_chunk::<8>()?;
        let [a, b, c, d, code @ ..] = *head;
        let (length, code) = (u32::from_be_bytes([a, b, c, d]) as usize, u32::from_be_bytes(code));
        if head == SSL_REQUEST {
            Some(Self::SslRequest)
        } else if head == GSS_REQUEST {
            Some(Self::GssRequest)
        } else if code == CANCEL_CODE {
            Some(Self::Cancel)
        } else if code >> 16 == 3 && (8..=MAX_STARTUP_BYTES).contains(&length) {
            (input.len() >= length).then_some(Self::Startup { length })
        } else {
            Some(Self::Other)
        }
    }
}

impl LoginMessage {
    /// `None` until enough has arrived, and `Some(None)` if the length is beyond our limit or
    /// impossible.
    pub fn parse(input: &[u8]) -> Option<Option<Self>> {
        let [kind, length @ ..] = *input.first_chunk::<5>()?;
        let length = u32::from_be_bytes(length) as usize;
        if !(4..=MAX_MESSAGE_BYTES).contains(&length) {
            return Some(None);
        }
        Some(Some(Self { kind, body: input.get(5..=length)?.to_vec() }))
    }

    pub fn fatal(code: &str, text: &str) -> Self {
        let fields = format!("SFATAL\0VFATAL\0C{code}\0Mbrownout: {text}\0\0");
        Self { kind: b'E', body: fields.into_bytes() }
    }

    pub fn length(&self) -> usize {
        5 + self.body.len()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let length = (self.body.len() as u32 + 4).to_be_bytes();
        [&[self.kind][..], &length, &self.body].concat()
    }

    /// A notice, or the protocol version that the server settles on. Both may precede its first
    /// real reply.
    pub fn is_preamble(&self) -> bool {
        matches!(self.kind, b'N' | b'v')
    }

    pub fn is_error(&self) -> bool {
        self.kind == b'E'
    }

    /// Whether `pg_hba.conf` may be what refused the login.
    pub fn denies_access(&self) -> bool {
        self.error_field(b'C') == Some(INVALID_AUTHORIZATION.as_bytes())
    }

    pub fn demands_certificate(&self) -> bool {
        let text = self.error_field(b'M').unwrap_or_default();
        self.denies_access() && memchr::memmem::find(text, b"client certificate").is_some()
    }

    pub fn offers_scram(&self) -> bool {
        self.mechanisms().contains(&SCRAM)
    }

    /// The same offer without the mechanisms that bind a login to the server's certificate. `None`
    /// if it has none.
    pub fn without_channel_binding(&self) -> Option<Self> {
        let (bound, unbound): (Vec<_>, Vec<_>) =
            self.mechanisms().into_iter().partition(|name| name.ends_with(b"-PLUS"));
        if bound.is_empty() {
            return None;
        }
        let mut body = AUTHENTICATION_SASL.to_vec();
        for name in unbound {
            body.extend_from_slice(name);
            body.push(0);
        }
        body.push(0);
        Some(Self { kind: b'R', body })
    }

    /// Whether this SASLInitialResponse says that the client supports channel binding and was not
    /// offered it. The password's proof covers that flag, so a proxy cannot change it.
    pub fn expected_channel_binding(&self) -> bool {
        // The mechanism's name, a zero byte and a length of four bytes come before the flag.
        let flag = memchr::memchr(0, &self.body).and_then(|end| self.body.get(end + 5));
        self.kind == b'p' && flag == Some(&b'y')
    }

    fn mechanisms(&self) -> Vec<&[u8]> {
        match self.body.strip_prefix(&AUTHENTICATION_SASL) {
            Some(names) if self.kind == b'R' => {
                names.split(|byte| *byte == 0).take_while(|name| !name.is_empty()).collect()
            }
            _ => Vec::new(),
        }
    }

    fn error_field(&self, tag: u8) -> Option<&[u8]> {
        if !self.is_error() {
            return None;
        }
        self.body.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(&[tag]))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn message(kind: u8, body: &[u8]) -> LoginMessage {
        LoginMessage { kind, body: body.into() }
    }

    #[test]
    fn an_opening_is_known_once_enough_of_it_has_arrived() {
        for (bytes, opening) in [
            (SSL_REQUEST, ClientOpening::SslRequest),
            (GSS_REQUEST, ClientOpening::GssRequest),
            (b"\x16", ClientOpening::DirectTls),
            (b"\0\0\0\x10\x04\xd2\x16\x2e", ClientOpening::Cancel),
            (b"\0\0\0\x10\0\x03\0\x02user\0a\0\0", ClientOpening::Startup { length: 16 }),
            (b"\0\xff\0\0\0\x03\0\0", ClientOpening::Other),
            (b"G", ClientOpening::Other),
        ] {
            assert_eq!(ClientOpening::parse(bytes), Some(opening));
            assert!((0..bytes.len()).all(|end| ClientOpening::parse(&bytes[..end]).is_none()));
        }
    }

    #[test]
    fn only_channel_binding_mechanisms_are_removed_from_an_offer() {
        let offer = message(b'R', b"\0\0\0\x0aSCRAM-SHA-256-PLUS\0SCRAM-SHA-256\0\0");
        let unbound = offer.without_channel_binding().unwrap();
        assert_eq!(unbound.to_bytes(), b"R\0\0\0\x17\0\0\0\x0aSCRAM-SHA-256\0\0");
        assert!(unbound.offers_scram() && unbound.without_channel_binding().is_none());
        assert!(message(b'R', b"\0\0\0\x05salt").without_channel_binding().is_none());
    }

    #[test]
    fn the_clients_binding_flag_is_read() {
        let response = |flag: &str| format!("SCRAM-SHA-256\0\0\0\0\x09{flag},,n=,r=a");
        assert!(message(b'p', response("y").as_bytes()).expected_channel_binding());
        assert!(!message(b'p', response("n").as_bytes()).expected_channel_binding());
    }

    proptest! {
        #[test]
        fn any_message_is_read_back_whole_and_no_sooner(kind: u8, body: Vec<u8>) {
            let sent = LoginMessage { kind, body };
            let bytes = sent.to_bytes();
            prop_assert_eq!(LoginMessage::parse(&bytes[..sent.length() - 1]), None);
            prop_assert_eq!(LoginMessage::parse(&bytes), Some(Some(sent)));
        }
    }
}
