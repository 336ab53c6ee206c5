//! Cuts the API's responses down to what a coding agent acts on.

use brownout_model::compare::{Comparison, ComparisonLine};
use brownout_model::exploration::{Dependency, ExploredFinding, FrontRequest, TimedCall};
use brownout_model::{ConditionState, Exploration, Figures, ProxyBounds, Run, RunResult};
use brownout_policy::measure::Verdict;
use brownout_runner::agents::ListedAgent;
use brownout_runner::fault_menu::allowed_kinds;
use serde_json::{Value, json};

const MAX_LIST_ITEMS: usize = 20;

pub fn of_run(run: &Run) -> Value {
    let mut summary = run.result.as_ref().map_or(json!({}), of_result);
    summary["run_id"] = json!(run.id);
    summary["kind"] = json!(run.kind);
    summary["status"] = json!(run.status);
    summary["done"] = json!(run.status.is_final());
    summary["reason"] = json!(run.reason);
    summary["scenario"] = json!(run.scenario.id);
    summary["agent"] = json!(run.executor);
    summary["environment"] = json!(run.environment);
    summary["next"] = json!(next_step(run));
    without_empty_fields(summary)
}

fn next_step(run: &Run) -> Option<String> {
    if run.awaits_confirmation() {
        return Some(format!(
            "this is production: an owner or an admin has to run `brownout runs confirm {} --as ACCOUNT/NAME`; no tool can",
            run.id
        ));
    }
    if run.exploration().is_some() {
        return Some("call reliability_get_exploration for the report".into());
    }
    if run.status.is_final() { None } else { Some("call reliability_wait_run".into()) }
}

fn of_result(result: &RunResult) -> Value {
    let (passed, not_passed): (Vec<_>, Vec<_>) =
        result.checks.iter().partition(|check| check.verdict == Verdict::Pass);
    let checks_not_passed =
        short_list(not_passed, |check| json!({ "name": check.name, "reason": check.reason }));
    let not_held =
        result.invariants.iter().filter(|invariant| invariant.state != ConditionState::Held);
    let findings = short_list(&result.findings, |finding| {
        json!({
            "kind": finding.kind,
            "where": finding.place(),
            "sureness": finding.sureness,
            "summary": finding.summary,
            "fix": finding.fix,
        })
    });
    let faults = short_list(&result.faults, |fault| {
        json!({
            "proxy": fault.proxy,
            "kind": fault.kind,
            "hits": fault.hits,
            "ended_by": fault.ended_by,
        })
    });
    let knee = result.knee.as_ref();
    let knee =
        knee.map(|knee| json!({ "low": knee.low, "high": knee.high, "summary": knee.to_string() }));
    json!({
        "verdict": result.verdict,
        "checks_passed": (!result.checks.is_empty()).then_some(passed.len()),
        "checks_not_passed": checks_not_passed,
        "invariants_not_held": short_list(not_held, |invariant| json!(invariant)),
        "findings": findings,
        "exploration": result.exploration.as_deref().map(exploration_overview),
        "faults": faults,
        "load": result.measured.load.as_ref().map(of_figures),
        "load_trouble": result.load.as_ref().map(|load| &load.trouble),
        "proxy": result.measured.proxy.as_ref().map(of_figures),
        "objective_untested": result.objective_untested,
        "time_to_breach_ms": result.time_to_breach_ms,
        "time_to_recover_ms": result.time_to_recover_ms,
        "knee": knee,
        "warnings": result.warnings,
    })
}

fn exploration_overview(exploration: &Exploration) -> Value {
    let found = short_list(&exploration.findings, |finding| {
        json!({
            "kind": finding.kind,
            "dependency": finding.dependency,
            "operation": finding.operation,
            "during": finding.during,
            "fails": finding.fails,
        })
    });
    without_empty_fields(json!({
        "verdict": exploration.verdict,
        "reason": exploration.reason,
        "map_only": exploration.map_only.then_some(true),
        "cases": exploration.cases,
        "found": found,
    }))
}

