//! The one place that decides what live faults do to a request or a connection.

use std::time::Duration;

use smallvec::SmallVec;

use super::definition::Direction;

use super::scheduled::Fault;
use crate::Share;

/// A live fault, as the data plane holds it.
pub trait Candidate {
    /// Proof that one of the fault's hits is reserved.
    type Claim;

    fn fault(&self) -> &Fault;
    /// Whether the fault has neither ended nor used up its `count`.
    fn is_open(&self) -> bool;
    /// Reserves one hit. Returns `None` if another shard just took the last one.
    fn claim(&self) -> Option<Self::Claim>;
}

/// What is to happen to one request.
#[derive(Debug)]
pub struct Decision<C> {
    pub delays: SmallVec<[Delay<C>; 1]>,
    /// The throttles and slices that were drawn.
    pub pacing_faults: Vec<C>,
    /// The fault that was drawn to break the request. There is at most one.
    pub breaking_fault: Option<C>,
}

#[derive(Debug)]
pub struct Delay<C> {
    pub claim: C,
    pub length: Duration,
    pub direction: Direction,
}

impl<C> Decision<C> {
    /// Whether the request passes untouched.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.delays.is_empty() && self.pacing_faults.is_empty() && self.breaking_fault.is_none()
    }
}

impl<C> Default for Decision<C> {
    fn default() -> Self {
        Self { delays: SmallVec::new(), pacing_faults: Vec::new(), breaking_fault: None }
    }
}

/// One draw chooses among the faults that break a request, so their shares add exactly. Each fault
/// that slows it has a draw of its own.
///
/// A request that matches nothing uses no randomness and claims nothing.
#[inline]
pub fn decide_among<F: Candidate>(
    faults: &[F],
    applies: impl Fn(&Fault) -> bool,
    random: &mut fastrand::Rng,
) -> Decision<F::Claim> {
    let mut decision = Decision::default();
    let mut breakers: SmallVec<[&F; 4]> = SmallVec::new();
    for candidate in faults {
        let fault = candidate.fault();
        if !applies(fault) || !candidate.is_open() {
            continue;
        }
        if fault.effect.kind().breaks() {
            breakers.push(candidate);
        } else if let Some(direction) = fault.effect.slows()
            && random_ppm(random) < fault.share.ppm()
            && let Some(claim) = candidate.claim()
        {
            match fault.effect.sample_delay(random) {
                Some(length) => decision.delays.push(Delay { claim, length, direction }),
                None => decision.pacing_faults.push(claim),
            }
        }
    }
    if !breakers.is_empty() {
        decision.breaking_fault = choose_breaker(&mut breakers, random_ppm(random));
    }
    decision
}

/// Draws whether `fault` applies to a connection that has no requests.
///
/// `escaped_ppm` is the sum of the shares of the live breaking faults that this connection has
/// already escaped. Leaving that part out of the draw makes the shares add exactly here too.
pub fn draw(fault: &Fault, escaped_ppm: u32, random: &mut fastrand::Rng) -> bool {
    let remaining_ppm = if fault.effect.kind().breaks() {
        Share::MILLION.saturating_sub(escaped_ppm)
    } else {
        Share::MILLION
    };
    fault.share != Share::NONE && random.u32(0..remaining_ppm.max(1)) < fault.share.ppm()
}

fn random_ppm(random: &mut fastrand::Rng) -> u32 {
    random.u32(0..Share::MILLION)
}

