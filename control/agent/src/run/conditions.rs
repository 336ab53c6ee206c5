//! Invariants and abort conditions during a run: when each is looked at, and what it showed.

use std::collections::VecDeque;

use brownout_loadgen::Reading;
use brownout_model::{ConditionResult, State};
use brownout_policy::Moment;
use brownout_policy::measure::{Successes, TICK, Tally};
use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::{Condition, FigureTest, Observation, Scenario, Subject};

use super::ledger::Source;
use super::{Effect, Sample, millis};

/// A guard that cannot be read this many times in a row guards nothing, so the faults end.
const BLIND_LOOKS: u32 = 3;
/// A figure's window moves in this many steps, which bounds its memory and its work.
const WINDOW_STEPS: u32 = 10;

pub(super) struct Conditions {
    entries: Vec<Entry>,
    origin: Moment,
    baseline_end: Moment,
    /// When the traffic had ended, and the last looks began.
    closing_since: Option<Moment>,
}

/// Why the faults must end.
pub(super) enum Abort {
    CameTrue(String),
    Unreadable(String),
}

struct Entry {
    condition: Condition,
    is_abort: bool,
    sources: Vec<Source>,
    /// Tallies by when they start: one for the whole run, or the steps of a window.
    steps: VecDeque<(Moment, Tally)>,
    /// When the look that is under way began.
    looking_since: Option<Moment>,
    next_look: Moment,
    blind_looks: u32,
    was_broken_before: bool,
    /// What the last look showed: whether it held, or why that is not known.
    held: Result<bool, String>,
    value: Option<f64>,
    /// What a probe read when it was last seen to be broken.
    compared: Option<String>,
    /// Whether a figure that no request stands behind is unknown. One of several agents may see no
    /// traffic, and an abort condition may be about just that.
    needs_evidence: bool,
    /// Whether any request that a figure looks at was served, baseline included.
    has_served: bool,
    successes: Successes,
    /// Nothing that comes later changes the result.
    is_final: bool,
    broken_at: Option<Moment>,
}

impl Conditions {
    pub fn new(
        scenario: &Scenario,
        policy: &Policy,
        first: &[(usize, Reading)],
        (origin, baseline_end): (Moment, Moment),
        is_one_of_several: bool,
    ) -> Self {
        let entry = |(index, condition): (usize, &Condition)| Entry {
            condition: condition.clone(),
            is_abort: index >= scenario.invariants.len(),
            sources: match &condition.subject {
                Subject::Figure(test) => sources(test, scenario, policy),
                Subject::Probe(_) => Vec::new(),
            },
            steps: VecDeque::new(),
            looking_since: None,
            next_look: condition.probe().map_or(Moment::NEVER, |probe| origin + probe.every),
            blind_looks: 0,
            was_broken_before: false,
            held: Err("nothing was measured that gives it a value".into()),
            value: None,
            compared: None,
            needs_evidence: index < scenario.invariants.len() && !is_one_of_several,
            has_served: false,
            successes: scenario.successes(),
            is_final: false,
            broken_at: None,
        };
        let mut entries: Vec<Entry> = scenario.conditions().enumerate().map(entry).collect();
        for (index, reading) in first {
            let entry = &mut entries[*index];
            entry.blind_looks = BLIND_LOOKS - 1;
            entry.note_reading(reading, origin);
            entry.was_broken_before = entry.held == Ok(false);
            if !entry.condition.always {
                entry.held = Err("the run ended before it was looked at".into());
                (entry.value, entry.compared) = (None, None);
            }
        }
        Self { entries, origin, baseline_end, closing_since: None }
    }

    /// While the run finishes, windows stand still, as the objective's does.
    pub fn tick(
        &mut self,
        sample: &Sample,
        tick: Moment,
        is_finishing: bool,
        effects: &mut Vec<Effect>,
    ) {
        for (index, reading) in &sample.readings {
            let entry = &mut self.entries[*index];
            let began = entry.looking_since.take().unwrap_or(tick);
            entry.note_reading(reading, tick);
            if let (Some(closing), Some(probe)) =
                (self.closing_since.filter(|since| began >= *since), entry.condition.probe())
            {
                entry.is_final |= entry.held == Ok(true) || began >= closing + probe.settle;
            }
        }
        for (index, entry) in
            self.entries.iter_mut().enumerate().filter(|(_, entry)| !entry.is_final)
        {
            match entry.condition.probe().map(|probe| probe.every) {
                Some(every)
                    if entry.condition.always && !is_finishing && tick >= entry.next_look =>
                {
                    entry.next_look = tick + every;
                    entry.look(index, tick, effects);
                }
                Some(_) => {}
                None => entry.measure(sample, (self.origin, self.baseline_end), tick, is_finishing),
            }
        }
    }

    /// The traffic has ended. Looks at each invariant's probe until it holds or has had its time to
    /// settle, and says whether all have.
    pub fn close(&mut self, tick: Moment, effects: &mut Vec<Effect>) -> bool {
        self.closing_since.get_or_insert(tick);
        let is_open = |(_, entry): &(usize, &mut Entry)| {
            !entry.is_abort && !entry.is_final && entry.condition.probe().is_some()
        };
        self.entries
            .iter_mut()
            .enumerate()
            .filter(is_open)
            .map(|(index, entry)| entry.look(index, tick, effects))
            .count()
            == 0
    }

    pub fn abort(&self) -> Option<Abort> {
        let aborts = || self.entries.iter().filter(|entry| entry.is_abort && entry.is_final);
        let came_true =
            aborts().filter(|entry| entry.held.is_ok()).min_by_key(|entry| entry.broken_at);
        came_true
            .map(|entry| {
                Abort::CameTrue(format!(
                    "abort condition `{}` came true{}",
                    entry.condition,
                    entry.figure()
                ))
            })
            .or_else(|| aborts().find_map(Entry::unknown).map(Abort::Unreadable))
    }

