//! Redis and PostgreSQL, against scripted servers.

use super::*;

/// What each side sends in turn, how many commands that is, and how many of them fail.
struct Dialogue {
    protocol: &'static str,
    turns: Vec<(Vec<u8>, Vec<u8>)>,
    commands: u64,
    failures: u64,
}

fn redis() -> Dialogue {
    let turns = [
        ("*2\r\n$3\r\nget\r\n$4\r\n\r\n*1\r\nPING\r\n", "$-1\r\n+PONG\r\n"),
        ("*1\r\n$4\r\nNOPE\r\n", ">2\r\n$10\r\ninvalidate\r\n_\r\n-ERR unknown\r\n"),
        ("*1\r\n$4\r\nINFO\r\n", "|1\r\n+a\r\n#t\r\n%1\r\n=7\r\ntxt:-\r\n\r\n~2\r\n,1.5\r\n*0\r\n"),
        (
            "SUBSCRIBE a b\r\n",
            "*3\r\n$9\r\nsubscribe\r\n$1\r\na\r\n:1\r\n*3\r\n$7\r\nmessage\r\n$1\r\na\r\n$0\r\n\r\n*3\r\n$9\r\nsubscribe\r\n$1\r\nb\r\n:2\r\n",
        ),
    ];
    let turns = turns.map(|(request, response)| (request.into(), response.into())).into();
    Dialogue { protocol: "redis", turns, commands: 5, failures: 1 }
}

fn postgres() -> Dialogue {
    let encode = |messages: &[(char, &str)]| -> Vec<u8> {
        let encode_one = |(kind, body): &(char, &str)| {
            [&[*kind as u8][..], &(body.len() as u32 + 4).to_be_bytes(), body.as_bytes()].concat()
        };
        messages.iter().flat_map(encode_one).collect()
    };
    let (bind, execute, ready) = (('B', "\0\0\0\0\0\0\0\0"), ('E', "\0\0\0\0\0"), ('Z', "I"));
    let turns = vec![
        (b"\0\0\0\x08\x04\xd2\x16\x2f".into(), b"N".into()),
        (b"\0\0\0\x10\0\x03\0\0user\0a\0\0".into(), encode(&[('R', "\0\0\0\0"), ready])),
        (
            encode(&[('Q', "SELECT 1\0")]),
            encode(&[('T', "\0\0"), ('N', "\0"), ('D', "\0\0"), ('C', "SELECT 1\0"), ready]),
        ),
        (
            encode(&[('P', "\0SELECT 1\0\0\0"), bind, execute, bind, execute, ('S', "")]),
            encode(&[
                ('1', ""),
                ('2', ""),
                ('C', "SELECT 0\0"),
                ('2', ""),
                ('E', "C22012\0\0"),
                ready,
            ]),
        ),
        (encode(&[('Q', "COPY t FROM STDIN\0")]), encode(&[('G', "\0\0\0")])),
        (encode(&[('d', "Q\n"), ('c', "")]), encode(&[('C', "COPY 1\0"), ready])),
    ];
    Dialogue { protocol: "postgres", turns, commands: 4, failures: 1 }
}

#[test]
fn commands_are_counted_alike_wherever_the_bytes_are_split() {
    for Dialogue { protocol, turns, commands, failures } in [redis(), postgres()] {
        for seed in 0..50 {
            let bed = TestBed::with(protocol, "", seed, SPLIT_ANYWHERE);
            let (mut client, mut server) = (bed.connect(), bed.accept());
            for (request, response) in &turns {
                client.send(request);
                server.expect(request).send(response);
                client.expect(response);
            }
            let report = bed.report();
            let counted =
                (report.client.counts.requests, report.client.counts.failures, report.unfollowed);
            assert_eq!(counted, (commands, failures, 0), "{protocol} with seed {seed}");
        }
    }
}

