//! Backing up a store, and restoring it.

use serde_json::json;

use super::support::*;

/// All that an account's token can read.
pub fn readable_records(api: &Api) -> [Vec<serde_json::Value>; 5] {
    ["runs?status=failed", "findings", "scenarios", "schedules", "audit?action=token.add"]
        .map(|path| api.items(path))
}

/// An account with a finding, a schedule, a live run and a queued one.
pub fn busy_account(platform: &Platform, origin: &Origin) -> (Account, Brownout, [String; 2]) {
    let acme = platform.account("acme", "");
    let agent = acme.agent("a", origin);
    super::records::double_write(&acme, "a", &agent);
    acme.api.expect(
        201,
        "POST",
        "schedules",
        json!({ "scenario": errors("1s"), "cron": "@daily" }),
    );
    let open = [acme.api.start_fault("a", errors("1m")), acme.api.start("a", errors("2m"))];
    (acme, agent, open)
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn a_backup_of_a_busy_store_restores_whole_and_starts_nothing() {
    let (platform, other, origin) = (Platform::start(""), Platform::start(""), Origin::ok());
    let (acme, _agent, [live, queued]) = busy_account(&platform, &origin);
    let file = platform.setup.path("backup.db").display().to_string();
    assert_eq!(platform.run_cli(&format!("platform backup {file}")).code, 0);
    platform.run_cli(&format!("platform backup {file} --json")).expect(2, "replaces nothing");
    platform
        .run_cli(&format!("platform restore {file} --json"))
        .expect(2, "already has an account");
    other.run_cli("platform restore settings.toml --json").expect(2, "is not what");

    other.run_cli("platform backup empty.db --json").expect(2, "has no account");

    let written = std::fs::read(&file).unwrap();
    assert_eq!(other.run_cli(&format!("platform restore {file}")).code, 0);
    assert_eq!(std::fs::read(&file).unwrap(), written);
    let api = Api { address: other.address, ..acme.api.clone() };
    assert!(
        readable_records(&api) == readable_records(&acme.api)
            && readable_records(&api)[..4].iter().all(|items| !items.is_empty())
    );
    api.ends(&live, "error", "link");
    api.ends(&queued, "cancelled", "restored");
    let restored = Account { name: acme.name.clone(), owner: other.sign_in("acme", "olive"), api };
    let _agent = restored.agent("b", &origin);
    restored.api.ends(&restored.api.start("b", load("200ms")), "passed", "");
    other.expect_ledger_verifies();
}
