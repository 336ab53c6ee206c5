//! The binary, a scripted upstream, and a client that shows exactly what is on the wire.

mod h2;
mod origin;
mod process;
mod wire;

use std::time::{Duration, Instant};

pub use h2::{CANCEL, Frame, H2, REFUSED_STREAM, Reply};
pub use origin::{OK, Origin, Seen, answer, dead_port, own_address};
pub use process::{Brownout, Finished, Setup, binary, brownout, driver};
pub use wire::{Conn, GET, Message, get, post};

/// The longest that a test waits for anything.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(30);

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn timed<T>(act: impl FnOnce() -> T) -> (T, Duration) {
    let started = Instant::now();
    (act(), started.elapsed())
}

/// Bytes in which any loss, repeat or swap shows.
pub fn numbered(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

/// For a state that announces itself in no other way.
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < WAIT_TIMEOUT, "never saw that {what}");
        std::thread::sleep(ms(5));
    }
}
