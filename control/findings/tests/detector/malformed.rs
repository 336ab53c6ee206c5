//! Tests that no bytes from a peer can make the detector panic, or take long.

use std::io::Write;

use brownout_findings::{LoadTarget, STACK_BYTES};
use brownout_policy::findings::{Connection, FindingKind, Protocol};
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::simulation;
use crate::traffic::{attempt, detect, lose_response};

#[test]
fn damaged_copies_of_every_format_are_read_without_a_panic() {
    for seed in 0..300 {
        let (mut random, mut attempts) =
            (fastrand::Rng::with_seed(seed), simulation::traffic(seed));
        attempts.truncate(30);
        for attempt in &mut attempts {
            for bytes in [&mut attempt.request.bytes, &mut attempt.answer.bytes] {
                match (random.usize(..=bytes.len()), random.u8(..3)) {
                    (at, 0) => bytes.truncate(at),
                    (at, 1) => bytes.insert(at, random.u8(..)),
                    (at, _) => bytes.iter_mut().skip(at).take(2).for_each(|byte| *byte = 0xff),
                }
            }
        }
        let (findings, _) = detect(attempts, LoadTarget::None, &[], 0).conclude();
        assert!(findings.iter().all(|finding| finding.count > 0), "seed {seed}");
    }
}

#[test]
fn deep_nesting_and_a_compression_bomb_are_cut_off() {
    let mut bomb = GzEncoder::new(Vec::new(), Compression::fast());
    bomb.write_all(&vec![0; 8 << 20]).unwrap();
    let mut nested = b"\x08\x01".to_vec();
    for _ in 0..2_000 {
        nested =
            [&[0x0a, nested.len() as u8 | 0x80, (nested.len() >> 7) as u8], &nested[..]].concat();
    }
    let bodies = [
        ("application/json", b"[".repeat(100_000)),
        ("application/xml", b"<a>".repeat(100_000)),
        ("application/msgpack", vec![0x91; 100_000]),
        ("application/cbor", vec![0x81; 100_000]),
        ("application/protobuf", nested),
        ("application/graphql", b"{a".repeat(30_000)),
        ("text/plain\r\ncontent-encoding: gzip", bomb.finish().unwrap()),
    ];
    let http = bodies.map(|(content_type, body)| {
        let head = format!("POST /pay HTTP/1.1\r\ncontent-type: {content_type}\r\n\r\n");
        (Protocol::Http, [head.as_bytes(), &body].concat())
    });
    // The first two chains are the longest that are still parsed, so they use the most stack.
    let chains = ["n+".repeat(397), "n||".repeat(397), "n + ".repeat(50_000)];
    let nests = ["(".repeat(1_000), "f(".repeat(1_000), "(SELECT ".repeat(300), "- ".repeat(300)];
    let sql = chains.into_iter().chain(nests).map(|text| {
        let text = format!("UPDATE t SET n = {text}1\0");
        let query = [b"Q", &(text.len() as u32 + 4).to_be_bytes()[..], text.as_bytes()].concat();
        (Protocol::Postgres(Connection::default()), query)
    });
    for (protocol, request) in http.into_iter().chain(sql) {
        let send = |at| attempt(protocol, request.clone(), b"*1\r\n".repeat(10_000), at);
        let attempts = vec![lose_response(send(0)), send(5)];
        let work = || detect(attempts, LoadTarget::None, &[], 0).conclude();
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(work);
        let (findings, summary) = thread.unwrap().join().unwrap();
        assert!(
            !findings.is_empty() || summary.undetermined(FindingKind::DoubleWrite).is_some(),
            "a repeated write passed"
        );
    }
}
