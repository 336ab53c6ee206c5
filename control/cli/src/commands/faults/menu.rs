//! `brownout faults menu`: lists the kinds of fault, and what a policy allows.

use std::path::Path;

use brownout_model::ProxyBounds;
use brownout_policy::fault::Kind;
use brownout_policy::policy_file::{Policy, Protocol, ProxyPolicy};
use brownout_policy::show_duration;
use brownout_report::table;
use brownout_runner::{Error, fault_menu};
use serde_json::{Value, json};

use crate::exit::Exit;
use crate::files;
use crate::output::Output;

pub fn run(policy: Option<&Path>, output: &Output) -> Result<Exit, Error> {
    let policy = policy.map(files::policy).transpose()?;
    let text = kinds_text() + &policy.as_ref().map(policy_text).unwrap_or_default();
    output
        .print_result(text, &json!({ "kinds": fault_menu::describe_kinds(), "policy": policy.as_ref().map(policy_json) }))?;
    Ok(Exit::Passed)
}

fn allowed_kinds(policy: &Policy, proxy: &ProxyPolicy) -> Vec<&'static str> {
    if !policy.work.faults {
        return Vec::new();
    }
    fault_menu::allowed_kinds(&ProxyBounds::new(proxy, proxy.listen.to_string()))
}

fn kinds_text() -> String {
    let mut rows =
        vec![["kind", "price", "not on", "what happens", "parameters"].map(String::from)];
    rows.extend(Kind::ALL.iter().map(|kind| {
        let not_on = Protocol::ALL.into_iter().filter(|protocol| !kind.works_on(*protocol));
        [
            kind.name().into(),
            kind.price().to_string(),
            not_on.map(Protocol::name).collect::<Vec<_>>().join(", "),
            kind.summary().into(),
            kind.keys().join(", "),
        ]
    }));
    table(&rows) + "\n  A price is in tokens for each started minute of a fault's ttl.\n"
}

fn policy_text(policy: &Policy) -> String {
    let mut rows = vec![
        ["proxy", "protocol", "max_latency", "max_error_share", "max_fault_ttl", "kinds"]
            .map(String::from),
    ];
    rows.extend(policy.proxies.iter().map(|proxy| {
        let bounds = proxy.bounds;
        let kinds = allowed_kinds(policy, proxy);
        [
            proxy.name.clone(),
            proxy.protocol.name().into(),
            show_duration(bounds.max_latency),
            bounds.max_error_share.to_string(),
            show_duration(bounds.max_fault_ttl),
            if kinds.is_empty() { "none".into() } else { kinds.join(", ") },
        ]
    }));
    let capacity = policy.budget.capacity;
    let refill = show_duration(policy.budget.refill_every);
    let caveat = match (policy.agent.production, policy.work.faults) {
        (true, true) => {
            "  This is production, so faults need an objective and a person's confirmation.\n"
        }
        (_, false) => "  Faults are off; set faults = true under [work].\n",
        (false, true) => "",
    };
    format!(
        "  The budget holds {capacity} tokens and gains one every {refill}.\n{caveat}\n{}",
        table(&rows)
    )
}

fn policy_json(policy: &Policy) -> Value {
    let proxy = |proxy: &ProxyPolicy| {
        json!({
            "name": proxy.name,
            "protocol": proxy.protocol.name(),
            "max_latency": show_duration(proxy.bounds.max_latency),
            "max_error_share": proxy.bounds.max_error_share.fraction(),
            "max_fault_ttl": show_duration(proxy.bounds.max_fault_ttl),
            "allow_restart": proxy.bounds.allow_restart,
            "kinds": allowed_kinds(policy, proxy),
        })
    };
    json!({
        "faults": policy.work.faults,
        "production": policy.agent.production,
        "budget": { "capacity": policy.budget.capacity, "refill_every": show_duration(policy.budget.refill_every) },
        "proxies": policy.proxies.iter().map(proxy).collect::<Value>(),
    })
}
