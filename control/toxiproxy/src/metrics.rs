//! Writes Toxiproxy's metrics in the Prometheus text format.

use crate::registry::ProxyRegistry;

const COUNTERS: [&str; 2] =
    ["toxiproxy_proxy_received_bytes_total", "toxiproxy_proxy_sent_bytes_total"];

/// Only forwarded bytes are counted, so the two counters are equal.
pub fn render(registry: &ProxyRegistry) -> String {
    let mut page = String::new();
    for counter in COUNTERS {
        page += &format!("# HELP {counter} Bytes passed on, counted as each connection ends.\n");
        page += &format!("# TYPE {counter} counter\n");
        for proxy in registry.proxies() {
            let counts = registry.bytes_transferred(proxy);
            for (direction, bytes) in
                [("upstream", counts.from_clients), ("downstream", counts.from_upstream)]
            {
                let labels = brownout_agent::labels([
                    ("direction", direction),
                    ("listener", &proxy.listen.to_string()),
                    ("proxy", &proxy.name),
                    ("upstream", &proxy.upstream.text),
                ]);
                page += &format!("{counter}{{{labels}}} {bytes}\n");
            }
        }
    }
    page
}
