//! Arranges an exploration as an outline: its findings, its map, and its cases.

use brownout_model::Exploration;
use brownout_model::exploration::{CallSite, CaseOutcome, CaseResult, ExploredFinding, TimedCall};
use brownout_policy::counted;
use brownout_policy::measure::Verdict;

use crate::outline::{Outline, Section};
use crate::words::{format_duration, printable};

/// Each column of the table of cases: its heading, its kind of fault, and whether that persists.
const FAULT_COLUMNS: [(&str, &str, bool); 11] = [
    ("lost answer", "drop_answer", false),
    ("redelivery", "duplicate", false),
    ("error", "error", false),
    ("errors", "error", true),
    ("cut", "drop", false),
    ("cuts", "drop", true),
    ("stall", "latency", false),
    ("restart", "restart", false),
    ("refusal", "refuse", false),
    ("slow connect", "connect_delay", false),
    ("certificate", "bad_certificate", false),
];

/// `run_id` is that of the run which keeps the report.
pub(crate) fn outline(exploration: &Exploration, run_id: Option<&str>) -> Outline {
    let mut sections = Vec::from_iter(exploration.findings.iter().flat_map(finding));
    sections.extend([dependencies(exploration), front_requests(exploration)]);
    if !exploration.map_only {
        sections.push(cases(&exploration.call_sites));
    }
    sections.push(notes(exploration));
    sections.retain(|section| !section.rows.is_empty());
    let counts = exploration.cases;
    let done = if exploration.map_only {
        "no fault was injected".into()
    } else {
        format!("{} of {} run", counts.run, counted(counts.planned.into(), "case"))
    };
    let sites =
        exploration.call_sites.iter().filter(|site| site.operation != "any connection").count();
    let stored = run_id.map(|id| format!(", {id}")).unwrap_or_default();
    Outline {
        headline: match exploration.verdict {
            Verdict::Pass if exploration.map_only => "MAP",
            Verdict::Pass => "PASS",
            Verdict::Fail => "FAIL",
            Verdict::Inconclusive => "INCONCLUSIVE",
        },
        name: "explore".into(),
        reason: exploration.reason.as_deref().map(printable),
        provenance: format!(
            "{}, {done}, in {}{stored}",
            counted(sites as u64, "call site"),
            format_duration(exploration.duration_ms)
        ),
        sections,
    }
}

pub(crate) fn finding_title(finding: &ExploredFinding) -> String {
    format!(
        "{}: {} at {}, during {}",
        finding.kind.name(),
        finding.operation,
        finding.dependency,
        finding.during
    )
}

fn finding(finding: &ExploredFinding) -> [Section; 2] {
    let mut rows = vec![
        ["done".into(), finding.injected.clone()],
        ["seen".into(), finding.summary.clone()],
        [finding.sureness.name().into(), finding.basis.clone()],
        ["also at".into(), finding.also_at.join("; ")],
        ["fix".into(), finding.fix.clone()],
        ["reproduce".into(), finding.reproduce.clone()],
    ];
    rows.retain(|[_, text]| !text.is_empty());
    let title = finding_title(finding) + if finding.fails { " (fails)" } else { "" };

    let (usual, faulted) = (&finding.timeline.fault_free, &finding.timeline.faulted);
    let cell = |call: Option<&TimedCall>| {
        call.map(|call| format!("{} ms, {} → {}", call.at_ms, call.operation, call.outcome))
            .unwrap_or_default()
    };
    let mut timeline = vec![["without the fault".into(), "with it".into()]];
    timeline.extend(
        (0..usual.len().max(faulted.len()))
            .map(|index| [cell(usual.get(index)), cell(faulted.get(index))]),
    );
    [
        Section { is_alarm: true, ..Section::labelled(&title, &rows) },
        Section::headed("Its calls", &timeline),
    ]
}

fn dependencies(exploration: &Exploration) -> Section {
    let mut rows = vec![["address", "protocol", "called by", "operations"].map(String::from)];
    for dependency in &exploration.dependencies {
        let protocol =
            format!("{}{}", dependency.protocol, if dependency.tls { ", TLS" } else { "" });
        let operations = if dependency.operations.is_empty() {
            "none can be read".into()
        } else {
            dependency.operations.join(", ")
        };
        rows.push([
            dependency.address.clone(),
            protocol,
            dependency.callers.join(", "),
            operations,
        ]);
    }
    Section::headed("Dependencies", &rows)
}

