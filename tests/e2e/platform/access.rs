//! Authentication, permissions, and the separation of accounts.

use serde_json::{Value, json};

use super::support::*;

/// Each route of the OpenAPI document but sign-in: its method, its path and what it needs.
fn routes(platform: &Platform) -> Vec<(String, String, String)> {
    let document = platform.anonymous().get("/v1/openapi.json");
    assert_eq!(document, platform.run_cli("platform openapi").json());
    let mut routes = Vec::new();
    for (path, item) in
        document["paths"].as_object().unwrap().iter().filter(|(path, _)| *path != "/v1/sessions")
    {
        for (method, operation) in item.as_object().unwrap() {
            routes.push((
                method.to_uppercase(),
                path.clone(),
                text(&operation["security"][0]["bearer"][0]),
            ));
        }
    }
    assert!(routes.len() > 40);
    routes
}

#[test]
fn every_route_refuses_no_token_the_wrong_scope_and_too_low_a_role() {
    let platform = Platform::start("");
    let acme = platform.account("acme", "");
    acme.add_person("mel", "member");
    acme.add_person("ada", "admin");
    let (reader, runner) = (
        acme.owner.new_token("r", &["reliability:read"]),
        acme.owner.new_token("w", &["reliability:run"]),
    );
    let (member, admin) = (platform.sign_in("acme", "mel"), platform.sign_in("acme", "ada"));
    let (agent, revoked) = (
        acme.owner.with_issued_token("agents", json!({ "name": "a" })),
        acme.owner.new_token("old", &["reliability:read"]),
    );
    acme.owner.expect(204, "DELETE", "/v1/tokens/old", Value::Null);
    for (method, path, need) in routes(&platform) {
        let path = path.replace("{id}", "x").replace("{name}", "acme");
        for stranger in [&platform.anonymous(), &agent, &revoked] {
            stranger.expect(401, &method, &path, json!({}));
        }
        let too_low = match need.as_str() {
            "reliability:read" => vec![&runner],
            "reliability:run" => vec![&reader],
            "member" => vec![&acme.api],
            "admin" => vec![&acme.api, &member],
            _ => vec![&acme.api, &member, &admin],
        };
        too_low.into_iter().for_each(|client| _ = client.expect(403, &method, &path, json!({})));
    }
    for (method, path) in [
        ("POST", "runs/x/confirm"),
        ("POST", "/v1/people"),
        ("PATCH", "budget"),
        ("POST", "faults/release"),
        ("POST", "/v1/tokens"),
    ] {
        acme.api.refuses(403, method, path, json!({}), "signed in with a password");
    }
    let upgrade = "Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n";
    assert_eq!(acme.api.try_call("GET", "/v1/link", upgrade, &Value::Null).unwrap().0, 401);
    assert!(
        [&acme.api, &acme.owner, &agent].iter().all(|api| !platform.store_contains(&api.token))
            && !platform.store_contains(PASSWORD)
    );
    assert!(platform.store_contains("$argon2id$"));
}

