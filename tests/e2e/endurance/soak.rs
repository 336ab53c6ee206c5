//! Every protocol at once, while random faults start and end.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::clients::{Caller, Speech};
use crate::support::*;

/// For pools: of upstream connections, and of the store's.
const SPARE_DESCRIPTORS: usize = 32;
const CLOCK_TTL: Duration = Duration::from_millis(300);

#[derive(Default)]
struct Score {
    /// Odd while a run may have faults live.
    era: AtomicU64,
    calls: AtomicU64,
    bytes: AtomicU64,
    broken: AtomicU64,
    is_over: AtomicBool,
}

/// Ends the callers even if the test fails.
struct Ending<'a>(&'a Score);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
    }
}

fn keep_calling(mut client: Caller, is_victim: bool, score: &Score, draws: &mut Rng) {
    let noise: Vec<u8> = numbered(1 << 19).iter().map(|byte| b'0' + byte % 10).collect();
    // A connection that a fault has reset tells so only at the next call.
    let mut last_began = 1;
    while !score.is_over.load(SeqCst) {
        let largest = if draws.u8(..20) == 0 { 300_000 } else { 2_000 };
        let size = draws.usize(1..largest);
        let (payload, began) =
            (&noise[draws.usize(..noise.len() - size)..][..size], score.era.load(SeqCst));
        let is_whole = client.call(payload);
        let may_be_faulted = is_victim && (began % 2 == 1 || score.era.load(SeqCst) != last_began);
        last_began = began;
        assert!(is_whole || may_be_faulted, "a request that no fault touched failed");
        if draws.u8(..) == 0 {
            client.hang_up();
        }
        score.calls.fetch_add(1, SeqCst);
        score.bytes.fetch_add(size as u64 * u64::from(is_whole), SeqCst);
        score.broken.fetch_add(u64::from(!is_whole), SeqCst);
        std::thread::sleep(ms(2));
    }
}

fn random_faults(draws: &mut Rng) -> String {
    let shaping = [
        "'latency', delay = '20ms', jitter = '10ms'",
        "'latency', delay = '5ms', direction = 'request'",
        "'throttle', bytes_per_second = 500000",
        "'slice', bytes = 700, gap = '1ms'",
    ];
    let mut faults = vec![format!(
        "{{ proxy = 'clock', kind = 'error', at = '{}ms', ttl = '{}ms' }}",
        draws.u64(..500),
        CLOCK_TTL.as_millis()
    )];
    for speech in Speech::ALL {
        let own: &[&str] = match speech {
            Speech::Tcp => &["'restart'"],
            Speech::Redis | Speech::Postgres => &["'error', share = 0.3"],
            _ => &["'error', share = 0.3", "'duplicate', share = 0.3"],
        };
        let breaking = [
            &[
                "'drop', share = 0.3",
                "'drop_answer', share = 0.3",
                "'truncate', after_bytes = 500, share = 0.3",
            ],
            own,
        ]
        .concat();
        for kind in [draws.choice(shaping).unwrap(), draws.choice(breaking).unwrap()] {
            let matcher = if speech == Speech::Tcp {
                String::new()
            } else {
                format!(", match = {{ {} }}", speech.victims())
            };
            faults.push(format!(
                "{{ proxy = '{}', kind = {kind}, at = '{}ms', ttl = '{}ms'{matcher} }}",
                speech.name(),
                draws.u64(..600),
                draws.u64(100..900)
            ));
        }
    }
    format!("fault = [{}]", faults.join(",\n"))
}

