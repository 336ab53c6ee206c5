//! Writes to stderr without letting a reader that has stalled keep the process from stopping.

use std::io::{Write, stderr};
use std::sync::atomic::{AtomicBool, Ordering};

use brownout_runner::Signals;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

/// A pipe that is writable takes this much without blocking.
const PIPE_BUF: usize = 4_096;
/// How long a stopping process waits for its stderr.
const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 500_000_000 };

static HAS_GIVEN_UP: AtomicBool = AtomicBool::new(false);

pub fn write_stderr(text: &str) {
    let mut stream = stderr().lock();
    for piece in text.as_bytes().chunks(PIPE_BUF) {
        if !wait_until_writable() || stream.write_all(piece).is_err() {
            return;
        }
    }
}

fn wait_until_writable() -> bool {
    while !HAS_GIVEN_UP.load(Ordering::Relaxed) {
        let was_stopping = Signals::is_process_stopping();
        match poll(&mut [PollFd::new(&stderr(), PollFlags::OUT)], Some(&PATIENCE)) {
            Ok(0) => HAS_GIVEN_UP.store(was_stopping, Ordering::Relaxed),
            Err(Errno::INTR) => {}
            _ => return true,
        }
    }
    false
}
