//! Following Redis and PostgreSQL, against scripted servers. `tests/interop` has the real ones.

use nix::sys::signal::Signal;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::*;

fn setup(origin: &Origin, protocol: &str) -> Setup {
    Setup::to(&origin.tcp()).unbounded().with(&format!("protocol = '{protocol}'"))
}

fn message(kind: char, body: &str) -> Vec<u8> {
    [&[kind as u8][..], &(body.len() as u32 + 4).to_be_bytes(), body.as_bytes()].concat()
}

/// What each side sends in turn, how many commands that is, and how many of them fail.
struct Dialogue {
    turns: Vec<(Vec<u8>, Vec<u8>)>,
    counts: (u64, u64),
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
    Dialogue {
        turns: turns.map(|(ask, answer)| (ask.into(), answer.into())).into(),
        counts: (5, 1),
    }
}

fn postgres() -> Dialogue {
    let all = |messages: &[(char, &str)]| {
        messages.iter().flat_map(|(kind, body)| message(*kind, body)).collect()
    };
    let (bind, execute, ready) = (('B', "\0\0\0\0\0\0\0\0"), ('E', "\0\0\0\0\0"), ('Z', "I"));
    let turns = vec![
        (b"\0\0\0\x08\x04\xd2\x16\x2f".into(), b"N".into()),
        (b"\0\0\0\x10\0\x03\0\0user\0a\0\0".into(), all(&[('R', "\0\0\0\0"), ready])),
        (
            message('Q', "SELECT 1\0"),
            all(&[('T', "\0\0"), ('N', "\0"), ('D', "\0\0"), ('C', "SELECT 1\0"), ready]),
        ),
        (
            all(&[('P', "\0SELECT 1\0\0\0"), bind, execute, bind, execute, ('S', "")]),
            all(&[
                ('1', ""),
                ('2', ""),
                ('C', "SELECT 0\0"),
                ('2', ""),
                ('E', "C22012\0\0"),
                ready,
            ]),
        ),
        (message('Q', "COPY t FROM STDIN\0"), message('G', "\0\0\0")),
        (all(&[('d', "Q\n"), ('c', "")]), all(&[('C', "COPY 1\0"), ready])),
    ];
    Dialogue { turns, counts: (4, 1) }
}

#[test]
fn commands_are_counted_alike_wherever_the_bytes_are_split() {
    for (protocol, Dialogue { turns, counts }) in [("redis", redis()), ("postgres", postgres())] {
        let origin = Origin::by_hand();
        let run = setup(&origin, protocol).watched();
        let sizes = [1, 2, 3, 5, 7, 1000];
        for size in sizes {
            let (mut caller, mut server) = (run.connect(), origin.accept());
            let dribble = |from: &mut Conn, to: &mut Conn, bytes: &[u8]| {
                for piece in bytes.chunks(size) {
                    from.send(piece);
                    // The pause keeps most pieces apart; the test holds whether it does or not.
                    std::thread::sleep(ms(1));
                }
                to.expect(bytes);
            };
            for (ask, answer) in &turns {
                dribble(&mut caller, &mut server, ask);
                dribble(&mut server, &mut caller, answer);
            }
        }
        let (result, times) = (run.finish(), sizes.len() as u64);
        let proxy = &result["proxies"]["up"];
        assert_eq!(
            [&proxy["proxy"]["requests"], &proxy["proxy"]["failures"], &proxy["unfollowed"]]
                .map(|count| count.as_u64().unwrap()),
            [counts.0 * times, counts.1 * times, 0],
            "{protocol}"
        );
    }
}

