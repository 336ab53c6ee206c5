//! Runs the detector on a thread of its own, so that reading bodies never delays a fault's end.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};

use brownout_findings::{Detector, ProxyTick, STACK_BYTES, Setting, Summary, Tick};
use brownout_model::Finding;
use brownout_policy::findings::{Attempt, Protocol, Touch};
use crossbeam_channel::Sender;

/// Past this, only the attempts that a fault touched are queued. Past twice this, none are.
const MAX_QUEUED_BYTES: usize = 32 << 20;

pub(crate) struct Analysis {
    ticks: Sender<Tick>,
    queued_bytes: Arc<AtomicUsize>,
    thread: std::io::Result<JoinHandle<(Vec<Finding>, Summary)>>,
}

impl Analysis {
    pub fn start(setting: Setting) -> Self {
        let (ticks, queue) = crossbeam_channel::unbounded::<Tick>();
        let queued_bytes = Arc::new(AtomicUsize::new(0));
        let still_queued = queued_bytes.clone();
        let work = move || {
            let mut detector = Detector::new(setting);
            for tick in queue {
                detector.tick(&tick);
                still_queued.fetch_sub(bytes_of(&tick), Ordering::Relaxed);
            }
            detector.conclude()
        };
        let thread =
            thread::Builder::new().name("findings".into()).stack_size(STACK_BYTES).spawn(work);
        Self { ticks, queued_bytes, thread }
    }

    pub fn tick(&self, mut tick: Tick) {
        let queued = self.queued_bytes.load(Ordering::Relaxed);
        if queued > MAX_QUEUED_BYTES {
            for proxy in &mut tick.proxies {
                shed(proxy, queued <= 2 * MAX_QUEUED_BYTES);
            }
        }
        self.queued_bytes.fetch_add(bytes_of(&tick), Ordering::Relaxed);
        // If the thread has gone, `conclude` says so.
        let _ = self.ticks.send(tick);
    }

    /// Waits until all that was queued has been read.
    pub fn conclude(self) -> (Vec<Finding>, Summary) {
        drop(self.ticks);
        self.thread.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(|| {
            let doubt = Some("the traffic could not be analysed. Run it again".into());
            (Vec::new(), Summary { doubt, ..Summary::default() })
        })
    }
}

fn shed(proxy: &mut ProxyTick, keeps_touched: bool) {
    for batch in &mut proxy.attempts.batches {
        let is_touched = |attempt: &&Attempt| attempt.course.touch != Touch::Untouched;
        let touched = batch.iter().filter(is_touched).count() as u64;
        proxy.skipped += batch.len() as u64 - touched;
        if !keeps_touched {
            proxy.attempts.missed += touched;
        }
        let is_kept = |attempt: &&Attempt| {
            keeps_touched
                && (is_touched(attempt) || matches!(attempt.protocol, Protocol::Closed(_)))
        };
        *batch = Arc::new(batch.iter().filter(is_kept).cloned().collect());
    }
}

fn bytes_of(tick: &Tick) -> usize {
    let attempts = tick
        .proxies
        .iter()
        .flat_map(|proxy| &proxy.attempts.batches)
        .flat_map(|batch| batch.iter());
    let bytes = |attempt: &Attempt| {
        size_of::<Attempt>() + attempt.request.bytes.capacity() + attempt.answer.bytes.capacity()
    };
    attempts.map(bytes).sum()
}
