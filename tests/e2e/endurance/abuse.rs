//! Every kind of bad peer at once, on one shard and under a cap on memory, beside callers that behave.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::clients::{Caller, Speech};
use crate::support::*;

const CAP_MIB: u64 = 768;

#[test]
#[ignore = "slow, so tests/run runs it"]
fn callers_that_behave_are_served_through_every_abuse_at_once() {
    let (crowd, rounds) = if super::is_full_size() { (9_000, 1_000) } else { (900, 10) };
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let (speeches, big) = ([Speech::Http, Speech::Http2, Speech::Tcp], numbered(16 << 20));
    let (origins, (_held, dead), (deaf_port, deaf)) =
        (speeches.map(Speech::origin), dead_port(), dead_port());
    deaf_port.listen(0).unwrap();
    let fountain = Origin::serving(|mut conn| while conn.try_send([b'x'; 1 << 16]).is_ok() {});
    let proxy = |name: &str, protocol: &str, upstream| {
        format!("[[proxy]]\nname = '{name}'\nprotocol = '{protocol}'\nupstream = '{upstream}'")
    };
    let others = [
        proxy("dead", "http", dead),
        proxy("deaf", "http", deaf),
        proxy("fountain", "tcp", fountain.address),
    ];
    let named = speeches
        .iter()
        .zip(&origins)
        .map(|(speech, origin)| proxy(&speech.name(), &speech.name(), origin.address));
    let setup = Setup::to(&origins[2].tcp())
        .unbounded()
        .with(&Vec::from_iter(named.chain(others)).join("\n"));
    // The allocator's reserve of address space would count against the cap.
    let setup = setup.agent_lines("workers = 1").variable("MIMALLOC_ARENA_RESERVE", "32MiB");
    let descriptors = crowd + 1_000;
    let script = format!(
        "ulimit -n {descriptors} && ulimit -d {} && exec \"$0\" agent --policy policy.toml",
        CAP_MIB << 10
    );
    let agent = setup.spawn(Command::new("sh").args(["-c", &script]).arg(binary())).ready();
    assert_eq!(setup.say("faults add up latency --delay 4m --direction request --ttl 5m").code, 0);
    let (idle, at_start, is_over) =
        (agent.descriptors(), agent.resident_mib(), AtomicBool::new(false));
    let [held, http, http2, dead, deaf, fountain] =
        ["up", "http", "http2", "dead", "deaf", "fountain"].map(|name| agent.address_of(name));

    let (calls, slowest) = std::thread::scope(|scope| {
        let behave = |speech: Speech| {
            let (mut client, is_over) =
                (Caller::new(speech, agent.address_of(&speech.name()), false), &is_over);
            assert!(client.call(b"first"));
            scope.spawn(move || {
                let calls = std::iter::from_fn(|| {
                    (!is_over.load(SeqCst)).then(|| {
                        (std::thread::sleep(ms(2)), timed(|| client.call(&numbered(500)))).1
                    })
                });
                Vec::from_iter(calls.map(|(is_whole, took)| {
                    if is_whole { took } else { panic!("a caller over {speech:?} was failed") }
                }))
            })
        };
        let clients = speeches.map(behave);
        let abuse = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            let uploads =
                Vec::from_iter((0..40).map(|_| (Conn::to(held), &big)).map(|(mut conn, big)| {
                    scope.spawn(move || (conn.send_until_blocked(big), conn).1)
                }));
            let mut open = Vec::from_iter((0..crowd).map(|_| Conn::to(http)));
            open.iter_mut().for_each(|conn| _ = conn.send("GET / HTTP/1.1\r\nX: "));
            let stalled = Vec::from_iter(
                (0..100)
                    .flat_map(|_| [Conn::to(fountain), Conn::to(deaf)])
                    .map(|mut conn| (conn.try_send(GET), conn).1),
            );
            for _ in 0..rounds {
                open.iter_mut().take(200).for_each(|conn| drop(conn.try_send("x")));
                assert_eq!(Conn::to(dead).ask(GET).status(), 502);
                (0..10).for_each(|_| Conn::to(http).reset());
                let [mut resets, mut headers] = [0, 1].map(|_| H2::client(Conn::to(http2)));
                headers.frame(1, 0, 1, &[]);
                for _ in 0..500 {
                    let id = resets.request(&[], true);
                    resets.reset(id, CANCEL);
                    headers.frame(9, 0, 1, &[]);
                }
            }
            let uploads = Vec::from_iter(uploads.into_iter().map(|upload| upload.join().unwrap()));
            open.extend(
                (0..(descriptors + 200_usize).saturating_sub(agent.descriptors()))
                    .map(|_| Conn::to(http)),
            );
            eventually("descriptors ran out", || agent.descriptors() >= descriptors);
            drop((open, stalled));
            uploads.into_iter().for_each(Conn::reset);
        }));
        is_over.store(true, SeqCst);
        let times: [Vec<Duration>; 3] = clients.map(|client| client.join().unwrap());
        abuse.unwrap();
        (times.concat().len(), times.map(|times| times.into_iter().max().unwrap()))
    });
    setup.say("faults stop");
    eventually("the descriptors are back", || agent.descriptors() <= idle + 32);
    assert!(Caller::new(Speech::Http, http, false).call(b"last"));
    if super::is_full_size() {
        // Free memory goes back over some seconds.
        std::thread::sleep(Duration::from_secs(15));
    }
    println!(
        "abuse: {crowd} connections; {calls} calls beside it, none failed, the slowest over {speeches:?} took {slowest:?}; MiB at start {at_start}, at the peak {}, then {}",
        agent.peak_resident_mib(),
        agent.resident_mib()
    );
}
