//! Each fault's life: waiting, live, ended.

use brownout_model::{EndedBy, FaultResult, Frame};
use brownout_policy::Moment;
use brownout_policy::fault::Fault;
use brownout_proxy::FaultCounts;

use super::{Effect, Sample, millis};

pub(super) struct Timeline {
    entries: Vec<Entry>,
}

struct Entry {
    index: usize,
    fault: Fault,
    origin: Moment,
    /// A late start does not move either, so faults that were checked as apart stay apart.
    start: Moment,
    deadline: Moment,
    has_started: bool,
    ended: Option<(Moment, EndedBy)>,
    counts: FaultCounts,
}

impl Timeline {
    pub fn new(faults: &[Fault], origin: Moment, baseline_end: Moment) -> Self {
        let mut timeline = Self { entries: Vec::new() };
        faults.iter().for_each(|fault| timeline.add(fault, origin, baseline_end));
        timeline
    }

    pub fn add(&mut self, fault: &Fault, origin: Moment, baseline_end: Moment) {
        self.entries.push(Entry {
            index: self.entries.len(),
            fault: fault.clone(),
            origin,
            start: baseline_end + fault.at,
            deadline: baseline_end + fault.until(),
            has_started: false,
            ended: None,
            counts: FaultCounts::default(),
        });
    }

    pub fn unended(&self) -> impl Iterator<Item = &Fault> {
        self.entries.iter().filter(|entry| entry.ended.is_none()).map(|entry| &entry.fault)
    }

    pub fn next_change(&self) -> Moment {
        let pending = self.entries.iter().filter(|entry| entry.ended.is_none());
        pending
            .map(|entry| if entry.has_started { entry.deadline } else { entry.start })
            .min()
            .unwrap_or(Moment::NEVER)
    }

    pub fn start_due(&mut self, now: Moment, effects: &mut Vec<Effect>) {
        for entry in self.pending().filter(|entry| !entry.has_started && entry.start <= now) {
            entry.has_started = true;
            effects.push(Effect::StartFault { index: entry.index, deadline: entry.deadline });
            effects.push(entry.frame(now));
        }
    }

    pub fn end_expired(&mut self, now: Moment, effects: &mut Vec<Effect>) {
        for entry in self.pending().filter(|entry| entry.has_started && entry.deadline <= now) {
            entry.end(EndedBy::Ttl, entry.deadline, effects);
        }
    }

    /// Ends the live faults, and calls off those still to come.
    pub fn end_all(&mut self, by: EndedBy, now: Moment, effects: &mut Vec<Effect>) {
        self.pending().for_each(|entry| entry.end(by, now, effects));
    }

    pub fn end_one(&mut self, index: usize, now: Moment, effects: &mut Vec<Effect>) {
        self.pending()
            .filter(|entry| entry.index == index)
            .for_each(|entry| entry.end(EndedBy::Cancel, now, effects));
    }

    pub fn note(&mut self, sample: &Sample, effects: &mut Vec<Effect>) {
        for (index, counts) in &sample.faults {
            if let Some(entry) = self.entries.get_mut(*index) {
                entry.counts += *counts;
            }
        }
        for (index, spent_at) in &sample.spent {
            if let Some(entry) =
                self.pending().find(|entry| entry.index == *index && *spent_at < entry.deadline)
            {
                entry.end(EndedBy::Count, *spent_at, effects);
            }
            // A short command can exit before the first collection after the last hit.
            if let Some((ended, by @ EndedBy::RunEnd)) =
                self.entries.get_mut(*index).and_then(|entry| entry.ended.as_mut())
                && spent_at <= ended
            {
                *by = EndedBy::Count;
            }
        }
    }

    pub fn first_start(&self) -> Option<Moment> {
        self.started().map(|entry| entry.start).min()
    }

    /// Whether a fault on this proxy was live at some time after `since`.
    pub fn was_live(&self, proxy: &str, since: Moment) -> bool {
        self.started().any(|entry| {
            entry.fault.proxy.eq_ignore_ascii_case(proxy)
                && entry.ended.is_none_or(|(ended, _)| ended > since)
        })
    }

    /// So far, on this proxy or on all.
    pub fn hits(&self, proxy: Option<&str>) -> u64 {
        let is_counted =
            |entry: &&Entry| proxy.is_none_or(|name| entry.fault.proxy.eq_ignore_ascii_case(name));
        self.entries.iter().filter(is_counted).map(|entry| entry.counts.hits).sum()
    }

    pub fn is_over(&self) -> bool {
        self.entries.iter().all(|entry| entry.ended.is_some())
    }

    /// The last fault's real end, once all are over, if there is anything to recover from.
    pub fn ended_having_hit(&self) -> Option<Moment> {
        let last_end = self.started().filter_map(|entry| entry.ended).map(|(ended, _)| ended).max();
        last_end.filter(|_| self.is_over() && self.started().any(|entry| entry.counts.hits > 0))
    }

    pub fn results(&self) -> Vec<FaultResult> {
        self.entries.iter().map(Entry::result).collect()
    }

    fn started(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.has_started)
    }

    fn pending(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.entries.iter_mut().filter(|entry| entry.ended.is_none())
    }
}

impl Entry {
    fn end(&mut self, by: EndedBy, ended: Moment, effects: &mut Vec<Effect>) {
        self.ended = Some((ended, by));
        if self.has_started {
            let refund = self.fault.cost() - self.tokens();
            effects.extend([Effect::EndFault { index: self.index, refund }, self.frame(ended)]);
        }
    }

    fn tokens(&self) -> u64 {
        let lived = self.ended.map_or(self.fault.ttl, |(ended, _)| ended.since(self.start));
        if self.has_started { self.fault.cost_of(lived) } else { 0 }
    }

    fn frame(&self, at: Moment) -> Effect {
        Effect::Frame(Frame::Timeline {
            at_ms: millis(at.since(self.origin)),
            index: self.index,
            fault: self.result(),
        })
    }

    fn result(&self) -> FaultResult {
        let if_started =
            |moment: Moment| self.has_started.then(|| millis(moment.since(self.origin)));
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
