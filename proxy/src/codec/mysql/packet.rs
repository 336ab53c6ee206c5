//! MySQL's packets: three bytes of length, a sequence number, and the payload.

pub(super) const NOT_MYSQL: &str = "it does not read as the MySQL protocol";
pub(crate) const HEADER_BYTES: usize = 4;
/// A payload of this size continues in the next packet.
pub(super) const MAX_PAYLOAD_BYTES: usize = 0xff_ffff;

pub(crate) const OK: u8 = 0;
pub(crate) const END_OF_ROWS: u8 = 0xfe;
pub(crate) const ERROR: u8 = 0xff;

#[derive(Clone, Copy)]
pub(crate) struct PacketHeader {
    pub payload_bytes: usize,
    pub sequence: u8,
}

/// Follows one message through its packets, however large it is.
#[derive(Default)]
pub(crate) struct MessageScanner {
    packet_bytes_left: usize,
    has_next_packet: bool,
    /// The sequence number of the latest packet.
    pub sequence: u8,
}

impl PacketHeader {
    #[inline]
    pub fn parse(input: &[u8]) -> Option<Self> {
        let [low, middle, high, sequence] = *input.first_chunk()?;
        Some(Self { payload_bytes: u32::from_le_bytes([low, middle, high, 0]) as usize, sequence })
    }

    #[inline]
    pub fn packet_bytes(self) -> usize {
        HEADER_BYTES + self.payload_bytes
    }

    pub fn encode(self) -> [u8; HEADER_BYTES] {
        let [low, middle, high, _] = (self.payload_bytes as u32).to_le_bytes();
        [low, middle, high, self.sequence]
    }
}

impl MessageScanner {
    #[inline]
    pub fn start(&mut self) {
        self.has_next_packet = true;
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.packet_bytes_left == 0 && !self.has_next_packet
    }

    /// Returns how much of `input` belongs to the message.
    #[inline]
    pub fn advance(&mut self, input: &[u8]) -> usize {
        let mut scanned = 0;
        loop {
            let skipped = self.packet_bytes_left.min(input.len() - scanned);
            self.packet_bytes_left -= skipped;
            scanned += skipped;
            let Some(header) =
                PacketHeader::parse(&input[scanned..]).filter(|_| self.has_next_packet)
            else {
                return scanned;
            };
            self.packet_bytes_left = header.packet_bytes();
            self.has_next_packet = header.payload_bytes == MAX_PAYLOAD_BYTES;
            self.sequence = header.sequence;
        }
    }
}

pub(crate) fn encode_packet(sequence: u8, payload: &[u8]) -> Vec<u8> {
    [&PacketHeader { payload_bytes: payload.len(), sequence }.encode(), payload].concat()
}

/// The payload of an ERR packet.
pub(crate) fn error_payload(number: u16, sqlstate: &str, message: &str) -> Vec<u8> {
    [&[ERROR][..], &number.to_le_bytes(), b"#", sqlstate.as_bytes(), message.as_bytes()].concat()
}
