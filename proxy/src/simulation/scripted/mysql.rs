//! MySQL's responses and errors, against a scripted server.

use super::*;
use crate::simulation::wire::mysql::*;

const PREPARE: &[u8] = b"\x16INSERT INTO orders VALUES (?)";
/// Statement 7 has no columns and one parameter.
const PREPARED: [&[u8]; 3] = [b"\0\x07\0\0\0\0\0\x01\0\0\0\0", COLUMN, EOF];
const EXECUTE_WITH_TYPES: &[u8] = b"\x17\x07\0\0\0\0\x01\0\0\0\0\x01\x01\0\x05";
const EXECUTE: &[u8] = b"\x17\x07\0\0\0\0\x01\0\0\0\0\0\x05";

#[test]
fn each_response_ends_in_its_place_wherever_the_bytes_are_split() {
    let more_results: &[u8] = b"\xfe\0\0\x0a\0";
    let turns = [
        (
            query(b"CALL two()"),
            packets(1, &[b"\x01", COLUMN, EOF, b"\x01a", b"\0", more_results, OK]),
        ),
        (packets(0, &[PREPARE]), packets(1, &PREPARED)),
        (packets(0, &[EXECUTE_WITH_TYPES]), packets(1, &[OK])),
        (
            query(b"SELECT 1 / a"),
            packets(1, &[b"\x01", COLUMN, EOF, b"\x01a", b"\xff\x55\x05#22012zero"]),
        ),
        (query(b"LOAD DATA LOCAL INFILE 'a' INTO TABLE t"), packets(1, &[b"\xfba"])),
        (packets(2, &[b"\x03a row", b""]), packets(4, &[OK])),
    ];
    for seed in 0..50 {
        let bed = TestBed::with("mysql", "", seed, SPLIT_ANYWHERE);
        let (mut client, mut server) = bed.open(login());
        for (request, response) in &turns {
            client.call(&mut server, request, response);
        }
        let Report { client, unfollowed, .. } = bed.report();
        assert_eq!(
            (client.counts.requests, client.counts.failures, unfollowed),
            (4, 1, 0),
            "seed {seed}"
        );
    }
}

#[test]
fn a_rollback_that_fails_still_ends_the_transaction() {
    let bed = TestBed::new("mysql", "");
    bed.fault("kind = 'error'\ncode = 1205");
    let (mut client, mut server) = bed.open(login());
    client.send(query(b"ROLLBACK"));
    server.expect(packets(0, &[ROLL_BACK]));
}

#[test]
fn the_server_gets_the_types_that_a_failed_execution_had() {
    let bed = TestBed::new("mysql", "");
    bed.fault("kind = 'error'\nmatch.target = 'orders'\ncount = 1");
    let (mut client, mut server) = bed.open(login());
    client.call(&mut server, &packets(0, &[PREPARE]), &packets(1, &PREPARED));
    client.send(packets(0, &[EXECUTE_WITH_TYPES]));
    server.expect(packets(0, &[ROLL_BACK])).send(packets(1, &[OK]));
    assert_eq!(run(read_result(&mut client.0)), Ok(None));
    client.send(packets(0, &[EXECUTE]));
    server.expect(packets(0, &[EXECUTE_WITH_TYPES]));
}