#[test]
fn no_route_shows_or_touches_another_accounts_anything() {
    let (platform, origin) =
        (Platform::start("webhook_targets = ['http://127.0.0.1:1']"), Origin::ok());
    let (acme, other) = (platform.account("acme", ""), platform.account("other", ""));
    let agent = acme.agent("acme-agent", &origin);
    let finding = text(&super::records::double_write(&acme, "acme-agent", &agent)["findings"][0]);
    let run = acme.api.start_fault("acme-agent", errors("1m"));
    other.api.refuses(
        404,
        "GET",
        &format!("compare?before={run}&after={run}"),
        Value::Null,
        "no run",
    );
    other.api.refuses(404, "POST", "runs", json!({ "replay": run }), "no run");
    acme.add_person("acme-person", "member");
    acme.owner.new_token("acme-token", &["reliability:read"]);
    let schedule = text(
        &acme.api.expect(
            201,
            "POST",
            "schedules",
            json!({ "scenario": "errors", "cron": "@daily" }),
        )["id"],
    );
    let webhook = text(
        &acme.owner.expect(201, "POST", "webhooks", json!({ "url": "http://127.0.0.1:1/acme" }))["id"],
    );
    let ids = [
        ("runs", &*run),
        ("findings", &finding),
        ("schedules", &schedule),
        ("webhooks", &webhook),
        ("scenarios", "errors"),
        ("agents", "acme-agent"),
        ("people", "acme-person"),
        ("tokens", "acme-token"),
        ("accounts", "acme"),
    ];
    for (method, path, _) in routes(&platform) {
        match ids.iter().find(|(things, _)| path.contains(&format!("/{things}/{{"))) {
            Some((_, id)) => {
                _ = other.owner.expect(
                    404,
                    &method,
                    &path.replace("{id}", id).replace("{name}", id).replace("{index}", "0"),
                    json!({}),
                )
            }
            None if method == "GET"
                && !["/events", "/socket", "/compare"].iter().any(|end| path.ends_with(end)) =>
            {
                let seen = other.owner.get(&path).to_string();
                assert!(ids.iter().all(|(_, id)| !seen.contains(id)), "{path}: {seen}");
            }
            None => assert!(!path.contains('{'), "{path} was not tried"),
        }
    }
    other.api.expect(
        404,
        "POST",
        "runs",
        json!({ "scenario": errors("1s"), "agent": "acme-agent" }),
    );
    other.api.expect(404, "POST", "runs", json!({ "scenario": "errors" }));
    other.api.refuses(409, "POST", "faults", json!({ "fault": errors("1s")["fault"] }), "no agent");
    other.api.expect(200, "POST", "faults/stop", json!({ "hold": true }));
    assert_eq!((status_through(&agent), &acme.api.get("budget")["hold_by"]), (503, &Value::Null));
    let _own = other.agent("own", &origin);
    let own_run = other.api.start("own", load("100ms"));
    assert_eq!(
        other.api.stream("events?after=0", "").next().unwrap().1["data"]["run_id"],
        *own_run
    );
}

#[test]
fn sign_ins_are_limited_and_sessions_end() {
    let platform = Platform::start("");
    let acme = platform.account("Acme", "");
    let (api, right) =
        (platform.anonymous(), json!({ "account": "acme", "name": "olive", "password": PASSWORD }));
    std::thread::scope(|scope| {
        (0..16).for_each(|_| {
            drop(scope.spawn(|| api.with_issued_token("/v1/sessions", right.clone())))
        })
    });
    let attempt = |status, name: &str, password: &str| {
        platform.anonymous().expect(
            status,
            "POST",
            "/v1/sessions",
            json!({ "account": "acme", "name": name, "password": password }),
        )
    };
    assert_eq!(attempt(401, "nobody", PASSWORD), attempt(401, "olive", "wrong"));
    (0..9).for_each(|_| _ = attempt(401, "Olive", "wrong"));
    attempt(429, "olive", PASSWORD);
    platform.set_clock(15 * 60);
    let second = platform.sign_in("acme", "olive");
    platform.set_clock(12 * 3_600);
    acme.owner.expect(401, "GET", "runs", Value::Null);
    second.expect(200, "PATCH", "/v1/people/olive", json!({ "password": "another long one" }));
    second.expect(401, "GET", "runs", Value::Null);
}

