//! Which of an agent's traffic a run can touch. Runs whose footprints are apart go side by side.

use std::collections::BTreeMap;

use super::condition::Subject;
use super::definition::Scenario;
use super::destination::Target;
use super::figure::MeasuredCondition;
use crate::address::Endpoint;
use crate::fault::CallerMatcher;
use crate::measure::{Objective, SuccessCriteria};
use crate::policy_file::Policy;

#[derive(Clone, Debug, Default)]
pub struct Footprint {
    /// The run needs the agent to itself, apart from runs that only check.
    takes_agent: bool,
    /// The keys are the proxies' names in lower case.
    claims: BTreeMap<String, ProxyClaim>,
    /// Where its load goes, unless that is one of the proxies.
    load_target: Option<Endpoint>,
    load_rate: f64,
    criteria: SuccessCriteria,
}

/// What a run takes of one proxy's traffic.
#[derive(Clone, Debug, PartialEq)]
pub enum ProxyClaim {
    All,
    Callers {
        callers: Vec<CallerMatcher>,
        /// The run also measures the requests that no run has claimed.
        measures_others: bool,
    },
}

impl Footprint {
    pub fn of(scenario: &Scenario, policy: &Policy) -> Self {
        if !scenario.is_exclusive() {
            return Self::default();
        }
        // A run with no faults measures every proxy, and a search needs all else to stay as it is.
        let takes_agent = scenario.faults.is_empty()
            || scenario.capacity.is_some()
            || policy.agent.production
            || policy.captures;
        let criteria = scenario.objective.as_ref().map(Objective::success_criteria);
        let mut footprint =
            Self { takes_agent, criteria: criteria.unwrap_or_default(), ..Self::default() };
        for fault in &scenario.faults {
            let Some(index) = policy.proxy_index(&fault.proxy) else { continue };
            let protocol = policy.proxies[index].protocol;
            // What a consumer does with a message is seen at the other proxies.
            footprint.takes_agent |= protocol.is_broker();
            let caller = fault.matcher.caller();
            // Only HTTP is measured caller by caller.
            let is_for_caller =
                protocol.is_http() && !caller.is_empty() && !fault.effect.kind().hits_handshakes();
            let claim = match is_for_caller {
                // In production, harm to anyone must count.
                true => ProxyClaim::Callers {
                    callers: vec![caller.clone()],
                    measures_others: !caller.is_stable() || policy.agent.production,
                },
                false => ProxyClaim::All,
            };
            footprint.add_claim(&fault.proxy, claim);
        }
        for condition in scenario.conditions() {
            if let Subject::Figure(MeasuredCondition { proxy: Some(name), .. }) = &condition.subject
            {
                footprint.claims.entry(name.to_ascii_lowercase()).or_insert(ProxyClaim::All);
            }
        }
        footprint.add_load(scenario, policy);
        footprint
    }

    /// What the run takes of each proxy, by its name in lower case. `None` if it takes the whole agent.
    pub fn claims(&self) -> Option<&BTreeMap<String, ProxyClaim>> {
        (!self.takes_agent).then_some(&self.claims)
    }

    /// For a run that is judged together with runs on other agents, or whose agent is not known well enough.
    pub fn whole_agent(scenario: &Scenario) -> Self {
        Self { takes_agent: scenario.is_exclusive(), ..Self::default() }
    }

    /// Whether all that it takes is the traffic of certain callers.
    pub fn is_for_callers(&self) -> bool {
        !self.takes_agent && !self.claims_a_whole_proxy()
    }

    /// Whether the two could touch, or be judged by, the same traffic.
    pub fn overlaps(&self, other: &Self) -> bool {
        if self.is_empty() || other.is_empty() {
            return false;
        }
        let share_a_proxy = self.claims.iter().any(|(proxy, own)| {
            other
                .claims
                .get(proxy)
                .is_some_and(|theirs| own.overlaps(theirs, self.criteria == other.criteria))
        });
        let share_a_target = self.load_target.is_some() && self.load_target == other.load_target;
        let are_both_for_callers = !self.claims_a_whole_proxy() && !other.claims_a_whole_proxy();
        self.takes_agent
            || other.takes_agent
            || share_a_proxy
            || (share_a_target && !are_both_for_callers)
    }

    /// Whether this run can start while all of `running` go on, within the policy's `max_rate`.
    pub fn fits_beside(&self, running: &[Self], max_rate: f64) -> bool {
        let other_load: f64 = running.iter().map(|other| other.load_rate).sum();
        let exceeds_rate =
            self.load_rate > 0.0 && other_load > 0.0 && self.load_rate + other_load > max_rate;
        !exceeds_rate && running.iter().all(|other| !self.overlaps(other))
    }

    fn is_empty(&self) -> bool {
        !self.takes_agent && self.claims.is_empty()
    }

    fn claims_a_whole_proxy(&self) -> bool {
        self.claims.values().any(|claim| *claim == ProxyClaim::All)
    }

    fn add_claim(&mut self, proxy: &str, claim: ProxyClaim) {
        let merged = match (self.claims.remove(proxy), claim) {
            (None, claim) => claim,
            (
                Some(ProxyClaim::Callers { mut callers, measures_others }),
                ProxyClaim::Callers { callers: more, measures_others: also },
            ) => {
                callers.extend(more);
                ProxyClaim::Callers { callers, measures_others: measures_others || also }
            }
            _ => ProxyClaim::All,
        };
        self.claims.insert(proxy.into(), merged);
    }

