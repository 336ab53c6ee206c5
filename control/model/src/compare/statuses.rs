//! Shifts in the statuses of the answers. A 404 counts as a success, so no other line shows them.

use std::collections::{BTreeMap, BTreeSet};

use brownout_policy::measure::Measure;

use super::figures::{NO_DIFFERENCE, figures_at, judge, share};
use super::{Change, Line, Sides, Subject};
use crate::text::status_counts;
use crate::{Figures, RunResult};

/// How many answers had each status.
type Statuses = BTreeMap<String, u64>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Served,
    Redirected,
    Refused,
    Failed,
}

/// One line for where the figures are compared, and one for the load if that is another place.
pub(super) fn lines(sides: &Sides<'_>, warnings: &mut Vec<String>) -> Vec<Line> {
    let mut places = vec![sides[0][0].timeline.measure, Measure::Load];
    places.dedup();
    places.into_iter().filter_map(|place| line(sides, place, warnings)).collect()
}

pub(super) fn is_mostly_unserved(figures: &Figures) -> bool {
    let refused = count(&figures.statuses, |status| class(status) == Class::Refused);
    refused.max(figures.failures) > figures.requests / 2
}

fn line(sides: &Sides<'_>, place: Measure, warnings: &mut Vec<String>) -> Option<Line> {
    let [before, after] = sides.each_ref().map(|results| answers(results, place));
    let totals = [&before, &after].map(|runs| total(runs));
    let (change, note) = match (before.is_empty(), after.is_empty()) {
        (true, true) => return None,
        (false, false) => match shift(&[before, after], warnings) {
            // Errors that turned into timeouts leave only good answers, and that is no gain.
            (Change::Improved, _) if !serves_more(sides, place) => {
                (Change::Unchanged, "no more of the requests were served".into())
            }
            shift => shift,
        },
        (true, false) if never_refused(&sides[0], place) && has_new_refusals(sides, &after) => {
            (Change::Regressed, "requests were refused, and none was before".into())
        }
        _ => (Change::Unchanged, "not compared, since one side has no statuses".into()),
    };
    let words = totals.each_ref().map(status_counts);
    let [before_statuses, after_statuses] = totals.map(Some);
    Some(Line {
        name: Some(format!("at {}", place.name())),
        before_statuses,
        after_statuses,
        ..Line::new(Subject::Statuses, change, words, note)
    })
}

/// Those of each repeat that has any.
fn answers(results: &[&RunResult], place: Measure) -> Vec<Statuses> {
    let mut runs = Vec::new();
    for result in results {
        let Some(figures) = figures_at(result, place) else { continue };
        let mut statuses = figures.statuses.clone();
        // A search overloads the service on purpose, so its failures say nothing.
        let is_search = result.knee.is_some();
        statuses
            .retain(|status, count| *count > 0 && !(is_search && class(status) == Class::Failed));
        if !statuses.is_empty() {
            runs.push(statuses);
        }
    }
    runs
}

fn shift(sides: &[Vec<Statuses>; 2], warnings: &mut Vec<String>) -> (Change, String) {
    let all: BTreeSet<&str> =
        sides.iter().flatten().flat_map(|run| run.keys()).map(String::as_str).collect();
    let mut risen = Vec::new();
    for status in all {
        if change_in(sides, |other| other == status) == Change::Regressed {
            risen.push(status);
        }
    }
    let has_more_refusals = risen.iter().any(|status| class(status) == Class::Refused);
    let unserved = change_in(sides, |status| class(status) != Class::Served);
    let change = if has_more_refusals { Change::Regressed } else { unserved };
    let note = match (change, risen.join(", ")) {
        (Change::Unchanged, risen) if risen.is_empty() => NO_DIFFERENCE.into(),
        (Change::Regressed, risen) if risen.is_empty() => "fewer answers were a 2xx".into(),
        (Change::Improved, risen) if risen.is_empty() => "more answers were a 2xx".into(),
        (_, risen) => format!("more answers had status {risen}"),
    };
    if change == Change::Unchanged && !risen.is_empty() {
        warnings.push(format!("{note}, in place of others that are no better or worse"));
    }
    (change, note)
}

fn serves_more(sides: &Sides<'_>, place: Measure) -> bool {
    let unserved_and_all = |figures: &Figures| {
        let served = count(&figures.statuses, |status| class(status) == Class::Served);
        (figures.requests.saturating_sub(served) as f64, figures.requests.max(1) as f64)
    };
    let unserved = sides.each_ref().map(|results| {
        let figures = results.iter().filter_map(|result| figures_at(result, place));
        share(&Vec::from_iter(figures.map(unserved_and_all)))
    });
    let is_total = unserved[0].value == 1.0 && unserved[1].value == 0.0;
    is_total || judge(unserved) == Change::Improved
}

