//! Running totals for every place where a run is measured.

use std::collections::BTreeMap;

use brownout_model::{
    Figures, Frame, LoadResult, Measured, ProxyResult, Second, Seconds, SourceTally,
};
use brownout_policy::Moment;
use brownout_policy::measure::{Latencies, Measure, Tally};
use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::Scenario;

use super::series::Series;
use super::{Effect, Sample, Setting, millis};

/// One place where requests are measured.
#[derive(Clone)]
pub(super) struct Source {
    pub measure: Measure,
    /// The position in the policy, and the name. `None` for load.
    pub proxy: Option<(usize, String)>,
    pub has_requests: bool,
}

pub(super) struct Ledger {
    accounts: Vec<Account>,
    pub load: Option<LoadResult>,
    pub load_after_baseline: Tally,
    pub series: Series,
    pub seconds: Seconds,
    origin: Moment,
    baseline_end: Moment,
    seconds_told: u64,
}

struct Account {
    source: Source,
    total: Tally,
    this_second: Tally,
    resends: u64,
    unfollowed: u64,
    trouble: Option<String>,
}

impl Source {
    pub const LOAD: Self = Self { measure: Measure::Load, proxy: None, has_requests: true };

    /// The load, or one for each of these proxies.
    pub fn all(measure: Measure, proxies: &[usize], policy: &Policy) -> Vec<Self> {
        let source = |index: &usize| {
            let proxy = &policy.proxies[*index];
            Self {
                measure,
                proxy: Some((*index, proxy.name.clone())),
                has_requests: proxy.protocol.has_requests(),
            }
        };
        if measure == Measure::Load {
            vec![Self::LOAD]
        } else {
            proxies.iter().map(source).collect()
        }
    }

    pub fn place(&self) -> String {
        self.measure.place(self.proxy_name().as_deref())
    }

    pub fn pick<'a>(&self, sample: &'a Sample) -> Option<&'a Tally> {
        let proxy = self.proxy.as_ref().and_then(|(index, _)| sample.proxies.get(*index));
        match self.measure {
            Measure::Load => sample.load.as_ref().map(|load| &load.tally),
            Measure::Proxy => proxy.map(|proxy| &proxy.proxy),
            Measure::Upstream => proxy.map(|proxy| &proxy.upstream),
        }
    }

    pub fn is_proxy(&self, index: usize) -> bool {
        self.proxy.as_ref().is_some_and(|(ours, _)| *ours == index)
    }

    pub fn proxy_name(&self) -> Option<String> {
        self.proxy.as_ref().map(|(_, name)| name.clone())
    }
}

impl Account {
    fn new(source: Source) -> Self {
        Self {
            source,
            total: Tally::default(),
            this_second: Tally::default(),
            resends: 0,
            unfollowed: 0,
            trouble: None,
        }
    }
}

impl Ledger {
    pub fn new(
        scenario: &Scenario,
        setting: &Setting<'_>,
        origin: Moment,
        baseline_end: Moment,
    ) -> Self {
        let load = scenario.load.as_ref().zip(setting.load_url.as_ref());
        let mut ledger = Self {
            accounts: scenario.load.iter().map(|_| Account::new(Source::LOAD)).collect(),
            load: load.map(|(load, url)| LoadResult {
                url: url.without_query(),
                rate: load.peak_rate(),
                ..Default::default()
            }),
            series: Series::new(scenario.main_measure()),
            load_after_baseline: Tally::default(),
            origin,
            baseline_end,
            seconds_told: 0,
            seconds: Seconds::default(),
        };
        scenario
            .measured_proxies(setting.policy)
            .into_iter()
            .for_each(|index| ledger.measure_proxy(index, setting.policy));
        ledger
    }

    pub fn measure_proxy(&mut self, index: usize, policy: &Policy) {
        if !self.accounts.iter().any(|account| account.source.is_proxy(index)) {
            let sources = [Measure::Proxy, Measure::Upstream]
                .map(|measure| Source::all(measure, &[index], policy));
            self.accounts.extend(sources.into_iter().flatten().map(Account::new));
        }
    }

