//! Lists the kinds of fault for the front ends.

use brownout_model::ProxyBounds;
use brownout_policy::fault::Kind;
use brownout_policy::policy_file::Protocol;
use serde_json::{Value, json};

/// Describes each kind as JSON, with its price, parameters and protocols.
pub fn describe_kinds() -> Vec<Value> {
    Kind::ALL.iter().copied().map(describe_kind).collect()
}

/// The names of the kinds that a proxy accepts, if its agent allows faults at all.
pub fn allowed_kinds(proxy: &ProxyBounds) -> Vec<&'static str> {
    let protocol = Protocol::ALL.into_iter().find(|protocol| protocol.name() == proxy.protocol);
    let is_allowed = |kind: &Kind| {
        protocol.is_some_and(|protocol| kind.works_on(protocol))
            && match kind {
                Kind::Restart => proxy.allow_restart,
                Kind::Refuse => proxy.allow_restart || proxy.max_error_share >= 1.0,
                Kind::BadCertificate => proxy.tls,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_is_listed_only_where_the_policy_lets_it_run() {
        let kinds = |keys: &str| {
            let text = format!("[[proxy]]\nname = 'p'\nupstream = 'http://127.0.0.1:1'\n{keys}");
            let policy = brownout_policy::policy_file::Policy::from_toml(text.as_bytes()).unwrap();
            let listed = allowed_kinds(&ProxyBounds::new(&policy.proxies[0], String::new()));
            ["restart", "refuse", "bad_certificate"].map(|kind| listed.contains(&kind))
        };
        assert_eq!(kinds(""), [false; 3]);
        assert_eq!(kinds("max_error_share = 1"), [false, true, false]);
        assert_eq!(kinds("allow_restart = true\ntls = { cert = 'a', key = 'b' }"), [true; 3]);
    }
}