    fn add_load(&mut self, scenario: &Scenario, policy: &Policy) {
        let Some(load) = &scenario.load else { return };
        self.load_rate = load.peak_request_rate().unwrap_or(policy.work.max_rate);
        let endpoint = load.destination.endpoint();
        let entry = match &load.destination.target {
            Target::Proxy { name, .. } => policy.proxy_index(name),
            _ => policy
                .proxies
                .iter()
                .position(|proxy| endpoint.is_some_and(|to| to.reaches(proxy.listen))),
        };
        let Some(entry) = entry.map(|index| &policy.proxies[index]) else {
            self.load_target = endpoint.cloned();
            return;
        };
        // The load of a run for certain callers is taken to be from those callers.
        let name = entry.name.to_ascii_lowercase();
        let claims = match self.claims_a_whole_proxy() || !entry.protocol.is_http() {
            _ if self.claims.contains_key(&name) => Vec::new(),
            true => vec![ProxyClaim::All],
            false => self.claims.values().cloned().collect(),
        };
        for claim in claims {
            self.add_claim(&name, claim);
        }
    }
}

impl ProxyClaim {
    /// The requests that no run has claimed are measured once, so by one set of criteria.
    fn overlaps(&self, other: &Self, are_judged_alike: bool) -> bool {
        match (self, other) {
            (
                Self::Callers { callers, measures_others },
                Self::Callers { callers: theirs, measures_others: also },
            ) => {
                let share_a_caller =
                    callers.iter().any(|own| theirs.iter().any(|theirs| !own.excludes(theirs)));
                share_a_caller || (*measures_others && *also && !are_judged_alike)
            }
            _ => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLICY: &str = "
        proxy = [
            { name = 'a', upstream = 'http://a:1', listen = '127.0.0.1:7001' },
            { name = 'b', upstream = 'http://b:1' },
            { name = 'db', upstream = 'db:1', protocol = 'postgres' },
        ]";

    fn footprint(text: &str) -> Footprint {
        let scenario = Scenario::from_toml(text.as_bytes(), "test").unwrap();
        Footprint::of(&scenario, &Policy::from_toml(POLICY.as_bytes()).unwrap())
    }

    fn fault(proxy: &str, matcher: &str) -> String {
        format!(
            "fault = {{ proxy = '{proxy}', kind = 'drop', ttl = '1s', match = {{ {matcher} }} }}\n"
        )
    }

    #[test]
    fn runs_overlap_unless_proxies_or_callers_keep_them_apart() {
        for (one, other, overlap) in [
            (("a", ""), ("b", ""), false),
            (("a", ""), ("a", "baggage.user = 'x'"), true),
            (("a", "baggage.user = 'x'"), ("a", "baggage.user = 'y'"), false),
            (("a", "baggage.user = 'x'"), ("a", "baggage.team = 'y'"), true),
            (("a", "header.x-user = 'x'"), ("a", "header.x-user = 'y'"), false),
            (("a", "from = '10.0.0.0/8'"), ("a", "from = '10.1.1.1'"), true),
            (("a", "from = '10.1.1.2'"), ("a", "from = '10.1.1.1'"), false),
            (("a", "host = '*.test'"), ("a", "host = 'x.test'"), true),
            (("a", "host = 'y.test'"), ("a", "host = 'x.test'"), false),
            (("a", "path = '/x'"), ("a", "path = '/y'"), true),
            (("db", "from = '10.1.1.2'"), ("db", "from = '10.1.1.1'"), true),
        ] {
            let [one, other] =
                [one, other].map(|(proxy, matcher)| footprint(&fault(proxy, matcher)));
            assert_eq!(
                [one.overlaps(&other), other.overlaps(&one)],
                [overlap; 2],
                "{one:?} {other:?}"
            );
        }
    }

    #[test]
    fn load_claims_its_way_in_and_shares_the_rate() {
        let with_load = |fault: String, port| {
            footprint(&format!("{fault}load = {{ url = 'http://127.0.0.1:{port}', rate = 60 }}"))
        };
        let through_a = with_load(fault("b", ""), 7001);
        assert!(through_a.overlaps(&footprint(&fault("a", ""))));
        assert!(with_load(fault("a", ""), 80).overlaps(&with_load(fault("b", ""), 80)));
        let [ana, bo] = ["ana", "bo"]
            .map(|user| with_load(fault("b", &format!("baggage.user = '{user}'")), 7001));
        assert!(ana.fits_beside(std::slice::from_ref(&bo), 120.0));
        assert!(!ana.fits_beside(&[bo], 100.0));
        let benchmark =
            footprint("load = { url = 'http://127.0.0.1:81', rate = 1, duration = '1s' }");
        assert!(benchmark.overlaps(&ana));
        assert!(!benchmark.overlaps(&footprint("check = { url = 'http://127.0.0.1:81' }")));
    }

    #[test]
    fn a_condition_claims_the_proxy_that_it_watches() {
        let watching = footprint(
            &(fault("a", "") + "abort_if = { figure = 'failures', proxy = 'b', above = 0 }"),
        );
        assert!(watching.overlaps(&footprint(&fault("b", ""))));
    }
}
