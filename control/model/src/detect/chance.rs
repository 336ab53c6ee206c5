//! How sure it is that repeats are retries, and not identical requests that came by chance.

use std::time::Duration;

use super::history::{Repeats, Signal};
use crate::Sureness;

/// Retries come soon, and chance repeats at any time, so each of these is tested by itself.
const HORIZONS: [Duration; 3] = [Duration::from_millis(100), Duration::from_secs(1), Duration::MAX];
const SURE_BELOW: f64 = 0.000_1;
const LIKELY_BELOW: f64 = 0.002;
/// With hardly any control, more attempts than this could be a steady stream of identical requests.
const PLAUSIBLE_ATTEMPTS: u64 = 12;

/// How many repeats came within each horizon.
#[derive(Default)]
pub(super) struct Gaps([u64; HORIZONS.len()]);

impl Gaps {
    pub fn add(&mut self, gap: Duration) {
        self.0
            .iter_mut()
            .zip(HORIZONS)
            .for_each(|(count, horizon)| *count += u64::from(gap <= horizon));
    }
}

impl Repeats {
    /// `None` if it cannot be told.
    pub fn sureness(&self, signal: &Signal) -> Option<Sureness> {
        let is_usual = signal.seen.count * 2 > signal.occasions;
        self.beyond_chance(signal).max(self.as_one_offs().filter(|_| is_usual))
    }

    /// By Fisher's exact test against the control.
    pub fn beyond_chance(&self, signal: &Signal) -> Option<Sureness> {
        let at = |horizon: usize| {
            tail(
                (signal.gaps.0[horizon], signal.occasions),
                (self.control.gaps.0[horizon], self.control.occasions),
            )
        };
        let chance = (0..HORIZONS.len()).map(at).fold(1.0, f64::min) * HORIZONS.len() as f64;
        [(SURE_BELOW, Sureness::Sure), (LIKELY_BELOW, Sureness::Likely)]
            .into_iter()
            .find_map(|(limit, sureness)| (chance < limit).then_some(sureness))
    }

    /// Operations that ended well, and stayed away.
    pub fn one_offs(&self) -> u64 {
        self.control.occasions - self.control.seen.count + self.settled_after_fault
    }

    /// Operations that were given up, and stayed away while new ones came.
    pub fn moved_on(&self) -> usize {
        self.given_up_at.iter().filter(|last| **last < self.newest_operation_at).count()
    }

    /// Whether the only operations to compare with are hardly more than the suspects themselves.
    pub fn is_thin(&self) -> bool {
        self.one_offs() + (self.moved_on() as u64) < 3
    }

    /// How sure it is that no operation here ever comes twice by itself.
    pub fn as_one_offs(&self) -> Option<Sureness> {
        match (self.one_offs(), self.moved_on()) {
            _ if self.control.seen.count > 0 => None,
            (3.., _) | (_, 10..) => Some(Sureness::Sure),
            (1.., _) | (_, 3..) if self.most_attempts <= PLAUSIBLE_ATTEMPTS => Some(Sureness::Sure),
            (_, 1..) => Some(Sureness::Likely),
            _ => None,
        }
    }
}

/// The chance that at least `hits` of all the repeats fall among the `trials`, if they fall at
/// random among those and the control's.
fn tail((hits, trials): (u64, u64), (control_hits, controls): (u64, u64)) -> f64 {
    if hits == 0
        || u128::from(hits) * u128::from(controls) <= u128::from(control_hits) * u128::from(trials)
    {
        return 1.0;
    }
    let all_hits = hits + control_hits;
    let mut term = (ln_choose(trials, hits) + ln_choose(controls, control_hits)
        - ln_choose(trials + controls, all_hits))
    .exp();
    let mut sum = term;
    for more in hits..trials.min(all_hits) {
        let rest = all_hits - more;
        term *= (trials - more) as f64 * rest as f64
            / ((more + 1) as f64 * (controls - rest + 1) as f64);
        sum += term;
        if term <= sum * 1e-9 {
            break;
        }
    }
    sum
}

fn ln_choose(of: u64, chosen: u64) -> f64 {
    ln_factorial(of) - ln_factorial(chosen) - ln_factorial(of - chosen)
}

/// By Stirling's series, where multiplying out would take long.
fn ln_factorial(n: u64) -> f64 {
    let x = n as f64;
    if n < 20 {
        (2..=n).map(|factor| (factor as f64).ln()).sum()
    } else {
        x * x.ln() - x + (std::f64::consts::TAU * x).ln() / 2.0 + 1.0 / (12.0 * x)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tail_agrees_with_counting() {
        for (ours, control, counted) in [
            ((4, 4), (0, 4), 1.0 / 70.0),
            ((3, 4), (1, 4), 17.0 / 70.0),
            ((1, 1), (1, 999), 0.002),
            ((1, 10), (5, 10), 1.0),
        ] {
            assert!((tail(ours, control) / counted - 1.0).abs() < 1e-5, "{ours:?} {control:?}");
        }
    }
}
