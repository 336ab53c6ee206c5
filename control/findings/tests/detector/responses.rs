//! Tests the verdict on one lost response and its retry, alone and among other operations.

use brownout_findings::LoadTarget;
use brownout_policy::findings::{Attempt, Connection, Protocol};

use crate::traffic::Verdict::{self, *};
use crate::traffic::{attempt, detect, lose_response};

const KEY: &str = "POST /pay\r\nIdempotency-Key: k-N";
const ORDER: &str = r#"{"ref":"ord-N","amount":5}"#;

fn verdict(attempts: Vec<Attempt>) -> Verdict {
    Verdict::of(detect(attempts, LoadTarget::None, &[], 0))
}

/// `head` has no HTTP version, and `response` starts with its status. `N` stands for `number`.
fn exchange((head, body): (&str, &str), response: &str, number: u64, at: u64) -> Attempt {
    let (line, headers) = head.split_once("\r\n").unwrap_or((head, "Host: up"));
    let (response_head, response) = response.split_once('|').unwrap_or((response, ""));
    let [request, response] = [
        format!("{line} HTTP/1.1\r\n{headers}\r\n\r\n{body}"),
        format!("HTTP/1.1 {response_head}\r\n\r\n{response}"),
    ]
    .map(|text| text.replace("-N", &format!("-{number}")).replace(":N", &format!(":{number}")));
    attempt(Protocol::Http, request, response, at)
}

/// The verdicts with no other traffic, and with 24 other operations that get the first response.
fn verdicts(request: (&str, &str), responses: [&str; 2]) -> [Verdict; 2] {
    [0, 24].map(|others| {
        let pair = [
            lose_response(exchange(request, responses[0], 900, 500)),
            exchange(request, responses[1], 900, 505),
        ];
        let others = (0..others).map(|n| exchange(request, responses[0], 800 + n, n * 10));
        verdict(others.chain(pair).collect())
    })
}

