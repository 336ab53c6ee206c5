//! Joins two connections of the frame relay without sockets, for fuzzing.

use std::collections::BTreeMap;

use h2::Reason;

use super::connection::{Connection, Event, StreamEvent};
use super::fields::HeaderBlock;
use super::reader::{Frame, FrameReader};

const MAX_HEAD_BYTES: usize = 4 << 10;
/// This is small, so that short inputs reach the limits of flow control.
const STREAM_WINDOW: u32 = 64;

pub type Fields = Vec<(Vec<u8>, Vec<u8>)>;

/// What one peer is sent.
#[derive(Default)]
pub struct Forwarded {
    pub bytes: Vec<u8>,
    /// The header blocks that the relay meant it to get, by its stream. Some may never have left.
    pub blocks: BTreeMap<u32, Vec<Fields>>,
}

/// A stream's owner is its id on the other connection.
struct Side {
    connection: Connection<u32>,
    reader: FrameReader,
    input: Vec<u8>,
    forwarded: Forwarded,
}

/// Each turn is bytes, and whether the client sent them. Requests for `/drop` are reset, as a fault
/// would. Returns what the client and the upstream were sent.
pub fn relay<'a>(turns: impl Iterator<Item = (bool, &'a [u8])>) -> [Forwarded; 2] {
    let mut client = Side::new(Connection::to_client(MAX_HEAD_BYTES, STREAM_WINDOW));
    let mut upstream = Side::new(Connection::to_upstream(MAX_HEAD_BYTES, STREAM_WINDOW));
    for (is_from_client, bytes) in turns {
        let (from, to) = if is_from_client {
            (&mut client, &mut upstream)
        } else {
            (&mut upstream, &mut client)
        };
        from.input.extend(bytes);
        if from.read(to).is_err() {
            break;
        }
        while let Some(event) = from.connection.next_event() {
            forward(event, &mut from.connection, to);
        }
        for side in [from, to] {
            side.connection.credit_connection();
            side.forwarded.bytes.extend(&*side.connection.take_output());
        }
    }
    [client.forwarded, upstream.forwarded]
}

impl Side {
    fn new(connection: Connection<u32>) -> Self {
        let reader = FrameReader::new(connection.is_to_client(), MAX_HEAD_BYTES);
        Self { connection, reader, input: Vec::new(), forwarded: Forwarded::default() }
    }

    fn read(&mut self, to: &mut Self) -> Result<(), Reason> {
        self.connection.begin_read();
        while let Some((frame, length)) = self.reader.read(&self.input)? {
            let id = match frame {
                Frame::Data { id, .. } => id,
                _ => 0,
            };
            if let Some(event) = self.connection.receive(frame)? {
                if let Event::Stream(_, StreamEvent::Data { data, .. }) = event {
                    self.connection.release(id, data.len());
                }
                forward(event, &mut self.connection, to);
            }
            self.input.drain(..length);
        }
        Ok(())
    }

    fn note_block(&mut self, id: u32, block: &HeaderBlock) {
        let fields = block.fields().map(|field| (field.name.into(), field.value.into()));
        self.forwarded.blocks.entry(id).or_default().push(fields.collect());
    }
}

fn forward(event: Event<'_, u32>, from: &mut Connection<u32>, to: &mut Side) {
    match event {
        Event::Request { id, head, .. } if head.target == "/drop" => {
            _ = from.reset(id, Reason::INTERNAL_ERROR)
        }
        Event::Request { id, head, ends_stream } => {
            // The steps of a faulted stream convert its head, which must not panic either.
            let _ = head.to_parts().map(|parts| HeaderBlock::from_request(&parts));
            match to.connection.send_request(id, head.block, head.method == "HEAD", ends_stream) {
                Some(other_id) => {
                    from.accept(id, other_id);
                    to.note_block(other_id, head.block);
                }
                None => _ = from.reset(id, Reason::REFUSED_STREAM),
            }
        }
        Event::Stream(id, StreamEvent::Response { head, ends_stream }) => {
            assert!(head.to_parts().is_some(), "a faulted stream could not carry this response");
            to.note_block(id, head.block);
            to.connection.send_headers(id, head.block, ends_stream);
        }
        Event::Stream(id, StreamEvent::Trailers(block)) => {
            assert!(block.to_map().is_some(), "a faulted stream could not carry these trailers");
            to.note_block(id, block);
            to.connection.send_headers(id, block, true);
        }
        Event::Stream(id, StreamEvent::Data { data, ends_stream }) => {
            _ = to.connection.send_data(id, data, ends_stream)
        }
        Event::Stream(id, StreamEvent::Failed(_)) => to.connection.close(id, Reason::CANCEL),
        Event::Stream(_, StreamEvent::Sent) => {}
    }
}
