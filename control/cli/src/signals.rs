//! Ctrl-C, SIGTERM and SIGHUP: the first asks for an orderly stop, and a second ends the process.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::exit::{Error, Exit};

/// Wrappers such as `timeout` pass one signal on twice, which is not a person insisting.
const ECHO_WITHIN: Duration = Duration::from_millis(250);

pub struct Signals {
    /// Yields once, at the first signal.
    pub first: Receiver<()>,
    /// Yields at SIGHUP, where that is no signal to stop.
    pub hangups: Receiver<()>,
    latest: Arc<AtomicUsize>,
}

impl Signals {
    pub fn watch() -> Result<Self, Error> {
        Self::watch_all(!is_ignored(SIGHUP))
    }

    pub fn watch_for_reloads() -> Result<Self, Error> {
        let ((tell, hangups), mut signals) = (
            crossbeam_channel::bounded(1),
            signal_hook::iterator::Signals::new([SIGHUP]).map_err(Error::broken)?,
        );
        let watch = move || signals.forever().for_each(|_| _ = tell.try_send(()));
        std::thread::Builder::new().name("hangups".into()).spawn(watch).map_err(Error::broken)?;
        Ok(Self { hangups, ..Self::watch_all(false)? })
    }

    fn watch_all(stops_at_hangup: bool) -> Result<Self, Error> {
        let (tell, first) = crossbeam_channel::bounded(1);
        let latest = Arc::new(AtomicUsize::new(0));
        let mut wanted = vec![SIGINT, SIGTERM];
        wanted.extend(stops_at_hangup.then_some(SIGHUP));
        for signal in &wanted {
            signal_hook::flag::register_usize(*signal, latest.clone(), *signal as usize)
                .map_err(Error::broken)?;
        }
        let mut signals = signal_hook::iterator::Signals::new(wanted).map_err(Error::broken)?;
        let watch = move || {
            let mut signals = signals.forever();
            signals.next();
            let told = Instant::now();
            let _ = tell.send(());
            if signals.any(|_| told.elapsed() > ECHO_WITHIN) {
                std::process::exit(Exit::Undecided as i32);
            }
        };
        std::thread::Builder::new().name("signals".into()).spawn(watch).map_err(Error::broken)?;
        Ok(Self { first, hangups: crossbeam_channel::never(), latest })
    }

    /// True from inside the handler on, and so before a child that got the same signal has died.
    pub fn has_come(&self) -> bool {
        self.latest.load(Ordering::SeqCst) != 0
    }

    pub fn was_ctrl_c(&self) -> bool {
        self.latest.load(Ordering::SeqCst) == SIGINT as usize
    }
}

/// Whether the process was started with this signal ignored, as `nohup` does.
fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}
