//! Checks during a run: whose turn it is, and what each showed.

use brownout_loadgen::Checked;
use brownout_model::{CheckResult, Frame};
use brownout_policy::Moment;
use brownout_policy::measure::Verdict;
use brownout_policy::scenario::{Scenario, When};

use super::Effect;

pub(super) struct Checks {
    /// In the scenario's order.
    entries: Vec<Entry>,
    /// Why nothing may start.
    pub obstacle: Option<String>,
}

struct Entry {
    when: When,
    /// `NEVER` unless it has a time of its own.
    due: Moment,
    is_sent: bool,
    result: CheckResult,
}

impl Checks {
    pub fn new(scenario: &Scenario, baseline_end: Moment) -> Self {
        let entries = scenario.checks.iter().map(|check| Entry {
            when: check.when,
            due: if let When::At(at) = check.when { baseline_end + at } else { Moment::NEVER },
            is_sent: false,
            result: CheckResult {
                name: check.to_string(),
                verdict: Verdict::Inconclusive,
                reason: Some("the run ended before it was carried out".into()),
                status: None,
                took_ms: None,
            },
        });
        Self { entries: entries.collect(), obstacle: None }
    }

    pub fn note(&mut self, checked: &[(usize, Checked)], effects: &mut Vec<Effect>) {
        for (index, Checked { status, took_ms, failure }) in checked.iter().cloned() {
            let Entry { is_sent, result, .. } = &mut self.entries[index];
            (*is_sent, result.verdict) =
                (true, if failure.is_some() { Verdict::Fail } else { Verdict::Pass });
            (result.status, result.took_ms, result.reason) = (status, Some(took_ms), failure);
            effects.push(Effect::Frame(Frame::Check { check: (&*result).into() }));
        }
    }

    /// Sends the checks that come before the run, if they were not waited for already. Says whether all passed.
    pub fn open(&mut self, effects: &mut Vec<Effect>) -> bool {
        let is_in_the_way = |(_, entry): &(usize, &mut Entry)| {
            entry.when == When::Before && entry.result.verdict != Verdict::Pass
        };
        let Some((index, entry)) = self.entries.iter_mut().enumerate().find(is_in_the_way) else {
            return true;
        };
        if !std::mem::replace(&mut entry.is_sent, true) {
            effects.push(Effect::Check { index });
        }
        self.obstacle = self.first(Verdict::Fail);
        false
    }

    pub fn send_due(&mut self, tick: Moment, effects: &mut Vec<Effect>) {
        for (index, entry) in self
            .entries
            .iter_mut()
            .enumerate()
            .filter(|(_, entry)| !entry.is_sent && entry.due <= tick)
        {
            entry.is_sent = true;
            effects.push(Effect::Check { index });
        }
    }

    pub fn awaits_a_time(&self) -> bool {
        self.entries.iter().any(|entry| !entry.is_sent && entry.due != Moment::NEVER)
    }

    /// The traffic has ended. Sends those that come after it, one by one, and says whether all are done.
    pub fn close(&mut self, effects: &mut Vec<Effect>) -> bool {
        if self
            .entries
            .iter()
            .any(|entry| entry.is_sent && entry.result.verdict == Verdict::Inconclusive)
        {
            return false;
        }
        let is_waiting =
            |(_, entry): &(usize, &mut Entry)| !entry.is_sent && entry.when == When::After;
        let Some((index, next)) = self.entries.iter_mut().enumerate().find(is_waiting) else {
            return true;
        };
        next.is_sent = true;
        effects.push(Effect::Check { index });
        false
    }

    /// The first with this verdict, in words.
    pub fn first(&self, verdict: Verdict) -> Option<String> {
        let CheckResult { name, reason, .. } =
            &self.entries.iter().find(|entry| entry.result.verdict == verdict)?.result;
        let what = if verdict == Verdict::Fail { "failed" } else { "has no verdict" };
        Some(format!("check `{name}` {what}: {}", reason.as_deref().unwrap_or_default()))
    }

    pub fn results(&self) -> Vec<CheckResult> {
        self.entries.iter().map(|entry| entry.result.clone()).collect()
    }
}
