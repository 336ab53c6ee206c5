//! Rates how much harm a run could do, so that the riskiest is read first. The rating guides and never decides.

use std::collections::BTreeSet;

use brownout_model::Run;
use brownout_policy::counted;
use brownout_policy::fault::Fault;
use brownout_policy::scenario::Scenario;
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
pub(crate) struct Risk {
    /// `low`, `medium` or `high`.
    level: &'static str,
    /// The sum of the factors' points.
    pub points: u8,
    factors: Vec<RiskFactor>,
}

#[derive(Serialize, ToSchema)]
struct RiskFactor {
    /// `environment`, `share`, `price` or `reach`.
    name: &'static str,
    points: u8,
    why: String,
}

impl Risk {
    pub(super) fn of(run: &Run, scenario: &Scenario) -> Self {
        let agents = run.parts.len().max(1) as u64;
        let worst_share = scenario
            .faults
            .iter()
            .map(|fault| share(fault, agents))
            .max_by_key(|factor| factor.points);
        let factors = [
            Some(environment(&run.environment)),
            worst_share,
            Some(price(scenario.cost() * agents)),
            Some(reach(scenario, agents)),
        ];
        let factors = Vec::from_iter(factors.into_iter().flatten());
        let points = factors.iter().map(|factor| factor.points).sum();
        let level = match points {
            ..5 => "low",
            5..7 => "medium",
            _ => "high",
        };
        Self { level, points, factors }
    }
}

fn environment(name: &str) -> RiskFactor {
    let (points, why) = if name.starts_with("prod") || name == "live" {
        (2, format!("it runs in {name}"))
    } else {
        (1, format!("{name} counts as production"))
    };
    RiskFactor { name: "environment", points, why }
}

fn share(fault: &Fault, agents: u64) -> RiskFactor {
    let kind = fault.effect.kind();
    let breaks = kind.breaks() || kind.hits_whole_proxy();
    let percent = f64::from(fault.share.ppm()) / 1e4;
    let (points, extent) = match fault.count.map(|count| count.saturating_mul(agents)) {
        Some(count @ ..=10) => (0, format!("at most {count} calls or connections")),
        _ => (
            u8::from(percent >= 10.0) + u8::from(percent >= 50.0),
            format!("{percent}% of the calls that it matches"),
        ),
    };
    let why = format!(
        "{} on {} {} {extent}",
        kind.name(),
        fault.proxy,
        if breaks { "breaks" } else { "hits" }
    );
    RiskFactor { name: "share", points: points + u8::from(breaks), why }
}

fn price(tokens: u64) -> RiskFactor {
    RiskFactor {
        name: "price",
        points: u8::from(tokens >= 5) + u8::from(tokens >= 20),
        why: format!("it costs {}", counted(tokens, "token")),
    }
}

fn reach(scenario: &Scenario, agents: u64) -> RiskFactor {
    let proxies =
        BTreeSet::from_iter(scenario.faults.iter().map(|fault| fault.proxy.to_ascii_lowercase()))
            .len();
    let hits_anyone = scenario.faults.iter().any(|fault| fault.matcher.caller().is_empty());
    let why = format!(
        "it reaches {} of {} on {}",
        if hits_anyone { "every caller" } else { "only the named callers" },
        if proxies == 1 { "1 proxy".into() } else { format!("{proxies} proxies") },
        counted(agents, "agent")
    );
    RiskFactor {
        name: "reach",
        points: u8::from(hits_anyone) + u8::from(proxies > 1) + 2 * u8::from(agents > 1),
        why,
    }
}
