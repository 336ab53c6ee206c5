//! Tracks how long clients wait at one place, which may be in front of a faulted proxy.

use brownout_policy::findings::ClientWaits;

#[derive(Clone, Copy, Default)]
pub(crate) struct ClientTimeouts {
    pub waits: ClientWaits,
    timeouts_in_baseline: u64,
}

impl ClientTimeouts {
    pub fn add(&mut self, waits: ClientWaits, is_baseline: bool) {
        self.waits.merge(waits);
        if is_baseline {
            self.timeouts_in_baseline += waits.gave_up;
        }
    }

    /// Clients that also time out without a fault say nothing about the fault.
    pub fn rose_under_fault(&self) -> bool {
        self.waits.gave_up > 10 * self.timeouts_in_baseline
    }
}