#[test]
fn whatever_either_side_sends_arrives_whole() {
    const DAMAGE: &[u8] = b"\0\x01\xff\r\n*$-9EZSQ";
    for Dialogue { protocol, turns, .. } in [redis(), postgres()] {
        let bed = TestBed::with(protocol, "", 1, SPLIT_ANYWHERE);
        bed.fault("kind = 'latency'\ndelay = '1ms'\nshare = 0.3");
        let (requests, responses): (Vec<_>, Vec<_>) = turns.into_iter().unzip();
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut sent = [requests.concat(), responses.concat()];
            for bytes in &mut sent {
                for _ in 0..random.u8(..4) {
                    let index = random.usize(..bytes.len());
                    bytes[index] = DAMAGE[random.usize(..DAMAGE.len())];
                }
            }
            let (mut client, mut server) = (bed.connect(), bed.accept());
            client.send(&sent[0]).half_close();
            server.send(&sent[1]).half_close();
            let received = [server.rest(), client.rest()];
            assert_eq!(
                received,
                sent.map(|bytes| (bytes, End::Fin)),
                "{protocol} with seed {seed}"
            );
        }
        assert!(bed.report().unfollowed > 0);
    }
}

#[test]
fn an_upstream_of_another_protocol_is_counted_even_if_it_closes_at_once() {
    for Dialogue { protocol, turns, .. } in [redis(), postgres()] {
        let bed = TestBed::new(protocol, "");
        let (request, refusal) = (&turns[0].0, "500 Unknown command\r\n");
        let (mut client, mut server) = (bed.connect(), bed.accept());
        client.send(request);
        server.expect(request).send(refusal).half_close();
        assert_eq!(client.rest(), (refusal.into(), End::Fin));
        assert_eq!(bed.report().unfollowed, 1, "{protocol}");
    }
}

#[test]
fn responses_before_a_cut_arrive_and_commands_after_a_drop_never_run() {
    let bed = TestBed::new("redis", "");
    bed.fault("kind = 'drop'\nmatch.command = 'DEL'");
    bed.fault("kind = 'truncate'\nafter_bytes = 6\nmatch.command = 'GET'");
    let (mut client, mut server) = (bed.connect(), bed.accept());
    client.send("PING\r\nDEL a\r\nPING\r\n");
    server.expect("PING\r\n").send("+PONG\r\n").expect_end(End::Fin);
    assert_eq!(client.rest(), (b"+PONG\r\n".into(), End::Reset));
    let (mut client, mut server) = (bed.connect(), bed.accept());
    client.send("GET a\r\n");
    server.expect("GET a\r\n").send("$5\r\nhello\r\n");
    assert_eq!(client.rest(), (b"$5\r\nhe".into(), End::Reset));
}

#[test]
fn a_pipeline_that_is_written_before_anything_is_read_cannot_stall() {
    let (bed, pings) = (TestBed::new("redis", ""), "PING\r\n".repeat(40_000));
    let (mut client, mut server) = (bed.connect(), bed.accept());
    client.send_in_background(pings.clone());
    assert_eq!(time_of(|| server.expect(&pings)), ms(250));
    assert_eq!(bed.report().unfollowed, 1);
}

#[test]
fn what_is_held_is_released_in_order_when_the_fault_ends() {
    let bed = TestBed::new("redis", LONG_MAX_LATENCY);
    bed.fault("kind = 'latency'\ndelay = '4m'\nmatch.command = 'GET'");
    let (mut client, mut server) = (bed.connect(), bed.accept());
    client.send("PING\r\nGET a\r\nPING\r\n");
    server.expect("PING\r\nGET a\r\nPING\r\n").send("+1\r\n+2\r\n+3\r\n");
    client.expect("+1\r\n");
    assert!(run(until(now() + ms(60_000), client.0.fill())).is_none());
    bed.withdraw_faults();
    assert_eq!(time_of(|| client.expect("+2\r\n+3\r\n")), ms(0));
}
