//! Runs the detector on a thread of its own, so that reading bodies never delays a fault's end.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use brownout_findings::{
    Detector, DetectorConfig, ProxyTick, RetrySummary, STACK_BYTES, TrafficTick,
};
use brownout_model::Finding;
use brownout_policy::findings::{Attempt, FaultInvolvement, Protocol};
use crossbeam_channel::{Receiver, Sender};

/// Above this size, only attempts that a fault touched are queued. Above twice this size, none are.
const MAX_QUEUED_BYTES: usize = 32 << 20;
/// How long the analysis runs before it lets other threads have the core.
const TURN_DURATION: Duration = Duration::from_micros(50);

pub(crate) struct FindingsThread {
    ticks: Sender<TrafficTick>,
    queued_bytes: Arc<AtomicUsize>,
    thread: std::io::Result<JoinHandle<(Vec<Finding>, RetrySummary)>>,
}

impl FindingsThread {
    pub fn start(config: DetectorConfig) -> Self {
        let (ticks, queue) = crossbeam_channel::unbounded::<TrafficTick>();
        let queued_bytes = Arc::new(AtomicUsize::new(0));
        let still_queued = queued_bytes.clone();
        let work = move || {
            brownout_proxy::io::use_short_time_slices();
            let mut detector = Detector::new(config);
            for tick in &queue {
                analyse(&mut detector, &tick, &queue);
                still_queued.fetch_sub(memory_bytes(&tick), Ordering::Relaxed);
            }
            detector.conclude()
        };
        let thread =
            thread::Builder::new().name("findings".into()).stack_size(STACK_BYTES).spawn(work);
        Self { ticks, queued_bytes, thread }
    }

    pub fn tick(&self, mut tick: TrafficTick) {
        let queued = self.queued_bytes.load(Ordering::Relaxed);
        if queued > MAX_QUEUED_BYTES {
            for proxy in &mut tick.proxies {
                shed_attempts(proxy, queued <= 2 * MAX_QUEUED_BYTES);
            }
        }
        self.queued_bytes.fetch_add(memory_bytes(&tick), Ordering::Relaxed);
        // If the thread has died, `conclude` reports that.
        let _ = self.ticks.send(tick);
    }

    /// Waits until every queued tick has been analysed.
    pub fn conclude(self) -> (Vec<Finding>, RetrySummary) {
        drop(self.ticks);
        if let Ok(thread) = self.thread
            && let Ok(conclusion) = thread.join()
        {
            return conclusion;
        }
        (Vec::new(), RetrySummary::unanalysed("the traffic could not be analysed. Run it again"))
    }
}

/// A tick takes milliseconds to analyse, which a shard on this core must not wait for. The kernel
/// ends a time slice only every few milliseconds, so the thread yields, unless it has fallen behind.
fn analyse(detector: &mut Detector, tick: &TrafficTick, queue: &Receiver<TrafficTick>) {
    let mut turn_began = Instant::now();
    detector.tick(tick, &mut || {
        if turn_began.elapsed() >= TURN_DURATION && queue.is_empty() {
            thread::yield_now();
            turn_began = Instant::now();
        }
    });
}

/// Drops attempts that the analysis has no time for, and counts them.
fn shed_attempts(proxy: &mut ProxyTick, keeps_touched: bool) {
    let is_touched =
        |attempt: &Attempt| attempt.history.fault_involvement != FaultInvolvement::Untouched;
    for batch in &mut proxy.attempts.batches {
        let touched = batch.iter().filter(|attempt| is_touched(attempt)).count() as u64;
        proxy.skipped += batch.len() as u64 - touched;
        if keeps_touched {
            let is_kept = |attempt: &&Attempt| {
                is_touched(attempt) || matches!(attempt.protocol, Protocol::Closed(_))
            };
            *batch = Arc::new(batch.iter().filter(is_kept).cloned().collect());
        } else {
            proxy.attempts.missed += touched;
            *batch = Arc::default();
        }
    }
}

fn memory_bytes(tick: &TrafficTick) -> usize {
    let mut bytes = 0;
    for batch in tick.proxies.iter().flat_map(|proxy| &proxy.attempts.batches) {
        for attempt in batch.iter() {
            bytes += size_of::<Attempt>()
                + attempt.request.bytes.capacity()
                + attempt.answer.bytes.capacity();
        }
    }
    bytes
}
