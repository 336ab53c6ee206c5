//! The packets of a MySQL login, in which the two sides agree on their capabilities.

use super::packet::{ERROR, HEADER_BYTES, PacketHeader};

const PROTOCOL_VERSION: u8 = 10;
/// No packet of a login is longer, even with the client's attributes or a Kerberos ticket.
const MAX_LOGIN_PACKET_BYTES: usize = 256 << 10;
/// A login request starts with this much, which is also the whole of a request for TLS.
const FIXED_PART_BYTES: usize = 32;

pub(crate) const CONNECT_WITH_DATABASE: u32 = 1 << 3;
const COMPRESS: u32 = 1 << 5;
pub(crate) const PROTOCOL_41: u32 = 1 << 9;
pub(crate) const TLS: u32 = 1 << 11;
pub(super) const DEPRECATE_EOF: u32 = 1 << 24;
const OPTIONAL_METADATA: u32 = 1 << 25;
const ZSTD: u32 = 1 << 26;
pub(super) const QUERY_ATTRIBUTES: u32 = 1 << 27;
/// These change the framing in ways that we do not follow.
const UNFOLLOWED: u32 = COMPRESS | OPTIONAL_METADATA | ZSTD;
/// MariaDB's own capabilities for several commands in one packet, and for results without metadata.
const MARIADB_UNFOLLOWED: u8 = 1 << 1 | 1 << 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LoginPacket {
    pub sequence: u8,
    pub payload: Vec<u8>,
}

/// The server's first packet.
pub(crate) struct Greeting {
    payload: Vec<u8>,
    /// Where the lower half of the capabilities is.
    capabilities_at: usize,
}

/// The client's answer to the greeting, or its request for TLS before that.
pub(crate) struct LoginRequest(Vec<u8>);

impl LoginPacket {
    /// `None` until the whole packet is there. The inner `None` is for one that no login has.
    pub fn parse(input: &[u8]) -> Option<Option<Self>> {
        let header = PacketHeader::parse(input)?;
        if header.payload_bytes > MAX_LOGIN_PACKET_BYTES {
            return Some(None);
        }
        let payload = input.get(HEADER_BYTES..header.packet_bytes())?.into();
        Some(Some(Self { sequence: header.sequence, payload }))
    }

    pub fn packet_bytes(&self) -> usize {
        HEADER_BYTES + self.payload.len()
    }

    pub fn is_error(&self) -> bool {
        self.payload.first() == Some(&ERROR)
    }
}

impl Greeting {
    pub fn parse(packet: &LoginPacket) -> Option<Self> {
        let (0, [PROTOCOL_VERSION, rest @ ..]) = (packet.sequence, &packet.payload[..]) else {
            return None;
        };
        // The server's version, its id for the connection, and the first half of the scramble.
        let capabilities_at = 1 + memchr::memchr(0, rest)? + 1 + 4 + 9;
        let greeting = Self { payload: packet.payload.clone(), capabilities_at };
        let is_long_enough = packet.payload.len() >= capabilities_at + 18;
        (is_long_enough && greeting.capabilities() & PROTOCOL_41 != 0).then_some(greeting)
    }

    pub fn offers_tls(&self) -> bool {
        self.capabilities() & TLS != 0
    }

    /// The random bytes that a password is mixed with.
    pub fn scramble(&self) -> Vec<u8> {
        let at = self.capabilities_at;
        self.payload[at - 9..at - 1]
            .iter()
            .chain(self.payload[at + 18..].iter().take(12))
            .copied()
            .collect()
    }

    /// The name of the way in which the server first offers to check a password.
    pub fn plugin(&self) -> &[u8] {
        self.payload
            .get(self.capabilities_at + 31..)
            .unwrap_or_default()
            .split(|byte| *byte == 0)
            .next()
            .unwrap_or_default()
    }

    /// Withdraws what we cannot follow, which clients then do without.
    pub fn restrict(&mut self, offers_tls: bool) {
        let capabilities = with_tls(self.capabilities() & !UNFOLLOWED, offers_tls).to_le_bytes();
        let fields = &mut self.payload[self.capabilities_at..];
        fields[..2].copy_from_slice(&capabilities[..2]);
        fields[5..7].copy_from_slice(&capabilities[2..]);
        // These bytes are zero in MySQL.
        fields[14] &= !MARIADB_UNFOLLOWED;
    }

    pub fn payload(&self) -> &[u8] {
        &self.payload
    }

    fn capabilities(&self) -> u32 {
        let fields = &self.payload[self.capabilities_at..];
        u32::from_le_bytes([fields[0], fields[1], fields[5], fields[6]])
    }
}

impl LoginRequest {
    pub fn parse(payload: &[u8]) -> Option<Self> {
        let request = Self(payload.into());
        (payload.len() >= FIXED_PART_BYTES && request.capabilities() & PROTOCOL_41 != 0)
            .then_some(request)
    }

    pub fn is_tls_request(&self) -> bool {
        self.0.len() == FIXED_PART_BYTES && self.capabilities() & TLS != 0
    }

    /// Whether the client insists on something that the greeting did not offer.
    pub fn is_unfollowed(&self) -> bool {
        self.capabilities() & UNFOLLOWED != 0
    }

    pub fn tls_request(&self) -> Vec<u8> {
        self.with_capabilities(self.capabilities() | TLS)[..FIXED_PART_BYTES].into()
    }

    pub fn payload(&self, is_tls: bool) -> Vec<u8> {
        self.with_capabilities(with_tls(self.capabilities(), is_tls))
    }

    /// The payload with only the capabilities that both sides have.
    pub fn agreed_payload(&self, greeting: &Greeting) -> Vec<u8> {
        self.with_capabilities(self.capabilities() & greeting.capabilities())
    }

    pub(super) fn capabilities(&self) -> u32 {
        self.0.first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes))
    }

    pub(super) fn user_and_database(&self) -> Option<(&[u8], &[u8])> {
        let rest = &self.0[FIXED_PART_BYTES..];
        let (user, mut rest) = rest.split_at(memchr::memchr(0, rest)?);
        rest.split_off_first();
        let _password = brownout_policy::wire::mysql::take_string(&mut rest)?;
        let has_database = self.capabilities() & CONNECT_WITH_DATABASE != 0;
        let database = rest.split(|byte| *byte == 0).next().filter(|_| has_database);
        Some((user, database.unwrap_or_default()))
    }

    fn with_capabilities(&self, capabilities: u32) -> Vec<u8> {
        [&capabilities.to_le_bytes(), &self.0[4..]].concat()
    }
}

fn with_tls(capabilities: u32, is_tls: bool) -> u32 {
    if is_tls { capabilities | TLS } else { capabilities & !TLS }
}