fn front_requests(exploration: &Exploration) -> Section {
    let mut rows = vec![["during", "calls", "at"].map(String::from)];
    let mut add = |during: &str, calls: Vec<(&String, &String)>| {
        if calls.is_empty() {
            rows.push([during.into(), "nothing".into(), String::new()]);
        }
        for (index, (operation, dependency)) in calls.into_iter().enumerate() {
            rows.push([
                if index == 0 { during.into() } else { String::new() },
                operation.clone(),
                dependency.clone(),
            ]);
        }
    };
    for request in &exploration.front_requests {
        add(
            &request.operation,
            request.calls.iter().map(|call| (&call.operation, &call.dependency)).collect(),
        );
    }
    for during in ["the command", "background work"] {
        let sites = exploration
            .call_sites
            .iter()
            .filter(|site| site.during == during && site.operation != "any connection");
        let calls = Vec::from_iter(sites.map(|site| (&site.operation, &site.dependency)));
        if !calls.is_empty() {
            add(during, calls);
        }
    }
    // The table of cases shows the same, with more.
    rows.truncate(if exploration.map_only || exploration.cases.planned == 0 {
        usize::MAX
    } else {
        0
    });
    Section::headed("Who calls whom", &rows)
}

fn cases(sites: &[CallSite]) -> Section {
    let is_in = |case: &CaseResult, (_, fault, persistent): &(&str, &str, bool)| {
        case.fault == *fault && case.persistent == *persistent
    };
    let is_used = |column: &&(&str, &str, bool)| {
        sites.iter().flat_map(|site| &site.cases).any(|case| is_in(case, column))
    };
    let columns = Vec::from_iter(FAULT_COLUMNS.iter().filter(is_used));
    let heading =
        ["during", "call", "at"].into_iter().chain(columns.iter().map(|(heading, ..)| *heading));
    let mut rows = vec![Vec::from_iter(heading.map(String::from))];
    for site in sites.iter().filter(|_| !columns.is_empty()) {
        let mut row = vec![site.during.clone(), site_name(site), site.dependency.clone()];
        for column in &columns {
            let case = site.cases.iter().find(|case| is_in(case, column));
            row.push(case.map_or(
                if site.not_tried.is_some() { "varies" } else { "-" }.into(),
                describe_outcome,
            ));
        }
        rows.push(row);
    }
    Section::headed("Call sites and faults", &rows)
}

pub(crate) fn site_name(site: &CallSite) -> String {
    if site.position > 1 {
        format!("{} #{}", site.operation, site.position)
    } else {
        site.operation.clone()
    }
}

pub(crate) fn describe_outcome(case: &CaseResult) -> String {
    match case.outcome {
        CaseOutcome::Found => {
            Vec::from_iter(case.findings.iter().map(|kind| kind.name())).join(", ")
        }
        CaseOutcome::Held => "held".into(),
        CaseOutcome::Undetermined => "cannot tell".into(),
        CaseOutcome::Missed => "missed".into(),
        CaseOutcome::Implied => "implied".into(),
        CaseOutcome::NotTried => "not tried".into(),
    }
}

fn notes(exploration: &Exploration) -> Section {
    let mut rows =
        Vec::from_iter(exploration.notes.iter().map(|note| ["note".into(), note.clone()]));
    for dependency in &exploration.dependencies {
        rows.extend(
            dependency.untouched.iter().map(|why| [dependency.address.clone(), why.clone()]),
        );
    }
    for site in exploration.call_sites.iter().filter(|_| !exploration.map_only) {
        let mut add = |label: String, text: String| {
            let row = [label, text];
            if rows.iter().all(|[_, known]| *known != row[1]) {
                rows.push(row);
            }
        };
        if let Some(why) = &site.not_tried {
            add("varies".into(), format!("not tried, because {why}"));
        }
        for case in &site.cases {
            match (case.outcome, &case.note) {
                (CaseOutcome::Missed, _) => {
                    add("missed".into(), "the fault did not hit that call, in two runs".into())
                }
                (CaseOutcome::Implied | CaseOutcome::Undetermined, Some(note)) => {
                    add(describe_outcome(case), note.clone())
                }
                (_, Some(note)) => add(site_name(site), note.clone()),
                (_, None) => {}
            }
        }
    }
    Section::labelled("Notes", &rows)
}