/// `Regressed` if the share of these statuses rose, by the rule for the share of failures.
fn change_in(sides: &[Vec<Statuses>; 2], is_counted: impl Fn(&str) -> bool) -> Change {
    let part_and_whole =
        |run: &Statuses| (count(run, &is_counted) as f64, count(run, |_| true) as f64);
    let [before, after] =
        sides.each_ref().map(|runs| Vec::from_iter(runs.iter().map(part_and_whole)));
    let is_worse_than_all = |run: &&(f64, f64)| {
        before.iter().all(|old| judge([share(&[*old]), share(&[**run])]) == Change::Regressed)
    };
    let shares = [share(&before), share(&after)];
    // From none to all is no matter of chance, however few the requests.
    let is_total = shares[0].value == 0.0 && shares[1].value == 1.0;
    if is_total || after.iter().filter(is_worse_than_all).count() >= 2 {
        Change::Regressed
    } else {
        judge(shares)
    }
}

/// A run that was saved without its statuses still names the first 4xx or 5xx that its load got.
fn never_refused(results: &[&RunResult], place: Measure) -> bool {
    let had_no_trouble = |result: &&RunResult| {
        result.load.as_ref().is_some_and(|load| load.trouble.is_none())
            && figures_at(result, place).is_some_and(|figures| figures.requests > 0)
    };
    place == Measure::Load && results.iter().all(had_no_trouble)
}

fn has_new_refusals(sides: &Sides<'_>, after: &[Statuses]) -> bool {
    let all_served = |result: &&RunResult| {
        let requests = result.measured.load.as_ref()?.requests;
        Some(Statuses::from([("200".into(), requests)]))
    };
    let before = sides[0].iter().filter_map(all_served).collect();
    change_in(&[before, after.to_vec()], |status| class(status) == Class::Refused)
        == Change::Regressed
}

fn class(status: &str) -> Class {
    match status.parse::<u16>() {
        Ok(..300 | 304) => Class::Served,
        Ok(300..400) => Class::Redirected,
        Ok(429 | 500..) => Class::Failed,
        Ok(_) => Class::Refused,
        Err(_) if status == "ok" => Class::Served,
        Err(_) => Class::Failed,
    }
}

fn count(statuses: &Statuses, is_counted: impl Fn(&str) -> bool) -> u64 {
    let counted = statuses.iter().filter(|(status, _)| is_counted(status));
    counted.fold(0, |sum, (_, count)| count.saturating_add(sum))
}

fn total(runs: &[Statuses]) -> Statuses {
    let mut total = Statuses::new();
    for (status, count) in runs.iter().flatten() {
        let sum = total.entry(status.clone()).or_default();
        *sum = sum.saturating_add(*count);
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(before: &[(&str, u64)], after: &[(&str, u64)]) -> (Change, usize) {
        let run = |counts: &[(&str, u64)]| {
            vec![counts.iter().map(|(status, count)| (status.to_string(), *count)).collect()]
        };
        let mut warnings = Vec::new();
        (shift(&[run(before), run(after)], &mut warnings).0, warnings.len())
    }

    #[test]
    fn more_refusals_or_fewer_answers_that_were_served_are_a_regression() {
        for (before, after) in [
            (&[("200", 3)][..], &[("404", 3)][..]),
            (&[("200", 300)], &[("200", 100), ("401", 200)]),
            (&[("200", 300)], &[("200", 280), ("403", 20)]),
            (&[("200", 300)], &[("302", 300)]),
            (&[("200", 200), ("404", 100)], &[("200", 200), ("401", 100)]),
            (&[("200", 200), ("500", 100)], &[("200", 200), ("400", 100)]),
            (&[("ok", 300)], &[("ok", 100), ("not_found", 200)]),
        ] {
            assert_eq!(change(before, after), (Change::Regressed, 0), "{before:?} to {after:?}");
        }
    }

    #[test]
    fn chance_is_no_change_and_a_shift_among_equals_is_a_warning() {
        let usual = [("200", 270), ("404", 30)];
        assert_eq!(change(&usual, &[("200", 260), ("404", 40)]), (Change::Unchanged, 0));
        assert_eq!(change(&[("200", 300)], &[("200", 299), ("404", 1)]), (Change::Unchanged, 0));
        assert_eq!(change(&[("200", 300)], &[("204", 300)]), (Change::Unchanged, 1));
        assert_eq!(change(&usual, &[("200", 300)]), (Change::Improved, 0));
    }
}
