//! Seeded callers and upstreams, where it is known whether work was done twice. `docs/findings.md`
//! gives the figures that this prints.

mod caller;
mod encoding;
mod run;
mod upstream;

use std::collections::BTreeMap;

use brownout_findings::Load;
use brownout_model::Sureness;
use brownout_policy::findings::{Attempt, FindingKind};
use run::{Run, Visibility};

use crate::traffic::detect;

const CALLERS: u64 = 12_000;

#[derive(Clone, Copy, Debug, Default)]
struct Score {
    callers: u64,
    doubled: u64,
    false_passes: u64,
    false_failures: u64,
    untold: u64,
}

pub fn traffic(seed: u64) -> Vec<Attempt> {
    Run::simulate(seed).attempts
}

#[test]
fn verdicts_agree_with_what_the_upstream_did() {
    let first: u64 = std::env::var("FIRST_SEED").map_or(0, |seed| seed.parse().unwrap());
    let mut scores: BTreeMap<Visibility, Score> = BTreeMap::new();
    for seed in first..first + CALLERS {
        let Run { attempts, front, failures, was_doubled, visibility, description } =
            Run::simulate(seed);
        let load = if front.is_empty() { Load::None } else { Load::AtService };
        let (findings, summary) = detect(attempts, load, &front, failures).conclude();
        let fails = findings.iter().any(|found| {
            (found.kind, found.sureness) == (FindingKind::DoubleWrite, Sureness::Sure)
        });
        let is_untold = !fails && summary.doubt.is_some();
        let score = scores.entry(visibility).or_default();
        score.callers += 1;
        score.doubled += u64::from(was_doubled);
        score.untold += u64::from(is_untold);
        score.false_passes += u64::from(was_doubled && !fails && !is_untold);
        score.false_failures += u64::from(fails && !was_doubled);
        if fails != was_doubled && visibility != Visibility::OnlyANewId {
            println!(
                "seed {seed}: doubled {was_doubled}, fails {fails}, {:?}: {description}",
                summary.doubt
            );
        }
    }
    for (visibility, score) in &scores {
        println!("{visibility:?}: {score:?}");
    }
    let operations_show = || scores.range(..Visibility::OnlyANewId).map(|(_, score)| score);
    let total = |count: fn(&Score) -> u64| operations_show().map(count).sum::<u64>();
    assert!(total(|score| score.callers) >= 10_000);
    assert_eq!(total(|score| score.false_passes), 0);
    assert!(total(|score| score.false_failures) * 1_000 <= total(|score| score.callers));
    let differing = scores[&Visibility::RequestsDiffer];
    assert!(differing.untold * 20 <= differing.callers);
}
