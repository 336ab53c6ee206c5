//! Checks that whatever two peers send through the frame relay, each can decode every header block
//! that it gets, and finds the fields that were meant.

use brownout_proxy::http2_harness::{Forwarded, relay};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const EMPTY_SETTINGS: &[u8] = &[0, 0, 0, 4, 0, 0, 0, 0, 0];

/// The input is split into turns at each `^`. A turn starts with `S` for the server, or anything
/// else for the client.
pub fn check(input: &[u8]) -> bool {
    let opening = [(true, PREFACE), (true, EMPTY_SETTINGS), (false, EMPTY_SETTINGS)];
    let turns = input.split(|byte| *byte == b'^').filter_map(<[u8]>::split_first);
    let turns = turns.map(|(sender, bytes)| (*sender != b'S', bytes));
    let [to_client, to_upstream] = relay(opening.into_iter().chain(turns));
    let requests = check_blocks(to_upstream);
    check_blocks(to_client) > 0 && requests > 0
}

/// Returns how many relayed blocks the peer got.
fn check_blocks(mut forwarded: Forwarded) -> usize {
    let mut bytes = forwarded.bytes.strip_prefix(PREFACE).unwrap_or(&forwarded.bytes);
    let (mut decoder, mut block, mut count) = (loona_hpack::Decoder::new(), Vec::new(), 0);
    while let Some((&[high, middle, low, kind, flags, id @ ..], rest)) =
        bytes.split_first_chunk::<9>()
    {
        let payload;
        (payload, bytes) = rest.split_at(u32::from_be_bytes([0, high, middle, low]) as usize);
        let (is_fragment, ends_block) = (matches!(kind, 1 | 9), flags & 4 != 0);
        assert!(block.is_empty() || kind == 9, "a frame came within a header block");
        if is_fragment {
            block.extend(payload);
        }
        if is_fragment && ends_block {
            let fields =
                decoder.decode(&std::mem::take(&mut block)).expect("the peer can decode it");
            match forwarded.blocks.get_mut(&u32::from_be_bytes(id)) {
                Some(meant) => assert_eq!(fields, meant.remove(0)),
                None => assert_eq!(fields, [(b":status".into(), b"431".into())]),
            }
            count += 1;
        }
    }
    assert!(bytes.is_empty(), "a frame was left unfinished");
    count
}
