use h2::Reason;

use super::*;
use crate::codec::http2::limits::MAX_RESETS_IN_ONE_READ;
use crate::codec::http2::reader::FrameReader;

/// `POST /` from HPACK's static table.
const POST: &[u8] = &[0x83, 0x86, 0x84];

/// A connection to a client, whose streams are owned by their ids.
struct Server {
    connection: Connection<u32>,
    reader: FrameReader,
}

impl Server {
    fn new(client_settings: &[(u16, u32)]) -> Self {
        let mut server = Self {
            connection: Connection::to_client(1_000, 1_000),
            reader: FrameReader::new(true, 1_000),
        };
        let mut opening = Buffer::from(PREFACE);
        write_settings(&mut opening, client_settings);
        server.read(&opening).unwrap();
        server.receive(SETTINGS, ACK, 0, &[]).unwrap();
        server.sent();
        server
    }

    fn receive(&mut self, kind: u8, flags: u8, id: u32, payload: &[u8]) -> Result<(), Reason> {
        let mut frame = Buffer::default();
        write_frame(&mut frame, kind, flags, id, payload);
        self.read(&frame)
    }

    fn read(&mut self, mut input: &[u8]) -> Result<(), Reason> {
        while let Some((frame, length)) = self.reader.read(input)? {
            if let Some(Event::Request { id, .. }) = self.connection.receive(frame)? {
                self.connection.accept(id, id);
            }
            input = &input[length..];
        }
        Ok(())
    }

    fn open(&mut self, id: u32) {
        self.receive(HEADERS, END_HEADERS, id, POST).unwrap();
    }

    fn grant(&mut self, id: u32, bytes: u32) {
        self.receive(WINDOW_UPDATE, 0, id, &bytes.to_be_bytes()).unwrap();
    }

    /// The kind and stream of each frame, with the length of DATA or else the first number in it.
    fn sent(&mut self) -> Vec<(u8, u32, usize)> {
        while self.connection.next_event().is_some() {}
        self.connection.credit_connection();
        let (output, mut frames) = (self.connection.take_output(), Vec::new());
        let mut rest = &*output;
        while let Some((header, after)) = rest.split_first_chunk() {
            let FrameHeader { length, kind, stream_id, .. } = FrameHeader::parse(*header);
            let number = after[..length].first_chunk().copied().map_or(0, u32::from_be_bytes);
            frames.push((kind, stream_id, if kind == DATA { length } else { number as usize }));
            rest = &after[length..];
        }
        frames
    }
}

#[test]
fn streams_take_turns_at_a_scarce_connection_window() {
    let mut server = Server::new(&[(INITIAL_WINDOW_SIZE, 1 << 20)]);
    for id in [1, 3] {
        server.open(id);
        server.connection.send_data(id, &[0; 100_000], false);
    }
    server.sent();
    for id in [1, 3, 1] {
        server.grant(0, 500);
        assert_eq!(server.sent(), [(DATA, id, 500)]);
    }
}

#[test]
fn a_smaller_initial_window_can_leave_a_stream_in_debt() {
    let mut server = Server::new(&[(INITIAL_WINDOW_SIZE, 100)]);
    server.open(1);
    assert_eq!(server.connection.send_data(1, &[0; 300], true), 200);
    server.receive(SETTINGS, 0, 0, &[0, 4, 0, 0, 0, 10]).unwrap();
    server.grant(1, 90);
    assert_eq!(server.sent(), [(DATA, 1, 100), (SETTINGS, 0, 0)]);
    server.grant(1, 7);
    assert_eq!(server.sent(), [(DATA, 1, 7)]);
}

#[test]
fn a_reset_waits_for_the_data_before_it() {
    let mut server = Server::new(&[(INITIAL_WINDOW_SIZE, 0)]);
    server.open(1);
    server.connection.send_data(1, b"short", false);
    server.connection.close(1, Reason::INTERNAL_ERROR);
    assert_eq!(server.sent(), []);
    server.grant(1, 100);
    assert_eq!(server.sent(), [(DATA, 1, 5), (RST_STREAM, 1, 2)]);
}

#[test]
fn data_that_crosses_our_reset_is_credited_back_to_the_connection() {
    let mut server = Server::new(&[]);
    server.open(1);
    server.connection.reset(1, Reason::CANCEL);
    (0..3).for_each(|_| server.receive(DATA, 0, 1, &[0; 10_000]).unwrap());
    assert_eq!(server.sent(), [(RST_STREAM, 1, 8), (WINDOW_UPDATE, 0, 30_000)]);
}

#[test]
fn shrinking_the_stream_window_gives_back_what_was_too_little_before() {
    let mut server = Server::new(&[]);
    server.open(1);
    server.receive(DATA, 0, 1, &[0; 400]).unwrap();
    server.connection.release(1, 400);
    assert_eq!(server.sent(), []);
    assert!(server.connection.set_stream_window(100));
    assert_eq!(server.sent()[1..], [(WINDOW_UPDATE, 1, 400)]);
}

#[test]
fn a_stream_that_overruns_its_window_is_reset_alone() {
    let mut server = Server::new(&[]);
    server.open(1);
    server.receive(DATA, 0, 1, &[0; 1_001]).unwrap();
    assert_eq!(server.sent(), [(RST_STREAM, 1, 3)]);
}

#[test]
fn each_flood_ends_the_connection() {
    let first_error = |send: fn(&mut Server, u32) -> Result<(), Reason>| {
        let mut server = Server::new(&[]);
        (0..20_000)
            .find_map(|count| Some((count as usize, send(&mut server, 2 * count + 1).err()?)))
    };
    let calm = Reason::ENHANCE_YOUR_CALM;
    let pings = first_error(|server, _| server.receive(PING, 0, 0, &[0; 8]));
    assert_eq!(pings, Some((10_000, calm)));
    let malformed = first_error(|server, id| server.receive(HEADERS, END_HEADERS, id, &[0x83]));
    assert_eq!(malformed, Some((16_384, calm)));
    let resets = first_error(|server, id| {
        server.open(id);
        server.receive(RST_STREAM, 0, id, &[0; 4])
    });
    assert_eq!(resets, Some((MAX_RESETS_IN_ONE_READ, calm)));
}

#[test]
fn a_shutdown_serves_the_streams_that_were_on_their_way_and_no_later_ones() {
    let mut server = Server::new(&[]);
    server.connection.announce_shutdown();
    server.open(1);
    server.receive(PING, ACK, 0, &[0; 8]).unwrap();
    server.open(3);
    server.connection.go_away(Reason::NO_ERROR);
    let announcement = [(GOAWAY, 0, MAX_STREAM_ID as usize), (PING, 0, 0)];
    let ending = [(GOAWAY, 0, 1), (RST_STREAM, 3, 7), (GOAWAY, 0, 1)];
    assert_eq!(server.sent(), [&announcement[..], &ending].concat());
}
