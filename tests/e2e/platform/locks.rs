//! Writers on PostgreSQL wait only for their own account.

use serde_json::json;
use sqlx::{Connection, Executor, PgConnection};

use super::support::*;

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn an_account_that_is_locked_holds_up_no_other() {
    let platform = Platform::start("");
    let [busy, other] = ["busy", "other"].map(|name| platform.account(name, ""));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mut holder =
        runtime.block_on(PgConnection::connect(platform.database.as_ref().unwrap())).unwrap();
    runtime
        .block_on(
            holder.execute("SELECT pg_advisory_lock(hashtextextended('brownout account busy', 0))"),
        )
        .unwrap();

    let store = json!({ "name": "kept", "check": { "proxy": "up" } }).to_string();
    let waiting = [(); 8].map(|()| busy.api.request("POST", "scenarios", "", &store).unwrap());
    // Linking an agent locks the whole store, which those who wait must not prevent.
    let _agent = other.agent("one", &Origin::ok());
    let run = other.api.start_fault("one", errors("1500ms"));
    other.api.wait_for_frame(&run, "finished");
    assert!(busy.api.items("scenarios").is_empty());
    runtime.block_on(holder.close()).unwrap();
    for mut request in waiting {
        assert_eq!(request.try_message().unwrap().status(), 201);
    }
}