/// How long after the first hit had come back the last one was sent, less the `ttl`. The fault outlived its deadline by at least that.
fn overstay(clock: &mut Conn, is_over: impl Fn() -> bool) -> Duration {
    let (mut first_answered, mut last_sent) = (None, Instant::now());
    while !is_over() {
        let sent = Instant::now();
        if clock.ask(GET).status() == 503 {
            (_, last_sent) = (first_answered.get_or_insert_with(Instant::now), sent);
        }
        std::thread::sleep(Duration::from_micros(200));
    }
    first_answered
        .map_or(Duration::ZERO, |first| last_sent.saturating_duration_since(first + CLOCK_TTL))
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn no_byte_is_wrong_no_bystander_fails_and_no_fault_outlives_its_deadline() {
    let (length, origins, plain) = (
        Duration::from_secs(if super::is_full_size() { 900 } else { 8 }),
        Speech::ALL.map(Speech::origin),
        Origin::ok(),
    );
    let proxy = |name: &str, protocol: &str, origin: &Origin| {
        format!(
            "[[proxy]]\nname = '{name}'\nprotocol = '{protocol}'\nupstream = '{}'\nmax_error_share = 1\nallow_restart = true\nmax_latency = '300ms'",
            origin.address
        )
    };
    let setup = Setup::to(&origins[3].tcp()).with(&proxy("clock", "http", &plain));
    let setup = Speech::ALL.iter().zip(&origins).fold(setup, |setup, (speech, origin)| {
        setup.with(&proxy(&speech.name(), &speech.name(), origin))
    });
    let (setup, score, mut draws) =
        (setup.with("[budget]\ncapacity = 100000"), Score::default(), Rng::with_seed(7));
    let agent = setup.agent();
    let granted = setup.say("budget set --refill-every 10ms --operator local");
    assert_eq!(granted.code, 0, "{}", granted.stderr);
    let (idle, began, mut memory, mut overstays) =
        (agent.descriptors(), Instant::now(), vec![agent.resident_mib()], Vec::new());

    std::thread::scope(|scope| {
        let (_ending, score, mut clock) =
            (Ending(&score), &score, Conn::to(agent.address_of("clock")));
        for (speech, is_victim) in
            Speech::ALL.into_iter().flat_map(|speech| [(speech, true), (speech, false)])
        {
            let name =
                if speech == Speech::Tcp && !is_victim { "up".into() } else { speech.name() };
            let (client, mut draws) =
                (Caller::new(speech, agent.address_of(&name), is_victim), draws.fork());
            scope.spawn(move || {
                (Ending(score), keep_calling(client, is_victim, score, &mut draws)).1
            });
        }
        while began.elapsed() < length && !score.is_over.load(SeqCst) {
            score.era.fetch_add(1, SeqCst);
            setup.write("round.toml", random_faults(&mut draws));
            let run = scope.spawn(|| setup.say("run round.toml --json"));
            overstays.push(overstay(&mut clock, || run.is_finished()));
            let run = run.join().unwrap();
            assert!(run.result().is_object(), "{}", run.stdout);
            let calls = (score.era.fetch_add(1, SeqCst), score.calls.load(SeqCst)).1;
            eventually("the callers had a quiet spell", || {
                score.calls.load(SeqCst) > calls + 500 || score.is_over.load(SeqCst)
            });
            memory.push(agent.resident_mib());
        }
    });
    if super::is_full_size() {
        // Pooled connections wait out their 30 seconds.
        std::thread::sleep(Duration::from_secs(35));
    }
    eventually("the descriptors are back", || agent.descriptors() <= idle + SPARE_DESCRIPTORS);
    let (worst, at) =
        (overstays.iter().max().unwrap(), |share: usize| memory[(memory.len() - 1) * share / 10]);
    println!(
        "soak: {length:?}, {} runs of 13 faults, {:?} calls, {} MiB echoed, {:?} broken by faults; worst overstay {worst:?}; \
         descriptors {idle} at start and {} at the end; MiB at start {}, after a tenth {}, half {}, at the end {}, idle again {}",
        overstays.len(),
        score.calls,
        score.bytes.load(SeqCst) >> 20,
        score.broken,
        agent.descriptors(),
        at(0),
        at(1),
        at(5),
        at(10),
        agent.resident_mib()
    );
    assert!(*worst < ms(10) && score.broken.load(SeqCst) > 0);
}
