//! Fisher's exact test, one-sided.

/// The probability that at least `hits` of all repeats fall among the `trials`, if repeats fall at
/// random among those and the controls.
pub(super) fn p_value((hits, trials): (u64, u64), (control_hits, controls): (u64, u64)) -> f64 {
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

/// Uses Stirling's series where multiplying out would take long.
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
            assert!((p_value(ours, control) / counted - 1.0).abs() < 1e-5, "{ours:?} {control:?}");
        }
    }
}