#[test]
fn whatever_either_side_sends_arrives_whole() {
    for (protocol, dialogue) in [("redis", redis()), ("postgres", postgres())] {
        let origin = Origin::by_hand();
        let run =
            setup(&origin, protocol).faulted(&["kind = 'latency'\ndelay = '1ms'\nshare = 0.3"]);
        let (asks, answers): (Vec<_>, Vec<_>) = dialogue.turns.into_iter().unzip();
        let damage = || {
            prop::collection::vec(
                (
                    any::<prop::sample::Index>(),
                    prop::sample::select(b"\0\x01\xff\r\n*$-9EZSQ".as_slice()),
                ),
                0..4,
            )
        };
        let config = Config {
            cases: 150,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        };
        let outcome = TestRunner::new(config).run(&[damage(), damage()], |damages| {
            let mut sides = [asks.concat(), answers.concat()];
            for (side, damages) in sides.iter_mut().zip(damages) {
                damages.into_iter().for_each(|(at, byte)| *at.get_mut(side) = byte);
            }
            let (mut caller, mut server) = (run.connect(), origin.accept());
            caller.send(&sides[0]).half_close();
            server.send(&sides[1]).half_close();
            prop_assert_eq!([server.rest(), caller.rest()], sides.map(|side| (side, false)));
            Ok(())
        });
        outcome.unwrap();
        assert!(run.finish()["proxies"]["up"]["unfollowed"].as_u64() > Some(0));
    }
}

#[test]
fn an_upstream_of_another_protocol_is_counted_even_if_it_closes_at_once() {
    for (protocol, Dialogue { turns, .. }) in [("redis", redis()), ("postgres", postgres())] {
        let origin = Origin::by_hand();
        let run = setup(&origin, protocol).watched();
        let (ask, refusal) = (&turns[0].0, "500 Unknown command\r\n");
        for _ in 0..10 {
            let (mut caller, mut server) = (run.connect(), origin.accept());
            caller.send(ask);
            server.expect(ask);
            // The proxy then finds the bytes and the close together.
            run.signal(Signal::SIGSTOP);
            server.send(refusal).half_close();
            run.signal(Signal::SIGCONT);
            assert_eq!(caller.rest(), (refusal.into(), false));
        }
        assert_eq!(run.finish()["proxies"]["up"]["unfollowed"], 10, "{protocol}");
    }
}

#[test]
fn answers_before_a_cut_arrive_and_commands_after_a_drop_never_run() {
    let origin = Origin::by_hand();
    let run = setup(&origin, "redis").faulted(&[
        "kind = 'drop'\ncount = 1\nmatch.command = 'DEL'",
        "kind = 'truncate'\nafter_bytes = 6\ncount = 1\nmatch.command = 'GET'",
    ]);
    let (mut caller, mut server) = (run.connect(), origin.accept());
    caller.send("PING\r\nDEL a\r\nPING\r\n");
    server.expect("PING\r\n").send("+PONG\r\n").expect_fin();
    assert_eq!(caller.rest(), (b"+PONG\r\n".into(), true));
    let (mut caller, mut server) = (run.connect(), origin.accept());
    caller.send("GET a\r\n");
    server.expect("GET a\r\n").send("$5\r\nhello\r\n");
    assert_eq!(caller.rest(), (b"$5\r\nhe".into(), true));
}

#[test]
fn a_pipeline_that_is_written_before_anything_is_read_cannot_stall() {
    let origin = Origin::by_hand();
    let run = setup(&origin, "redis").watched();
    let (mut caller, mut server, pings) =
        (run.connect(), origin.accept(), "PING\r\n".repeat(40_000));
    std::thread::scope(|scope| {
        scope.spawn(|| _ = caller.send(&pings));
        server.expect(&pings);
    });
    assert_eq!(run.finish()["proxies"]["up"]["unfollowed"], 1);
}

#[test]
fn what_is_held_is_released_in_order_when_the_fault_ends() {
    let origin = Origin::by_hand();
    let run =
        setup(&origin, "redis").faulted(&["kind = 'latency'\ndelay = '4m'\nmatch.command = 'GET'"]);
    let (mut caller, mut server) = (run.connect(), origin.accept());
    caller.send("PING\r\nGET a\r\nPING\r\n");
    server.expect("PING\r\nGET a\r\nPING\r\n").send("+1\r\n+2\r\n+3\r\n");
    caller.expect("+1\r\n");
    let _run = run.close_input();
    caller.expect("+2\r\n+3\r\n");
}
