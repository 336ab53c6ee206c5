//! How the runs under way divide a proxy's traffic between them.
//!
//! A run whose faults are for certain callers gets meters of its own for their requests. All other
//! traffic goes to the proxy's common meters.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use brownout_policy::Moment;
use brownout_policy::fault::{CallerMatcher, RequestView};
use brownout_policy::measure::SuccessCriteria;
use brownout_policy::scenario::ProxyClaim;

use super::attempt_log::CaptureSettings;
use super::fault::ProxyId;
use super::meters::{Meters, ProxyTally};

/// A later run has a higher id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunId(pub u64);

/// Which requests a run measures, how it judges them, and which it captures.
#[derive(Clone, Default)]
pub struct RunSettings {
    pub id: RunId,
    pub criteria: SuccessCriteria,
    pub capture: Option<Arc<CaptureSettings>>,
    /// `None` stands for all traffic of every proxy.
    pub claims: Option<BTreeMap<ProxyId, ProxyClaim>>,
}

/// One proxy's runs on one shard.
#[derive(Default)]
pub(crate) struct RunMeters {
    /// The run by whose criteria the common meters judge.
    common_run: Cell<Option<RunId>>,
    by_caller: RefCell<Vec<CallerMeters>>,
}

struct CallerMeters {
    run: RunId,
    /// It is empty once the run has ended, while its last requests finish.
    callers: Vec<CallerMatcher>,
    meters: Meters,
}

impl RunSettings {
    pub fn claim_on(&self, proxy: ProxyId) -> Option<&ProxyClaim> {
        self.claims.as_ref().map_or(Some(&ProxyClaim::All), |claims| claims.get(&proxy))
    }

    /// Whether the proxy's common meters count for this run, while all of `runs` go on.
    pub fn reads_common_meters<'a>(
        &self,
        proxy: ProxyId,
        mut runs: impl Iterator<Item = &'a Self>,
    ) -> bool {
        match self.claim_on(proxy) {
            Some(ProxyClaim::All) => true,
            Some(ProxyClaim::Callers { measures_others, .. }) => *measures_others,
            None => runs.all(|other| other.claim_on(proxy) != Some(&ProxyClaim::All)),
        }
    }
}

impl RunMeters {
    #[inline]
    pub fn has_callers(&self) -> bool {
        !self.by_caller.borrow().is_empty()
    }

    /// The meters of the run that has claimed this request's caller, if one has.
    pub fn of_caller(&self, request: &impl RequestView, client: Option<IpAddr>) -> Option<Meters> {
        let is_own =
            |own: &&CallerMeters| own.callers.iter().any(|caller| caller.matches(request, client));
        self.by_caller.borrow().iter().find(is_own).map(|own| own.meters.clone())
    }

    pub fn set_runs(&self, proxy: ProxyId, common: &Meters, runs: &[RunSettings]) {
        let readers =
            Vec::from_iter(runs.iter().filter(|run| run.reads_common_meters(proxy, runs.iter())));
        let judge = readers.iter().find(|run| run.claim_on(proxy).is_some()).or(readers.first());
        let criteria = judge.map(|run| run.criteria.clone()).unwrap_or_default();
        let judge = judge.map(|run| run.id);
        if self.common_run.replace(judge) < judge && readers.len() == 1 {
            common.restart();
        }
        common.configure(proxy, &criteria, readers.iter().filter_map(|run| run.capture.as_ref()));

        let by_caller = &mut *self.by_caller.borrow_mut();
        for own in by_caller.iter_mut() {
            own.callers.clear();
            own.meters.configure(proxy, &SuccessCriteria::default(), std::iter::empty());
        }
        for run in runs {
            let Some(ProxyClaim::Callers { callers, .. }) = run.claim_on(proxy) else { continue };
            let index = by_caller.iter().position(|own| own.run == run.id).unwrap_or_else(|| {
                by_caller.push(CallerMeters {
                    run: run.id,
                    callers: Vec::new(),
                    meters: Meters::default(),
                });
                by_caller.len() - 1
            });
            by_caller[index].callers.clone_from(callers);
            by_caller[index].meters.configure(proxy, &run.criteria, run.capture.iter());
        }
    }

    pub fn for_each(&self, visit: impl FnMut(&Meters)) {
        self.by_caller.borrow().iter().map(|own| &own.meters).for_each(visit);
    }

    /// Takes what the common meters measured, and what each run's own did.
    pub fn collect(
        &self,
        common: &Meters,
        ending: Option<RunId>,
        now: Moment,
    ) -> Vec<(Option<RunId>, ProxyTally)> {
        let mut tallies =
            vec![(None, common.collect(now, ending.is_some() && ending == self.common_run.get()))];
        self.by_caller.borrow_mut().retain(|own| {
            tallies.push((Some(own.run), own.meters.collect(now, ending == Some(own.run))));
            !own.callers.is_empty() || own.meters.has_open_exchanges()
        });
        tallies
    }
}
