//! Compares the statuses of the responses. A 404 counts as a success, so no other line would show
//! one.

use std::collections::{BTreeMap, BTreeSet};

use brownout_policy::measure::Measure;

use super::line::{Change, ComparisonLine, ComparisonSubject};
use super::results::{ResultsBySide, figures_at};
use super::significance::{NO_DIFFERENCE, change_between, share_interval};
use crate::text::status_counts;
use crate::{Figures, RunResult};

/// How many responses had each status.
type StatusCounts = BTreeMap<String, u64>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum StatusClass {
    Served,
    Redirected,
    Refused,
    Failed,
}

/// Returns one line for where the objective is measured, and one for the load if that is elsewhere.
pub(super) fn lines(sides: &ResultsBySide<'_>, warnings: &mut Vec<String>) -> Vec<ComparisonLine> {
    let mut measures = vec![sides[0][0].timeline.measure, Measure::Load];
    measures.dedup();
    measures.into_iter().filter_map(|measure| line(sides, measure, warnings)).collect()
}

pub(super) fn is_mostly_unserved(figures: &Figures) -> bool {
    let refused =
        count_matching(&figures.statuses, |status| status_class(status) == StatusClass::Refused);
    refused.max(figures.failures) > figures.requests / 2
}

fn line(
    sides: &ResultsBySide<'_>,
    measure: Measure,
    warnings: &mut Vec<String>,
) -> Option<ComparisonLine> {
    let [before, after] = sides.each_ref().map(|results| statuses_of_each_run(results, measure));
    let totals = [&before, &after].map(|runs| sum_over_runs(runs));
    let (change, note) = match (before.is_empty(), after.is_empty()) {
        (true, true) => return None,
        (false, false) => match compare_statuses(&[before, after], warnings) {
            // If errors turned into timeouts, only good responses are left, but that is no
            // improvement.
            (Change::Improved, _) if !serves_more(sides, measure) => {
                (Change::Unchanged, "no more of the requests were served".into())
            }
            outcome => outcome,
        },
        (true, false) if never_refused(&sides[0], measure) && has_new_refusals(sides, &after) => {
            (Change::Regressed, "requests were refused, and none was before".into())
        }
        _ => (Change::Unchanged, "not compared, since one side has no statuses".into()),
    };
    let words = totals.each_ref().map(status_counts);
    let [before_statuses, after_statuses] = totals.map(Some);
    Some(ComparisonLine {
        name: Some(format!("at {}", measure.name())),
        before_statuses,
        after_statuses,
        ..ComparisonLine::new(ComparisonSubject::Statuses, change, words, note)
    })
}

/// Leaves out the repeats that have no statuses.
fn statuses_of_each_run(results: &[&RunResult], measure: Measure) -> Vec<StatusCounts> {
    let mut runs = Vec::new();
    for result in results {
        let Some(figures) = figures_at(result, measure) else { continue };
        let mut statuses = figures.statuses.clone();
        // A capacity search overloads the service on purpose, so its failures mean nothing.
        let is_search = result.knee.is_some();
        statuses.retain(|status, count| {
            *count > 0 && !(is_search && status_class(status) == StatusClass::Failed)
        });
        if !statuses.is_empty() {
            runs.push(statuses);
        }
    }
    runs
}

fn compare_statuses(
    sides: &[Vec<StatusCounts>; 2],
    warnings: &mut Vec<String>,
) -> (Change, String) {
    let all: BTreeSet<&str> =
        sides.iter().flatten().flat_map(|run| run.keys()).map(String::as_str).collect();
    let mut risen = Vec::new();
    for status in all {
        if change_in_share(sides, |other| other == status) == Change::Regressed {
            risen.push(status);
        }
    }
    let has_more_refusals = risen.iter().any(|status| status_class(status) == StatusClass::Refused);
    let unserved = change_in_share(sides, |status| status_class(status) != StatusClass::Served);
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

fn serves_more(sides: &ResultsBySide<'_>, measure: Measure) -> bool {
    let unserved_and_all = |figures: &Figures| {
        let served =
            count_matching(&figures.statuses, |status| status_class(status) == StatusClass::Served);
        (figures.requests.saturating_sub(served) as f64, figures.requests.max(1) as f64)
    };
    let unserved = sides.each_ref().map(|results| {
        let figures = results.iter().filter_map(|result| figures_at(result, measure));
        share_interval(&Vec::from_iter(figures.map(unserved_and_all)))
    });
    let is_complete_swing = unserved[0].value == 1.0 && unserved[1].value == 0.0;
    is_complete_swing || change_between(unserved) == Change::Improved
}

/// Returns `Regressed` if the share of the counted statuses rose, by the same rule as for failures.
fn change_in_share(sides: &[Vec<StatusCounts>; 2], is_counted: impl Fn(&str) -> bool) -> Change {
    let part_and_whole = |run: &StatusCounts| {
        (count_matching(run, &is_counted) as f64, count_matching(run, |_| true) as f64)
    };
    let [before, after] =
        sides.each_ref().map(|runs| Vec::from_iter(runs.iter().map(part_and_whole)));
    let is_worse_than_all = |run: &&(f64, f64)| {
        before.iter().all(|old| {
            change_between([share_interval(&[*old]), share_interval(&[**run])]) == Change::Regressed
        })
    };
    let shares = [share_interval(&before), share_interval(&after)];
    // A change from none to all is not chance, however few the requests are.
    let is_complete_swing = shares[0].value == 0.0 && shares[1].value == 1.0;
    if is_complete_swing || after.iter().filter(is_worse_than_all).count() >= 2 {
        Change::Regressed
    } else {
        change_between(shares)
    }
}

/// A stored run may lack its statuses, but it still names the first 4xx or 5xx that its load got.
fn never_refused(results: &[&RunResult], measure: Measure) -> bool {
    let had_no_trouble = |result: &&RunResult| {
        result.load.as_ref().is_some_and(|load| load.trouble.is_none())
            && figures_at(result, measure).is_some_and(|figures| figures.requests > 0)
    };
    measure == Measure::Load && results.iter().all(had_no_trouble)
}

fn has_new_refusals(sides: &ResultsBySide<'_>, after: &[StatusCounts]) -> bool {
    let all_served = |result: &&RunResult| {
        let requests = result.measured.load.as_ref()?.requests;
        Some(StatusCounts::from([("200".into(), requests)]))
    };
    let before = sides[0].iter().filter_map(all_served).collect();
    change_in_share(&[before, after.to_vec()], |status| {
        status_class(status) == StatusClass::Refused
    }) == Change::Regressed
}

fn status_class(status: &str) -> StatusClass {
    match status.parse::<u16>() {
        Ok(..300 | 304) => StatusClass::Served,
        Ok(300..400) => StatusClass::Redirected,
        Ok(429 | 500..) => StatusClass::Failed,
        Ok(_) => StatusClass::Refused,
        Err(_) if status == "ok" => StatusClass::Served,
        Err(_) => StatusClass::Failed,
    }
}

fn count_matching(statuses: &StatusCounts, is_counted: impl Fn(&str) -> bool) -> u64 {
    let counted = statuses.iter().filter(|(status, _)| is_counted(status));
    counted.fold(0, |sum, (_, count)| count.saturating_add(sum))
}

fn sum_over_runs(runs: &[StatusCounts]) -> StatusCounts {
    let mut total = StatusCounts::new();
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
        (compare_statuses(&[run(before), run(after)], &mut warnings).0, warnings.len())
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
