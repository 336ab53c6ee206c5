//! Reads one proxy's attempts into its endpoints, and counts the attempts that could not be read.

use brownout_policy::Moment;
use brownout_policy::findings::Attempts;

use crate::client_timeouts::ClientTimeouts;
use crate::endpoints::EndpointTable;
use crate::input::ProxyTick;
use crate::load_under_fault::LoadUnderFault;
use crate::read::{AttemptReader, ReadContext, RoutedCall};
use crate::redelivery::RedeliveryLog;
use crate::window::WindowContext;

#[derive(Default)]
pub(crate) struct ProxyAnalysis {
    pub name: String,
    pub endpoints: EndpointTable,
    pub client_timeouts: ClientTimeouts,
    pub load_under_fault: LoadUnderFault,
    /// This counts every attempt, including the unread ones.
    pub attempts: u64,
    pub unread_attempts: u64,
    /// Whether an attempt that a fault may have touched went unread.
    pub missed_faulted_attempt: bool,
    /// When attempts last went unread.
    last_gap: Option<Moment>,
    reader: AttemptReader,
}

impl ProxyAnalysis {
    pub fn new(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    /// Returns how many attempts each one that was read stands for. `redeliveries` comes with this
    /// proxy's position, once the run has seen a broker.
    pub fn read(
        &mut self,
        tick: &ProxyTick,
        mut redeliveries: Option<(usize, &mut RedeliveryLog)>,
        context: &ReadContext,
        now: Moment,
        after_attempt: &mut dyn FnMut(),
    ) -> f64 {
        let (mut read, mut unreadable) = (0, 0);
        for attempt in tick.attempts.in_order() {
            let emit = |routed: RoutedCall<'_>| {
                if let Some((position, log)) = &mut redeliveries {
                    log.add(*position, attempt.protocol.is_broker(), &routed, context);
                }
                // A message that comes again is the broker's doing, and no client's retry.
                if routed.call.broker_event.is_none() {
                    self.endpoints.add(routed, context);
                }
            };
            if self.reader.read(attempt, context, emit).is_err() {
                unreadable += 1;
                self.missed_faulted_attempt |= attempt.history.was_harmed();
            }
            read += 1;
            after_attempt();
        }
        let Attempts { sampled_out, missed, .. } = tick.attempts;
        let left_out = sampled_out + missed + tick.skipped;
        self.attempts += read + left_out;
        self.unread_attempts += unreadable + left_out;
        self.missed_faulted_attempt |= tick.was_faulted && missed > 0;
        if unreadable + missed + tick.skipped > 0 {
            self.last_gap = Some(now);
        }
        if let Some((_, log)) = redeliveries.filter(|_| unreadable + left_out > 0) {
            log.note_gap();
        }
        (read + left_out) as f64 / read.max(1) as f64
    }

    pub fn window_context(&self, context: &ReadContext, now: Moment) -> WindowContext {
        WindowContext {
            now,
            max_attempts: context.findings_settings.max_attempts,
            key: context.key,
            last_gap: self.last_gap,
        }
    }
}