    pub fn sources(&self, measure: Measure) -> impl Iterator<Item = &Source> {
        self.accounts
            .iter()
            .map(|account| &account.source)
            .filter(move |source| source.measure == measure)
    }

    pub fn add(
        &mut self,
        sample: &Sample,
        tick: Moment,
        is_finishing: bool,
        effects: &mut Vec<Effect>,
    ) {
        let elapsed = tick.since(self.origin);
        for account in &mut self.accounts {
            let Some(tally) = account.source.pick(sample) else { continue };
            account.total.accumulate(tally);
            account.this_second.accumulate(tally);
            if let Some(proxy) =
                account.source.proxy.as_ref().map(|(index, _)| &sample.proxies[*index])
            {
                account.resends += proxy.resends;
                account.unfollowed += proxy.unfollowed;
                account.trouble = account.trouble.take().or_else(|| proxy.trouble.clone());
            }
            if account.source.measure == self.series.measure {
                self.series.add(elapsed, tally);
            }
        }
        if let (Some(total), Some(load)) = (&mut self.load, &sample.load) {
            if tick > self.baseline_end {
                self.load_after_baseline.accumulate(&load.tally);
            }
            total.due += load.due;
            total.late += load.late;
            total.unsent += load.unsent;
            total.trouble = total.trouble.take().or_else(|| load.trouble.clone());
        }
        if elapsed.as_secs() > self.seconds_told {
            self.seconds_told = elapsed.as_secs();
            let figures = self
                .figures(self.series.measure, |account| &account.this_second)
                .unwrap_or_default();
            effects.push(Effect::Frame(Frame::Load(Second { at_ms: millis(elapsed), figures })));
            self.hand_over(millis(elapsed), !is_finishing, effects);
        }
    }

    /// Of all sources at `measure` together, baseline included.
    pub fn total(&self, measure: Measure) -> Option<Tally> {
        self.merged(measure, |account| &account.total)
    }

    pub fn measured(&self) -> Measured {
        let at = |measure| self.figures(measure, |account| &account.total);
        Measured {
            load: at(Measure::Load),
            proxy: at(Measure::Proxy),
            upstream: at(Measure::Upstream),
        }
    }

    pub fn proxies(&self) -> BTreeMap<String, ProxyResult> {
        let mut proxies: BTreeMap<String, ProxyResult> = BTreeMap::new();
        for Account { source, total, resends, unfollowed, trouble, .. } in &self.accounts {
            let Some(result) = source.proxy_name().map(|name| proxies.entry(name).or_default())
            else {
                continue;
            };
            (result.resends, result.unfollowed, result.trouble) =
                (*resends, *unfollowed, trouble.clone());
            *(if source.measure == Measure::Proxy {
                &mut result.proxy
            } else {
                &mut result.upstream
            }) = total.into();
        }
        proxies
    }

    pub fn hand_over(&mut self, at_ms: u64, is_whole: bool, effects: &mut Vec<Effect>) {
        let mut second = Latencies::default();
        let main =
            self.accounts.iter().filter(|account| account.source.measure == self.series.measure);
        main.for_each(|account| second.merge(&account.this_second.latencies));
        self.seconds.push(&second, is_whole);
        let hand_over = |account: &mut Account| {
            SourceTally::new(
                account.source.measure,
                account.source.proxy_name(),
                std::mem::take(&mut account.this_second),
            )
        };
        effects.push(Effect::Tallies {
            at_ms,
            tallies: self.accounts.iter_mut().map(hand_over).collect(),
        });
    }

    fn figures(&self, measure: Measure, tally: impl Fn(&Account) -> &Tally) -> Option<Figures> {
        self.merged(measure, tally).as_ref().map(Figures::from)
    }

    fn merged(&self, measure: Measure, tally: impl Fn(&Account) -> &Tally) -> Option<Tally> {
        let mut merged: Option<Tally> = None;
        for account in self.accounts.iter().filter(|account| account.source.measure == measure) {
            merged.get_or_insert_default().merge(tally(account));
        }
        merged
    }
}