    pub fn broken_invariant(&self) -> Option<String> {
        let broken =
            self.entries.iter().find(|entry| !entry.is_abort && entry.held == Ok(false))?;
        let before = if broken.was_broken_before { ", as it was before the run" } else { "" };
        Some(format!("invariant `{}` is broken{before}{}", broken.condition, broken.figure()))
    }

    pub fn unknown_invariant(&self) -> Option<String> {
        self.entries.iter().filter(|entry| !entry.is_abort).find_map(Entry::unknown)
    }

    pub fn results(&self, are_aborts: bool) -> Vec<ConditionResult> {
        let result = |entry: &Entry| ConditionResult {
            name: entry.condition.to_string(),
            state: match entry.held {
                Ok(true) => State::Held,
                Ok(false) => State::Broken,
                Err(_) => State::Unknown,
            },
            at_ms: entry.broken_at.map(|at| millis(at.since(self.origin))),
            value: entry.value,
            compared: entry.compared(),
            note: entry.held.clone().err().or((entry.was_broken_before && entry.held == Ok(false))
                .then(|| "it was already so before the run".into())),
        };
        self.entries.iter().filter(|entry| entry.is_abort == are_aborts).map(result).collect()
    }
}

impl Entry {
    fn look(&mut self, index: usize, tick: Moment, effects: &mut Vec<Effect>) {
        if self.looking_since.is_none() {
            self.looking_since = Some(tick);
            effects.push(Effect::Look { condition: index });
        }
    }

    fn note_reading(&mut self, reading: &Reading, at: Moment) {
        if self.is_final {
            return;
        }
        self.note(reading.clone().map(|seen| seen.is_true), at);
        (self.value, self.compared) = match reading {
            Ok(Observation { value, compared, .. }) if self.held == Ok(false) => {
                (*value, Some(compared.clone()))
            }
            _ => (None, None),
        };
    }

    fn note(&mut self, is_true: Result<bool, String>, at: Moment) {
        self.held = is_true.map(|is_true| is_true != self.is_abort);
        self.blind_looks = if self.held.is_ok() { 0 } else { self.blind_looks + 1 };
        self.broken_at = (self.held == Ok(false)).then(|| self.broken_at.unwrap_or(at));
        self.is_final = (self.condition.always && self.broken_at.is_some())
            || (self.is_abort && self.blind_looks >= BLIND_LOOKS);
    }

    fn measure(
        &mut self,
        sample: &Sample,
        (origin, baseline_end): (Moment, Moment),
        tick: Moment,
        is_finishing: bool,
    ) {
        let Condition { subject: Subject::Figure(test), always, window, .. } = &self.condition
        else {
            return;
        };
        let mut this_tick = Tally::default();
        for tally in self.sources.iter().filter_map(|source| source.pick(sample)) {
            this_tick.merge(tally);
        }
        self.has_served |= this_tick.has_served(&self.successes);
        if if *always { is_finishing } else { tick <= baseline_end } {
            return;
        }
        let step =
            if *always { (*window / WINDOW_STEPS).max(TICK) } else { std::time::Duration::MAX };
        if self.steps.back().is_none_or(|(start, _)| tick.since(*start) >= step) {
            self.steps.push_back((tick, Tally::default()));
        }
        while self
            .steps
            .pop_front_if(|(start, _)| *always && tick.since(*start) >= *window)
            .is_some()
        {}
        let mut total = Tally::default();
        self.steps.back_mut().into_iter().for_each(|(_, tally)| tally.accumulate(&this_tick));
        self.steps.iter().for_each(|(_, tally)| total.accumulate(tally));
        let is_early = *always
            && (tick < baseline_end || (test.needs_whole_window() && tick.since(origin) < *window));
        if let Some((value, is_true)) = test.judge(&total).filter(|_| !is_early) {
            if is_true
                && self.needs_evidence
                && let Some(why) = test.lacks_evidence(&total, self.has_served)
            {
                // An empty window takes nothing away from those that were judged before it.
                if !*always || self.held.is_err() {
                    self.value = None;
                    self.note(Err(why.into()), tick);
                }
                return;
            }
            // What shows the margin is the window that broke it, or else the one that came nearest.
            let nearer = self.value.filter(|earlier| {
                *always && is_true != self.is_abort && test.margin(*earlier) < test.margin(value)
            });
            self.value = nearer.or(Some(value));
            self.note(Ok(is_true), tick);
        }
    }

    fn figure(&self) -> String {
        self.compared().map(|values| format!(": {values}")).unwrap_or_default()
    }

    /// The values that broke it.
    fn compared(&self) -> Option<String> {
        match &self.condition.subject {
            Subject::Figure(test) if self.held == Ok(false) => Some(test.describe(self.value?)),
            _ => self.compared.clone(),
        }
    }

    fn unknown(&self) -> Option<String> {
        let what = if self.is_abort { "abort condition" } else { "invariant" };
        self.held
            .as_ref()
            .err()
            .map(|why| format!("{what} `{}` could not be judged: {why}", self.condition))
    }
}

fn sources(test: &FigureTest, scenario: &Scenario, policy: &Policy) -> Vec<Source> {
    let named = test.proxy.as_ref().and_then(|name| policy.proxy_index(name));
    let proxies = named.map_or_else(|| scenario.measured_proxies(policy), |index| vec![index]);
    Source::all(test.measure.unwrap_or(scenario.main_measure()), &proxies, policy)
}
