//! Tracks each of a run's faults from waiting, through live, to ended.

use brownout_model::{EndedBy, FaultResult, Frame};
use brownout_policy::Moment;
use brownout_policy::fault::Fault;
use brownout_proxy::FaultCounts;

use super::action::RunAction;
use super::sample::TickSample;
use super::time::millis;

pub(super) struct FaultTimeline {
    faults: Vec<ScheduledFault>,
}

struct ScheduledFault {
    index: usize,
    fault: Fault,
    run_start: Moment,
    /// A late start shifts neither of these times, so faults that were admitted as not overlapping
    /// never overlap.
    start: Moment,
    deadline: Moment,
    has_started: bool,
    ended: Option<(Moment, EndedBy)>,
    counts: FaultCounts,
}

impl FaultTimeline {
    pub fn new(faults: &[Fault], run_start: Moment, baseline_end: Moment) -> Self {
        let mut timeline = Self { faults: Vec::new() };
        for fault in faults {
            timeline.add(fault, run_start, baseline_end);
        }
        timeline
    }

    pub fn add(&mut self, fault: &Fault, run_start: Moment, baseline_end: Moment) {
        self.faults.push(ScheduledFault {
            index: self.faults.len(),
            fault: fault.clone(),
            run_start,
            start: baseline_end + fault.at,
            deadline: baseline_end + fault.until(),
            has_started: false,
            ended: None,
            counts: FaultCounts::default(),
        });
    }

    pub fn unended(&self) -> impl Iterator<Item = &Fault> {
        self.faults
            .iter()
            .filter(|scheduled| scheduled.ended.is_none())
            .map(|scheduled| &scheduled.fault)
    }

    pub fn next_change(&self) -> Moment {
        let mut next = Moment::NEVER;
        for scheduled in self.faults.iter().filter(|scheduled| scheduled.ended.is_none()) {
            next =
                next.min(if scheduled.has_started { scheduled.deadline } else { scheduled.start });
        }
        next
    }

    pub fn start_due(&mut self, now: Moment, actions: &mut Vec<RunAction>) {
        for scheduled in
            self.pending().filter(|scheduled| !scheduled.has_started && scheduled.start <= now)
        {
            scheduled.has_started = true;
            actions.push(RunAction::StartFault {
                index: scheduled.index,
                deadline: scheduled.deadline,
            });
            actions.push(scheduled.frame_action(now));
        }
    }

    pub fn end_expired(&mut self, now: Moment, actions: &mut Vec<RunAction>) {
        for scheduled in
            self.pending().filter(|scheduled| scheduled.has_started && scheduled.deadline <= now)
        {
            scheduled.end(EndedBy::Ttl, scheduled.deadline, actions);
        }
    }

    /// Ends the live faults, and cancels those that have not started.
    pub fn end_all(&mut self, by: EndedBy, now: Moment, actions: &mut Vec<RunAction>) {
        for scheduled in self.pending() {
            scheduled.end(by, now, actions);
        }
    }

    pub fn cancel(&mut self, index: usize, now: Moment, actions: &mut Vec<RunAction>) {
        if let Some(scheduled) = self.pending().find(|scheduled| scheduled.index == index) {
            scheduled.end(EndedBy::Cancel, now, actions);
        }
    }

    pub fn record(&mut self, sample: &TickSample, actions: &mut Vec<RunAction>) {
        for (index, counts) in &sample.faults {
            if let Some(scheduled) = self.faults.get_mut(*index) {
                scheduled.counts += *counts;
            }
        }
        for (index, exhausted_at) in &sample.exhausted_faults {
            let Some(scheduled) = self.faults.get_mut(*index) else { continue };
            match &mut scheduled.ended {
                None if *exhausted_at < scheduled.deadline => {
                    scheduled.end(EndedBy::Count, *exhausted_at, actions)
                }
                // A short command can exit before the collection that reports the last hit.
                Some((ended, by @ EndedBy::RunEnd)) if exhausted_at <= ended => {
                    *by = EndedBy::Count
                }
                _ => {}
            }
        }
    }

    pub fn first_start(&self) -> Option<Moment> {
        self.started().map(|scheduled| scheduled.start).min()
    }

    /// Whether a fault on this proxy was live at some time after `since`.
    pub fn was_live(&self, proxy: &str, since: Moment) -> bool {
        self.started().any(|scheduled| {
            scheduled.fault.proxy.eq_ignore_ascii_case(proxy)
                && scheduled.ended.is_none_or(|(ended, _)| ended > since)
        })
    }

    /// Counts the hits so far, on one proxy or on all of them.
    pub fn hits(&self, proxy: Option<&str>) -> u64 {
        let is_counted = |scheduled: &&ScheduledFault| {
            proxy.is_none_or(|name| scheduled.fault.proxy.eq_ignore_ascii_case(name))
        };
        self.faults.iter().filter(is_counted).map(|scheduled| scheduled.counts.hits).sum()
    }

    pub fn is_over(&self) -> bool {
        self.faults.iter().all(|scheduled| scheduled.ended.is_some())
    }

    /// When the last fault ended. This is `None` until all have ended, and if none hit anything.
    pub fn recovery_start(&self) -> Option<Moment> {
        if !self.is_over() || self.started().all(|scheduled| scheduled.counts.hits == 0) {
            return None;
        }
        self.started().filter_map(|scheduled| scheduled.ended).map(|(ended, _)| ended).max()
    }

    pub fn results(&self) -> Vec<FaultResult> {
        self.faults.iter().map(ScheduledFault::result).collect()
    }

    fn started(&self) -> impl Iterator<Item = &ScheduledFault> {
        self.faults.iter().filter(|scheduled| scheduled.has_started)
    }

    fn pending(&mut self) -> impl Iterator<Item = &mut ScheduledFault> {
        self.faults.iter_mut().filter(|scheduled| scheduled.ended.is_none())
    }
}

impl ScheduledFault {
    fn end(&mut self, by: EndedBy, ended: Moment, actions: &mut Vec<RunAction>) {
        self.ended = Some((ended, by));
        if self.has_started {
            let refund = self.fault.cost() - self.tokens();
            actions.extend([
                RunAction::EndFault { index: self.index, refund },
                self.frame_action(ended),
            ]);
        }
    }

    fn tokens(&self) -> u64 {
        let lived = self.ended.map_or(self.fault.ttl, |(ended, _)| ended.since(self.start));
        if self.has_started { self.fault.cost_of(lived) } else { 0 }
    }

    fn frame_action(&self, at: Moment) -> RunAction {
        RunAction::SendFrame(Frame::Timeline {
            at_ms: millis(at.since(self.run_start)),
            index: self.index,
            fault: self.result(),
        })
    }

    fn result(&self) -> FaultResult {
        let if_started =
            |moment: Moment| self.has_started.then(|| millis(moment.since(self.run_start)));
        FaultResult {
            proxy: self.fault.proxy.clone(),
            kind: self.fault.effect.kind().name().into(),
            description: self.fault.to_string(),
            ttl_ms: millis(self.fault.ttl),
            hits: self.counts.hits,
            skipped: self.counts.skipped,
            tokens: self.tokens(),
            started_ms: if_started(self.start),
            ended_ms: self.ended.and_then(|(ended, _)| if_started(ended)),
            ended_by: self.ended.map(|(_, by)| by),
        }
    }
}