#[test]
fn only_an_owner_makes_someone_who_can_confirm_and_one_owner_stays() {
    let platform = Platform::start("");
    let acme = platform.account("acme", "");
    acme.add_person("ada", "admin");
    let (admin, person) = (
        platform.sign_in("acme", "ada"),
        |role: &str| json!({ "name": "new", "role": role, "password": PASSWORD }),
    );
    admin.expect(403, "POST", "/v1/people", person("admin"));
    admin.expect(201, "POST", "/v1/people", person("member"));
    admin.expect(403, "PATCH", "/v1/people/olive", json!({ "password": PASSWORD }));
    admin.expect(403, "PATCH", "/v1/people/ada", json!({ "role": "owner" }));
    platform.sign_in("acme", "new").expect(
        403,
        "PATCH",
        "/v1/people/new",
        json!({ "role": "admin" }),
    );
    acme.owner.refuses(409, "DELETE", "/v1/people/olive", Value::Null, "last owner");
    acme.owner.refuses(
        400,
        "POST",
        "/v1/people",
        json!({ "name": "x", "role": "member", "password": "short" }),
        "10 to 1024",
    );
    acme.owner.expect(204, "DELETE", "/v1/people/ada", Value::Null);
    admin.expect(401, "GET", "runs", Value::Null);
}

#[test]
fn nothing_goes_beyond_loopback_in_the_clear_unless_someone_says_so() {
    let setup = Setup::empty();
    setup.start(&["platform", "--json", "--listen", "0.0.0.0:0"]).wait().expect(2, "need tls");
    setup.write("agent.toml", "agent.environment = 'ci'\nplatform = { url = 'http://platform.invalid', token_file = 't' }");
    assert!(setup.start(&["check", "agent.toml"]).wait().stderr.contains("needs https://"));
    setup
        .variable("BROWNOUT_URL", "http://platform.invalid")
        .start(&["runs", "list", "--json"])
        .wait()
        .expect(2, "needs https://");
}

#[test]
fn bad_requests_are_problems_that_name_the_cause() {
    let platform = Platform::start("");
    let api = platform.account("acme", "").api;
    for (status, method, path, body, detail) in [
        (400, "POST", "runs", json!({ "scenario": { "falt": {} } }), "did you mean `fault`?"),
        (
            400,
            "POST",
            "runs",
            json!({ "scenario": errors("1s"), "agnet": "a" }),
            "unknown field `agnet`",
        ),
        (
            400,
            "POST",
            "runs",
            json!({ "scenario": errors("1s"), "change": "\u{1b}[2J" }),
            "printable",
        ),
        (404, "POST", "runs", json!({ "scenario": "'; DROP TABLE runs; --" }), "no scenario"),
        (400, "GET", "runs?status=done", Value::Null, "expected one of `queued`"),
        (400, "GET", "runs?limit=0", Value::Null, "from 1 to 1000"),
        (400, "GET", "runs?since=yesterday", Value::Null, "a time in UTC"),
        (404, "GET", "rnus", Value::Null, "no such route"),
        (405, "PUT", "runs", Value::Null, "this method"),
    ] {
        api.refuses(status, method, path, body, detail);
    }
    let mut large = api.request("POST", "scenarios", "", &" ".repeat((8 << 20) + 1)).unwrap();
    assert!(large.message().text().contains("at most 8 MiB"));
}

#[test]
fn a_command_never_reports_on_the_wrong_platform_or_starts_what_it_cannot_follow() {
    let (platform, origin) = (Platform::start(""), Origin::ok());
    let acme = platform.account("acme", "");
    platform.run_cli("faults stop --json").expect(2, "a team's");
    let impostor = Origin::answering(|_| b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n".into());
    acme.cli()
        .variable("BROWNOUT_URL", impostor.http())
        .start(&["faults", "stop", "--json"])
        .wait()
        .expect(2, "not as a Brownout platform");
    let (_agent, blind) = (
        acme.agent("a", &origin),
        acme.cli()
            .variable("BROWNOUT_TOKEN", acme.owner.new_token("w", &["reliability:run"]).token),
    );
    blind
        .write("s.toml", Setup::faults(&["kind = 'error'"]))
        .start(&["run", "s.toml", "--json"])
        .wait()
        .expect(2, "reliability:read");
    assert!(acme.api.items("runs").is_empty());
    assert_eq!(blind.start(&["faults", "add", "up", "error", "--ttl", "1m"]).wait().code, 0);
}
