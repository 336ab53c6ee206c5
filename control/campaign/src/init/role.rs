//! Tells what part a compose service plays, from its name and its image.

use super::dependency::scheme_suggested_by;
use super::words::has_word;

const REVERSE_PROXIES: [&str; 8] =
    ["traefik", "nginx", "caddy", "haproxy", "envoy", "httpd", "openresty", "varnish"];
const FRONT_ENDS: [&str; 2] = ["frontend", "storybook"];
/// Dashboards, admin tools, monitoring and test runners.
#[rustfmt::skip]
const TOOLS: [&str; 31] = [
    "adminer", "alertmanager", "collector", "commander", "cypress", "dashboard", "exporter",
    "flower", "grafana", "jaeger", "kafdrop", "kibana", "locust", "logstash", "loki", "maildev",
    "mailcatcher", "mailhog", "mailpit", "pgadmin", "pgadmin4", "phpmyadmin", "playwright",
    "portainer", "prometheus", "redisinsight", "selenium", "swagger", "ui", "watchtower", "zipkin",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// A database, a cache or a queue, with the scheme of its URLs.
    Store(&'static str),
    ReverseProxy,
    FrontEnd,
    Tool,
    /// Anything else may be the project's own service.
    Application,
}

/// `image` is the stock image that the service runs or is built on, such as `redis`.
pub(super) fn role_of(name: &str, image: &str) -> Role {
    let is_any = |words| has_word(name, words) || has_word(image, words);
    if is_any(&FRONT_ENDS) {
        Role::FrontEnd
    } else if is_any(&TOOLS) || image == "mongo-express" {
        Role::Tool
    } else if is_any(&REVERSE_PROXIES) {
        Role::ReverseProxy
    } else {
        scheme_suggested_by(image).map_or(Role::Application, Role::Store)
    }
}
