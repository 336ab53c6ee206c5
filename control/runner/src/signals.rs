//! Handles Ctrl-C, SIGTERM and SIGHUP. The first signal asks for an orderly stop, and a second one
//! ends the process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::error::{EXIT_INCONCLUSIVE, Error};

/// Wrappers such as `timeout` deliver one signal twice, so a repeat this soon does not count.
const DUPLICATE_WINDOW: Duration = Duration::from_millis(250);

static IS_STOPPING: AtomicBool = AtomicBool::new(false);

pub struct Signals {
    /// Yields once, at the first signal that asks the process to stop.
    pub stop: Receiver<()>,
    /// Yields at each SIGHUP, if [`Self::watch_with_reload`] made this.
    pub reload: Receiver<()>,
    last_signal: Arc<AtomicUsize>,
}

impl Signals {
    pub fn watch() -> Result<Self, Error> {
        if is_ignored(SIGHUP) {
            Self::stop_on(&[SIGINT, SIGTERM])
        } else {
            Self::stop_on(&[SIGINT, SIGTERM, SIGHUP])
        }
    }

    /// SIGHUP asks for a reload instead of a stop.
    pub fn watch_with_reload() -> Result<Self, Error> {
        let (reload_sender, reload) = crossbeam_channel::bounded(1);
        let mut hangups = signal_hook::iterator::Signals::new([SIGHUP]).map_err(Error::internal)?;
        let watch = move || {
            for _ in hangups.forever() {
                let _ = reload_sender.try_send(());
            }
        };
        std::thread::Builder::new().name("hangups".into()).spawn(watch).map_err(Error::internal)?;
        Ok(Self { reload, ..Self::stop_on(&[SIGINT, SIGTERM])? })
    }

    fn stop_on(stop_signals: &[i32]) -> Result<Self, Error> {
        let (stop_sender, stop) = crossbeam_channel::bounded(1);
        let last_signal = Arc::new(AtomicUsize::new(0));
        for &signal in stop_signals {
            signal_hook::flag::register_usize(signal, last_signal.clone(), signal as usize)
                .map_err(Error::internal)?;
        }
        let mut signals =
            signal_hook::iterator::Signals::new(stop_signals).map_err(Error::internal)?;
        let watch = move || {
            let mut signals = signals.forever();
            signals.next();
            let first_signal_at = Instant::now();
            IS_STOPPING.store(true, Ordering::Relaxed);
            let _ = stop_sender.send(());
            if signals.any(|_| first_signal_at.elapsed() > DUPLICATE_WINDOW) {
                std::process::exit(EXIT_INCONCLUSIVE.into());
            }
        };
        std::thread::Builder::new().name("signals".into()).spawn(watch).map_err(Error::internal)?;
        Ok(Self { stop, reload: crossbeam_channel::never(), last_signal })
    }

    /// The signal handler itself sets this, so it is true before a child that got the same signal
    /// is seen to exit.
    pub fn is_stop_requested(&self) -> bool {
        self.last_signal.load(Ordering::SeqCst) != 0
    }

    /// For code that has no `Signals` of its own.
    pub fn is_process_stopping() -> bool {
        IS_STOPPING.load(Ordering::Relaxed)
    }

    pub fn was_ctrl_c(&self) -> bool {
        self.last_signal.load(Ordering::SeqCst) == SIGINT as usize
    }
}

/// Whether the process was started with this signal ignored, as `nohup` does.
fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let Some(mask) = status.lines().find_map(|line| line.strip_prefix("SigIgn:")) else {
        return false;
    };
    u64::from_str_radix(mask.trim(), 16).is_ok_and(|mask| mask >> (signal - 1) & 1 == 1)
}