fn choose_breaker<F: Candidate>(breakers: &mut [&F], drawn_ppm: u32) -> Option<F::Claim> {
    // A small `count` is exempt from the bound, so shares can add to more than the whole.
    // Counted faults go first: they soon step aside, while the others would starve them.
    breakers.sort_by_key(|candidate| candidate.fault().count.is_none());
    let mut start = 0;
    for candidate in breakers {
        let end = start + candidate.fault().share.ppm();
        if drawn_ppm >= end {
            start = end;
        } else if let Some(claim) = candidate.claim() {
            return Some(claim);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::fault::{Peers, RequestView};
    use crate::scenario::Scenario;

    fn decide(
        faults: &[Live],
        request: &Request,
        random: &mut fastrand::Rng,
    ) -> Decision<&'static str> {
        decide_among(faults, |fault| fault.matcher.matches(request, &Peers::default()), random)
    }

    struct Live(Fault, Cell<u64>);

    impl Candidate for Live {
        type Claim = &'static str;

        fn fault(&self) -> &Fault {
            &self.0
        }
        fn is_open(&self) -> bool {
            self.0.count.is_none_or(|count| self.1.get() < count)
        }
        fn claim(&self) -> Option<Self::Claim> {
            self.1.set(self.1.get() + 1);
            Some(self.0.effect.kind().name())
        }
    }

    struct Request(&'static str, &'static str);

    impl RequestView for Request {
        fn method(&self) -> &str {
            self.0
        }
        fn path(&self) -> &str {
            self.1
        }
        fn header_values(&self, name: &str) -> impl Iterator<Item = &[u8]> {
            (name == "x-tenant").then_some(&b"a"[..]).into_iter()
        }
    }

    fn live(faults: &[&str]) -> Vec<Live> {
        let text: String =
            faults.iter().map(|rest| format!("[[fault]]\nproxy='p'\nttl='1s'\n{rest}\n")).collect();
        let scenario = Scenario::from_toml(text.as_bytes(), "test").unwrap();
        scenario.faults.into_iter().map(|fault| Live(fault, Cell::new(0))).collect()
    }

    fn breakers(faults: &[Live], seed: u64, requests: usize) -> Vec<Option<&'static str>> {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..requests)
            .map(|_| decide(faults, &Request("GET", "/"), &mut random).breaking_fault)
            .collect()
    }

    #[test]
    fn breaking_shares_add_exactly_and_delays_draw_alone() {
        let faults = live(&[
            "kind='drop'\nshare=0.3",
            "kind='error'\nshare=0.7",
            "kind='latency'\ndelay='1s'\nshare=0.5",
        ]);
        assert!(breakers(&faults, 1, 10_000).iter().all(Option::is_some));
        assert!((2_850..3_150).contains(&faults[0].1.get()));
        assert!((4_850..5_150).contains(&faults[2].1.get()));
    }

    #[test]
    fn shares_add_exactly_for_connections_too() {
        let faults = live(&[
            "kind='drop'\nshare=0.5",
            "kind='drop_answer'\nshare=0.5",
            "kind='drop'\nshare=0",
        ]);
        let mut random = fastrand::Rng::with_seed(1);
        let first = (0..10_000).filter(|_| draw(&faults[0].0, 0, &mut random)).count();
        assert!((4_850..5_150).contains(&first));
        assert!((0..1_000).all(|_| draw(&faults[1].0, 500_000, &mut random)));
        assert!(!draw(&faults[2].0, 1_000_000, &mut random));
    }

    #[test]
    fn a_seed_repeats_and_another_diverges() {
        let faults = live(&["kind='drop'\nshare=0.5"]);
        assert_eq!(breakers(&faults, 7, 100), breakers(&faults, 7, 100));
        assert_ne!(breakers(&faults, 7, 100), breakers(&faults, 8, 100));
    }

    #[test]
    fn counted_faults_take_their_turn_before_an_endless_one() {
        let faults = live(&["kind='error'", "kind='drop'\ncount=1", "kind='drop_answer'\ncount=1"]);
        assert_eq!(breakers(&faults, 1, 4), ["drop", "drop_answer", "error", "error"].map(Some));
    }

    #[test]
    fn every_condition_of_a_match_must_hold() {
        let faults = live(&[
            "kind='drop'\nmatch={method='post', path_prefix='/pay', header={X-Tenant='a'}}",
        ]);
        let hit = |request| {
            decide(&faults, &request, &mut fastrand::Rng::with_seed(1)).breaking_fault.is_some()
        };
        assert!(hit(Request("POST", "/pay/1")));
        assert!(!hit(Request("GET", "/pay/1")));
        assert!(!hit(Request("POST", "/cart")));
    }

    #[test]
    fn delays_given_as_percentiles_have_those_percentiles() {
        let faults = live(&["kind='latency'\np50='20ms'\np99='400ms'"]);
        let mut random = fastrand::Rng::with_seed(1);
        let mut delays: Vec<Duration> = (0..100_000)
            .map(|_| decide(&faults, &Request("GET", "/"), &mut random).delays[0].length)
            .collect();
        delays.sort();
        assert!(
            (19..=20).contains(&delays[50_000].as_millis())
                && (380..420).contains(&delays[99_000].as_millis())
        );
    }

    #[test]
    fn jitter_spreads_a_delay_both_ways() {
        let faults = live(&["kind='latency'\ndelay='100ms'\njitter='20ms'"]);
        let mut random = fastrand::Rng::with_seed(1);
        let millis: Vec<u128> = (0..1_000)
            .map(|_| {
                decide(&faults, &Request("GET", "/"), &mut random).delays[0].length.as_millis()
            })
            .collect();
        assert_eq!((millis.iter().min(), millis.iter().max()), (Some(&80), Some(&119)));
    }
}