pub fn of_exploration(exploration: &Exploration) -> Value {
    let left_out = exploration.findings.len().saturating_sub(MAX_LIST_ITEMS);
    without_empty_fields(json!({
        "run_id": exploration.run,
        "verdict": exploration.verdict,
        "reason": exploration.reason,
        "map_only": exploration.map_only.then_some(true),
        "cases": exploration.cases,
        "findings": short_list(&exploration.findings, of_explored_finding),
        "findings_left_out": (left_out > 0).then_some(left_out),
        "dependencies": short_list(&exploration.dependencies, of_dependency),
        "front_requests": short_list(&exploration.front_requests, of_front_request),
        "notes": short_list(&exploration.notes, |note| json!(note)),
    }))
}

fn of_explored_finding(finding: &ExploredFinding) -> Value {
    let of_call = |call: &TimedCall| {
        json!(format!("{} ms, {}: {}", call.at_ms, call.operation, call.outcome))
    };
    let mut summary = json!(finding);
    summary["also_at"] = short_list(&finding.also_at, |site| json!(site));
    summary["timeline"] = json!({
        "fault_free": short_list(&finding.timeline.fault_free, of_call),
        "faulted": short_list(&finding.timeline.faulted, of_call),
    });
    summary
}

fn of_dependency(dependency: &Dependency) -> Value {
    json!({
        "address": dependency.address,
        "protocol": dependency.protocol,
        "tls": dependency.tls,
        "operations": short_list(&dependency.operations, |operation| json!(operation)),
        "untouched": dependency.untouched,
    })
}

fn of_front_request(request: &FrontRequest) -> Value {
    let calls = short_list(&request.calls, |call| {
        json!(format!("{} at {}", call.operation, call.dependency))
    });
    json!({ "operation": request.operation, "calls": calls })
}

fn of_figures(figures: &Figures) -> Value {
    json!({
        "requests": figures.requests,
        "failures": figures.failures,
        "statuses": figures.statuses,
        "p50_ms": figures.p50_ms,
        "p99_ms": figures.p99_ms,
    })
}

pub fn of_comparison(comparison: &Comparison) -> Value {
    let of_line = |line: &ComparisonLine| {
        json!({
            "what": line.title(),
            "change": line.change,
            "before": line.before,
            "after": line.after,
            "note": line.note,
        })
    };
    let left_out = comparison.lines.len().saturating_sub(MAX_LIST_ITEMS);
    without_empty_fields(json!({
        "verdict": comparison.verdict,
        "lines": short_list(&comparison.lines, of_line),
        "lines_left_out": (left_out > 0).then_some(left_out),
        "warnings": comparison.warnings,
    }))
}

pub fn of_run_list(page: &Value) -> Value {
    let runs = short_list(page["items"].as_array().into_iter().flatten(), |run| {
        json!({
            "run_id": run["id"],
            "status": run["status"],
            "scenario": run["scenario"],
            "change": run["started_by"]["change"],
            "created_at": run["created_at"],
        })
    });
    json!({ "runs": runs })
}

pub fn of_agent(agent: &ListedAgent) -> Value {
    let policy = &agent.policy;
    let proxies: Value =
        policy.proxies.iter().map(|proxy| of_proxy(proxy, policy.faults)).collect();
    json!({
        "name": agent.name,
        "connected": agent.is_connected,
        "environment": policy.environment,
        "production": policy.production,
        "faults": policy.faults,
        "load": policy.load,
        "targets": policy.targets,
        "max_rate": policy.max_rate,
        "budget_capacity": policy.budget_capacity,
        "proxies": proxies,
    })
}

fn of_proxy(proxy: &ProxyBounds, allows_faults: bool) -> Value {
    let kinds = if allows_faults { allowed_kinds(proxy) } else { Vec::new() };
    json!({
        "name": proxy.name,
        "protocol": proxy.protocol,
        "url": proxy.url,
        "max_latency_ms": proxy.max_latency_ms,
        "max_error_share": proxy.max_error_share,
        "max_fault_ttl_ms": proxy.max_fault_ttl_ms,
        "kinds": kinds,
    })
}

/// Summarises the first [`MAX_LIST_ITEMS`] items.
fn short_list<T>(items: impl IntoIterator<Item = T>, summarise: impl Fn(T) -> Value) -> Value {
    items.into_iter().take(MAX_LIST_ITEMS).map(summarise).map(without_empty_fields).collect()
}

fn without_empty_fields(mut json: Value) -> Value {
    if let Some(fields) = json.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && *value != json!([]) && *value != json!(""));
    }
    json
}
