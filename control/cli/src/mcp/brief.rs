//! The API's answers, cut down to what a coding agent acts on.

use brownout_model::compare::{Comparison, Line};
use brownout_model::{Announcement, Figures, Run, RunResult, State};
use brownout_policy::fault::Kind;
use brownout_policy::measure::Verdict;
use brownout_policy::policy_file::Protocol;
use serde::Deserialize;
use serde_json::{Value, json};

/// Of any one list.
const MAX_ITEMS: usize = 20;

pub fn run(run: &Run) -> Value {
    let next = if run.awaits_confirmation() {
        Some(format!(
            "this is production: an owner or an admin has to run `brownout runs confirm {} --as ACCOUNT/NAME`; no tool can",
            run.id
        ))
    } else {
        (!run.status.is_final()).then(|| "call reliability_wait_run".into())
    };
    let mut brief = run.result.as_ref().map_or(json!({}), result);
    let head = json!({
        "run_id": run.id, "kind": run.kind, "status": run.status, "done": run.status.is_final(), "reason": run.reason,
        "scenario": run.scenario.id, "agent": run.executor, "environment": run.environment, "next": next,
    });
    head.as_object().into_iter().flatten().for_each(|(key, value)| brief[key] = value.clone());
    pruned(brief)
}

fn result(result: &RunResult) -> Value {
    let figures = |figures: &Figures| json!({ "requests": figures.requests, "failures": figures.failures, "statuses": figures.statuses, "p50_ms": figures.p50_ms, "p99_ms": figures.p99_ms });
    let (passed, unpassed): (Vec<_>, Vec<_>) =
        result.checks.iter().partition(|check| check.verdict == Verdict::Pass);
    json!({
        "verdict": result.verdict,
        "checks_passed": (!result.checks.is_empty()).then_some(passed.len()),
        "checks_not_passed": some(unpassed, |check| json!({ "name": check.name, "reason": check.reason })),
        "invariants_not_held": some(result.invariants.iter().filter(|invariant| invariant.state != State::Held), |invariant| json!(invariant)),
        "findings": some(&result.findings, |finding| json!({ "kind": finding.kind, "where": finding.place(), "sureness": finding.sureness, "summary": finding.summary, "fix": finding.fix })),
        "faults": some(&result.faults, |fault| json!({ "proxy": fault.proxy, "kind": fault.kind, "hits": fault.hits, "ended_by": fault.ended_by })),
        "load": result.measured.load.as_ref().map(figures),
        "load_trouble": result.load.as_ref().map(|load| &load.trouble),
        "proxy": result.measured.proxy.as_ref().map(figures),
        "objective_untested": result.objective_untested,
        "time_to_breach_ms": result.time_to_breach_ms,
        "time_to_recover_ms": result.time_to_recover_ms,
        "knee": result.knee.as_ref().map(|knee| json!({ "low": knee.low, "high": knee.high, "summary": knee.to_string() })),
        "warnings": result.warnings,
    })
}

pub fn comparison(comparison: &Comparison) -> Value {
    let line = |line: &Line| json!({ "what": line.title(), "change": line.change, "before": line.before, "after": line.after, "note": line.note });
    pruned(json!({
        "verdict": comparison.verdict,
        "lines": some(&comparison.lines, line),
        "lines_left_out": comparison.lines.len().checked_sub(MAX_ITEMS).filter(|more| *more > 0),
        "warnings": comparison.warnings,
    }))
}

pub fn runs(page: &Value) -> Value {
    let run = |run: &Value| {
        pruned(
            json!({ "run_id": run["id"], "status": run["status"], "scenario": run["scenario"], "change": run["started_by"]["change"], "created_at": run["created_at"] }),
        )
    };
    json!({ "runs": some(items(page), run) })
}

pub fn agents(page: &Value) -> Vec<Value> {
    let agent = |agent: &Value| {
        let policy = Announcement::deserialize(&agent["policy"])
            .ok()
            .filter(|_| agent["private"] != true)?;
        let proxies = policy.proxies.iter().map(|proxy| {
            let protocol = Protocol::ALL.into_iter().find(|protocol| protocol.name() == proxy.protocol);
            let is_allowed = |kind: &Kind| policy.faults && protocol.is_some_and(|protocol| kind.works_on(protocol)) && (*kind != Kind::Restart || proxy.allow_restart);
            json!({
                "name": proxy.name, "protocol": proxy.protocol, "url": proxy.url, "max_latency_ms": proxy.max_latency_ms,
                "max_error_share": proxy.max_error_share, "max_fault_ttl_ms": proxy.max_fault_ttl_ms,
                "kinds": Vec::from_iter(Kind::ALL.iter().copied().filter(is_allowed).map(Kind::name)),
            })
        });
        Some(json!({
            "name": agent["name"], "connected": agent["connected"], "environment": policy.environment, "production": policy.production,
            "faults": policy.faults, "load": policy.load, "targets": policy.targets, "max_rate": policy.max_rate,
            "budget_capacity": policy.budget_capacity, "proxies": proxies.collect::<Value>(),
        }))
    };
    items(page).filter_map(agent).collect()
}

fn items(page: &Value) -> impl Iterator<Item = &Value> {
    page["items"].as_array().into_iter().flatten()
}

fn some<T>(items: impl IntoIterator<Item = T>, brief: impl Fn(T) -> Value) -> Value {
    items.into_iter().take(MAX_ITEMS).map(brief).map(pruned).collect()
}

fn pruned(mut json: Value) -> Value {
    json.as_object_mut().into_iter().for_each(|entries| {
        entries.retain(|_, value| !value.is_null() && *value != json!([]) && *value != json!(""))
    });
    json
}