#[test]
fn the_id_of_what_was_added_to_does_not_show_a_replay() {
    for (head, responses, expected) in [
        ("POST /deposits", [r#"{"id":N,"balance":2505}"#, r#"{"id":N,"balance":2510}"#], Fail),
        (KEY, [r#"{"id":N,"balance":95}"#, r#"{"id":N,"balance":90}"#], Fail),
        (KEY, [r#"{"id":N,"balance":9.5}"#, r#"{"id":N,"balance":4.25}"#], Undetermined),
        ("POST /cart", [r#"{"id":N,"items":["a"]}"#, r#"{"id":N,"items":["a","a"]}"#], Fail),
        ("POST /cart", [r#"{"id":N,"item_count":1}"#, r#"{"id":N,"item_count":2}"#], Undetermined),
        (
            "POST /pay",
            [r#"{"id":N,"entry_id":"a-N"}"#, r#"{"id":N,"entry_id":"b-N"}"#],
            Undetermined,
        ),
        ("POST /messages", [r#"{"ok":true,"user_id":N}"#; 2], Fail),
        ("POST /messages", [r#"{"channel":{"id":N}}"#; 2], Fail),
        ("POST /tickets/t-N/comments", [r#"{"ticket":{"id":N}}"#; 2], Fail),
        ("POST /tickets/create", [r#"{"ticket":{"id":N}}"#; 2], Pass),
        ("POST /tickets", [r#"{"ticket":{"id":N}}"#; 2], Pass),
        ("POST /orders", [r#"{"inserted":1}"#, r#"{"inserted":0}"#], Pass),
        ("POST /users", [r#"{"ok":true,"user_id":N}"#; 2], Pass),
        ("POST /orders", [r#"{"order_id":N}"#; 2], Pass),
        (KEY, [r#"{"id":N,"served":41}"#, r#"{"id":N,"served":42}"#], Pass),
    ] {
        let responses = responses.map(|body| format!("200 OK|{body}"));
        let found = verdicts((head, ORDER), [&responses[0], &responses[1]]);
        assert_eq!(found, [expected; 2], "{head} {responses:?}");
    }
    let line = [r#"201 Created|{"id":N,"quantity":5}"#, r#"200 OK|{"id":N,"quantity":10}"#];
    assert_eq!(verdicts(("POST /cart/lines", ORDER), line), [Fail; 2]);
}

#[test]
fn an_answer_that_repeats_the_request_shows_nothing() {
    for (request, response, expected) in [
        (("POST /orders", r#"{"order":N}"#), r#"200 OK|{"order":N}"#, Fail),
        (("POST /orders", r#"{"order":N}"#), r#"200 OK|{"got":{"order_id":N}}"#, Fail),
        (("POST /orders", "order-N for:N"), "200 OK|order-N for:N", Fail),
        ((KEY, r#"{"order":N}"#), r#"200 OK|{"order":N}"#, Undetermined),
    ] {
        assert_eq!(verdicts(request, [response; 2]), [expected; 2], "{response}");
    }
    let renamed = [r#"200 OK|{"received":N}"#; 2];
    assert_eq!(verdicts(("POST /orders", r#"{"order":N}"#), renamed), [Fail, Undetermined]);
    let serial = ("POST /orders", r#"{"order_id":N}"#);
    assert_eq!(verdicts(serial, [r#"200 OK|{"id":N}"#; 2]), [Undetermined; 2]);
    assert_eq!(verdicts(serial, [r#"200 OK|{"id":N,"order_id":N}"#; 2]), [Pass; 2]);
    let stored = r#"200 OK|{"created_at":"2027-01-31T09:00:07.512Z"}"#;
    assert_eq!(verdicts(serial, [stored; 2])[0], Undetermined);
    let by_chance = [r#"200 OK|{"id":N}"#, r#"200 OK|{"id":901}"#];
    assert_eq!(verdicts((KEY, r#"{"order_id":N}"#), by_chance), [Fail; 2]);
}

#[test]
fn a_location_names_what_was_made_only_by_an_id() {
    let found = |first: &str, second: &str| {
        let responses = [first, second].map(|path| format!("303 See Other\r\nLocation: {path}"));
        verdicts(("POST /checkout", ORDER), [&responses[0], &responses[1]])
    };
    assert_eq!(found("/v2/thanks", "/v2/thanks"), [Fail; 2]);
    assert_eq!(found("/orders/a-N/receipt", "/orders/a-N/receipt"), [Pass; 2]);
    assert_eq!(found("/orders/a-N/receipt", "/orders/b-N/receipt"), [Fail; 2]);
    assert_eq!(found("/customers/c-N", "/customers/c-N"), [Fail; 2]);
    assert_eq!(found("/thanks?id=a-N", "/thanks?id=a-N"), [Pass; 2]);
}

#[test]
fn an_answer_of_another_kind_is_no_second_write() {
    let post = ("POST /orders", ORDER);
    assert_eq!(verdicts(post, [r#"201 Created|{"id":N}"#, "204 No Content"]), [Pass; 2]);
    for responses in [
        [r#"200 OK|{"id":N}"#, "200 OK|{}"],
        [r#"200 OK|{"ok":true}"#, r#"200 OK|{"ok":false}"#],
        ["200 OK|stored", "200 OK|known"],
    ] {
        assert_eq!(verdicts(post, responses), [Undetermined; 2], "{responses:?}");
    }
    let toggle = [r#"200 OK|{"liked":true}"#, r#"200 OK|{"liked":false}"#];
    assert_eq!(verdicts(post, toggle), [Fail; 2]);
    let mutation = ("POST /graphql", r#"{"query":"mutation { buy(ref: \"ord-N\") { id } }"}"#);
    let refusal = r#"200 OK|{"errors":[{"message":"known"}],"data":{"buy":{"id":null}}}"#;
    assert_eq!(verdicts(mutation, [r#"200 OK|{"data":{"buy":{"id":N}}}"#, refusal]), [Pass; 2]);
}

#[test]
fn ids_that_say_different_things_cannot_be_told() {
    let responses = [
        r#"200 OK|{"id":"a-N","data":{"order_id":N}}"#,
        r#"200 OK|{"id":"b-N","data":{"order_id":N}}"#,
    ];
    assert_eq!(
        verdicts(("POST /orders\r\nIdempotency-Key: k-N", ORDER), responses),
        [Undetermined; 2]
    );
    assert_eq!(verdicts(("POST /orders", ORDER), [r#"200 OK|{"no":N}"#; 2]), [Undetermined, Pass]);
    for header in ["webhook-id: w-N", "PayPal-Request-Id: p-N"] {
        let head = format!("POST /hooks\r\n{header}");
        assert_eq!(verdicts((&head, ORDER), ["200 OK"; 2]), [Undetermined; 2], "{header}");
    }
}

#[test]
fn an_update_is_judged_by_what_it_asks_and_what_its_answer_shows() {
    let patch = "PATCH /users/u-N";
    let shown = [
        r#"200 OK|{"data":{"name":"ann","version":2}}"#,
        r#"200 OK|{"data":{"name":"ann","version":3}}"#,
    ];
    assert_eq!(verdicts((patch, r#"{"name":"ann"}"#), shown), [Pass; 2]);
    let added = [r#"200 OK|{"stock":5}"#, r#"200 OK|{"stock":10}"#];
    assert_eq!(verdicts((patch, r#"{"stock":5}"#), added), [Fail; 2]);
    let dynamo = "POST /\r\nX-Amz-Target: DynamoDB_20120810.UpdateItem";
    let update = |expression: &str| {
        format!(
            r#"{{"Key":"k-N","UpdateExpression":"{expression}","ExpressionAttributeValues":{{":o":{{"N":"1"}}}}}}"#
        )
    };
    for (request, expected) in [
        ((patch, r#"{"name":"ann"}"#), Undetermined),
        ((patch, r#"{"increment":5}"#), Fail),
        ((patch, r#"[{"op":"replace","path":"/name","value":"ann"}]"#), Pass),
        ((patch, r#"[{"op":"add","path":"/tags/-","value":"new"}]"#), Fail),
        (("PATCH /users/u-N\r\nContent-Type: application/merge-patch+json", r#"{"n":1}"#), Pass),
        ((dynamo, &update("SET n = :o")), Pass),
        ((dynamo, &update("SET n = n + :o")), Fail),
        ((dynamo, &update("ADD n :o")), Fail),
    ] {
        assert_eq!(verdicts(request, ["200 OK"; 2]), [expected; 2], "{request:?}");
    }
}

#[test]
fn a_post_that_reads_is_one_unless_the_upstream_made_something() {
    let ids = |status| [r#"{"id":"a-N"}"#, r#"{"id":"b-N"}"#].map(|id| format!("{status}|{id}"));
    let found = |request, status| verdicts(request, [&ids(status)[0], &ids(status)[1]]);
    assert_eq!(found(("POST /support/query", ORDER), "201 Created"), [Fail; 2]);
    assert_eq!(found(("POST /support/query", ORDER), "200 OK"), [Pass; 2]);
    assert_eq!(found(("POST /token", "grant_type=client_credentials"), "200 OK"), [Pass; 2]);
}

#[test]
fn a_retry_with_a_new_header_or_a_new_login_never_passes_unseen() {
    let found = |first: &str, second: &str, body| {
        let send = |headers: &str, response, at| {
            exchange((&format!("POST /orders\r\n{headers}"), body), response, 1, at)
        };
        verdict(vec![
            lose_response(send(first, r#"200 OK|{"id":7}"#, 0)),
            send(second, r#"200 OK|{"id":8}"#, 5),
        ])
    };
    assert_eq!(found("A: b", "A: b\r\nX-Retry-Reason: timeout", ORDER), Fail);
    assert_eq!(found("A: b", "A: b\r\nX-Failover: yes", ORDER), Undetermined);
    let tokens =
        ["Authorization: Bearer 9f3a7c1e5b2d8046", "Authorization: Bearer 1c8e4a6f0d2b9357"];
    assert_eq!(found(tokens[0], tokens[1], ORDER), Undetermined);
    assert_eq!(found(tokens[0], tokens[1], r#"{"item":"book"}"#), Pass, "it is another caller's");
}

/// Each script is one connection's commands with their replies. The first loses its last response.
fn redis(scripts: [&[(&str, &str)]; 2]) -> Verdict {
    let mut attempts = Vec::new();
    for (id, script) in (0..).zip(scripts) {
        let mut is_in_transaction = false;
        for (command, reply) in script {
            let connection = Connection { id, is_in_transaction, ..Connection::default() };
            let at = attempts.len() as u64 * 3;
            attempts.push(attempt(
                Protocol::Redis(connection),
                format!("{command}\r\n"),
                format!("{reply}\r\n"),
                at,
            ));
            is_in_transaction |= *command == "MULTI";
        }
        let lost = attempts.pop_if(|_| id == 0).map(lose_response);
        attempts.extend(lost);
    }
    verdict(attempts)
}

#[test]
fn a_redis_write_is_judged_with_what_came_before_it() {
    let watched = |old, set| {
        [
            ("WATCH n:1", "+OK"),
            ("GET n:1", old),
            ("MULTI", "+OK"),
            (set, "+QUEUED"),
            ("EXEC", "*1\r\n+OK"),
        ]
    };
    assert_eq!(redis([&watched("$1\r\n4", "SET n:1 5"), &watched("$1\r\n5", "SET n:1 6")]), Fail);
    let first = [("GET n:1", "$-1"), ("SET n:1 1", "+OK")];
    assert_eq!(redis([&first, &[("GET n:1", "$1\r\n1"), ("SET n:1 2", "+OK")]]), Fail);
    assert_eq!(redis([&first, &first[1..]]), Pass);

    let rebuilt = [("DEL n", ":1"), ("INCRBY n 5", ":5")];
    assert_eq!(redis([&rebuilt, &rebuilt]), Pass);
    assert_eq!(redis([&rebuilt, &[("INCRBY n 5", ":10")]]), Fail);
    let moved = |push| {
        [("MULTI", "+OK"), ("LREM l 0 a", "+QUEUED"), (push, "+QUEUED"), ("EXEC", "*2\r\n:0\r\n:1")]
    };
    assert_eq!(redis([&moved("RPUSH l a"); 2].map(|script| &script[..])), Pass);
    assert_eq!(redis([&moved("RPUSH l a b"); 2].map(|script| &script[..])), Fail);
}
