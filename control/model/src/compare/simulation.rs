//! Measures how often a comparison of two 60 s runs is wrong, under seeded noise.
//! `cargo test -p brownout-model simulation -- --nocapture` prints the rates.

use fastrand::Rng;

use super::Change;
use super::significance::change_between;
use crate::Interval;
use crate::latency::typical_second;

const PAIRS: usize = 2_000;
const RATE: usize = 200;

/// The standard deviations of a second's overall level and of its tail, on a logarithmic scale.
struct Noise(f64, f64);

struct RunSimulator {
    rng: Rng,
    /// A pool of seconds to draw from, each with the p50 and p99 of log-normal requests.
    seconds: Vec<[f64; 2]>,
}

fn normal(rng: &mut Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos()
}

impl RunSimulator {
    fn new() -> Self {
        let mut rng = Rng::with_seed(6);
        let second = |_| {
            let mut requests: Vec<f64> =
                (0..RATE).map(|_| 10.0 * (0.4 * normal(&mut rng)).exp()).collect();
            requests.sort_by(f64::total_cmp);
            [requests[RATE / 2 - 1], requests[RATE * 99 / 100 - 1]]
        };
        Self { seconds: (0..2_000).map(second).collect(), rng }
    }

    /// Each second keeps 0.8 of the previous second's noise. One in thirty stalls, and the first
    /// three are slow.
    fn run(&mut self, noise: &Noise, [p50, p99]: [f64; 2]) -> [Interval; 2] {
        let (rng, mut drift) = (&mut self.rng, [0.0; 2]);
        let second = |second| {
            drift = drift
                .map(|last| if second == 0 { normal(rng) } else { 0.8 * last + 0.6 * normal(rng) });
            let level = (noise.0 * drift[0]).exp() * if second < 3 { 2.0 } else { 1.0 };
            let stall_ms = if rng.u8(..30) == 0 { 50.0 + 950.0 * rng.f64() } else { 0.0 };
            let plain = self.seconds[rng.usize(..self.seconds.len())];
            Some([
                plain[0] * level * p50 + (stall_ms - 500.0).max(0.0),
                plain[1] * level * (noise.1 * drift[1]).exp() * p99 + stall_ms,
            ])
        };
        typical_second(&Vec::from_iter((0..60).map(second)), 0).unwrap().1
    }

    /// The share of pairs for which `counts` is true. The second run of each is off by up to 5 %
    /// either way.
    fn share(
        &mut self,
        noise: &Noise,
        shift: [f64; 2],
        counts: impl Fn([Change; 2]) -> bool,
    ) -> f64 {
        let mut pair = || {
            let offset = 0.95 + 0.1 * self.rng.f64();
            let (before, after) =
                (self.run(noise, [1.0; 2]), self.run(noise, shift.map(|shift| shift * offset)));
            [0, 1].map(|which| change_between([before[which], after[which]]))
        };
        (0..PAIRS).filter(|_| counts(pair())).count() as f64 / PAIRS as f64
    }

    fn rates(&mut self, noise: Noise) -> [f64; 3] {
        let rates = [
            self.share(&noise, [1.0, 1.0], |changes| changes != [Change::Unchanged; 2]),
            self.share(&noise, [1.2, 1.0], |[p50, _]| p50 == Change::Regressed),
            self.share(&noise, [1.0, 1.5], |[_, p99]| p99 == Change::Regressed),
        ];
        println!(
            "noise {} and {}: false verdicts, p50 +20% found, p99 +50% found: {rates:?}",
            noise.0, noise.1
        );
        rates
    }
}

#[test]
fn false_verdicts_are_rare_and_real_shifts_are_found() {
    let [false_verdicts, p50, p99] = RunSimulator::new().rates(Noise(0.05, 0.10));
    assert!(false_verdicts <= 0.03 && p50 >= 0.85 && p99 >= 0.90);
}

#[test]
fn twice_the_noise_costs_detection_rather_than_trust() {
    let [false_verdicts, p50, _] = RunSimulator::new().rates(Noise(0.10, 0.20));
    assert!(false_verdicts <= 0.05 && p50 < 0.85);
}
