//! Lists the kinds of fault for the front ends.

use brownout_policy::fault::Kind;
use brownout_policy::policy_file::Protocol;
use serde_json::{Value, json};

/// Describes each kind as JSON, with its price, parameters and protocols.
pub fn describe_kinds() -> Vec<Value> {
    Kind::ALL.iter().copied().map(describe_kind).collect()
}

/// The names of the kinds that a proxy accepts, if its agent allows faults at all.
pub fn allowed_kinds(
    protocol: Protocol,
    allow_restart: bool,
    max_error_share: f64,
) -> Vec<&'static str> {
    let is_allowed = |kind: &Kind| {
        kind.works_on(protocol)
            && match kind {
                Kind::Restart => allow_restart,
                Kind::Refuse => allow_restart || max_error_share >= 1.0,
                _ => true,
            }
    };
    Kind::ALL.iter().copied().filter(is_allowed).map(Kind::name).collect()
}

fn describe_kind(kind: Kind) -> Value {
    let protocols = Protocol::ALL.into_iter().filter(|protocol| kind.works_on(*protocol));
    json!({
        "kind": kind.name(),
        "price": kind.price(),
        "parameters": kind.keys(),
        "protocols": protocols.map(Protocol::name).collect::<Vec<_>>(),
        "summary": kind.summary(),
    })
}
