//! Tests the detector against seeded clients and upstreams, for which it is known whether work was
//! done twice. `docs/findings.md` gives the figures that a full run prints.

mod caller;
mod encoding;
mod run;
mod upstream;

use std::collections::BTreeMap;

use brownout_findings::LoadTarget;
use brownout_model::Sureness;
use brownout_policy::findings::{Attempt, FindingKind};
use run::{Run, Visibility};

use crate::size::is_full_size;
use crate::traffic::detect;

const FULL_CALLERS: u64 = 12_000;
const QUICK_CALLERS: u64 = 600;

#[derive(Clone, Copy, Debug, Default)]
struct Score {
    callers: u64,
    doubled: u64,
    false_passes: u64,
    false_failures: u64,
    undetermined: u64,
}

pub fn traffic(seed: u64) -> Vec<Attempt> {
    Run::simulate(seed).attempts
}

#[test]
fn verdicts_agree_with_what_the_upstream_did() {
    let first: u64 = std::env::var("FIRST_SEED").map_or(0, |seed| seed.parse().unwrap());
    let mut scores: BTreeMap<Visibility, Score> = BTreeMap::new();
    let callers = if is_full_size() { FULL_CALLERS } else { QUICK_CALLERS };
    for seed in first..first + callers {
        let Run { attempts, load_times, failures, was_doubled, visibility, description } =
            Run::simulate(seed);
        let load = if load_times.is_empty() { LoadTarget::None } else { LoadTarget::Service };
        let (findings, summary) = detect(attempts, load, &load_times, failures).conclude();
        let fails = findings.iter().any(|found| {
            (found.kind, found.sureness) == (FindingKind::DoubleWrite, Sureness::Sure)
        });
        let is_undetermined = !fails && summary.undetermined(FindingKind::DoubleWrite).is_some();
        let score = scores.entry(visibility).or_default();
        score.callers += 1;
        score.doubled += u64::from(was_doubled);
        score.undetermined += u64::from(is_undetermined);
        score.false_passes += u64::from(was_doubled && !fails && !is_undetermined);
        score.false_failures += u64::from(fails && !was_doubled);
        if fails != was_doubled && visibility != Visibility::OnlyANewId {
            println!(
                "seed {seed}: doubled {was_doubled}, fails {fails}, {:?}: {description}",
                summary.undetermined(FindingKind::DoubleWrite)
            );
        }
    }
    for (visibility, score) in &scores {
        println!("{visibility:?}: {score:?}");
    }
    let operations_show = || scores.range(..Visibility::OnlyANewId).map(|(_, score)| score);
    let total = |count: fn(&Score) -> u64| operations_show().map(count).sum::<u64>();
    let judged = total(|score| score.callers);
    assert!(judged * 6 >= callers * 5);
    assert_eq!(total(|score| score.false_passes), 0);
    assert!(total(|score| score.false_failures) <= most_allowed(judged, 1_000));
    let differing = scores[&Visibility::RequestsDiffer];
    assert!(differing.undetermined <= most_allowed(differing.callers, 20));
}

/// The bound for something that may happen to one caller in `one_in`. A full run must keep to that
/// rate. A quick run is a small sample, so it is allowed three standard deviations more.
fn most_allowed(callers: u64, one_in: u64) -> u64 {
    if is_full_size() {
        return callers / one_in;
    }
    let expected = callers as f64 / one_in as f64;
    (expected + 3.0 * expected.sqrt()).ceil() as u64
}
