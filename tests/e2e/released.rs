//! What release 1d534b4 stored still reads as it did. `tests/released/write.py` had that binary write the fixtures.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::platform::support::*;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("released/1d534b4").join(name)
}

fn json_fixture(name: &str) -> Value {
    serde_json::from_slice(&fs::read(fixture(name)).unwrap()).unwrap()
}

/// Fields may be added to an object, and nothing else may change.
fn expect_kept(before: &Value, now: &Value, place: &str) {
    match (before, now) {
        (Value::Object(before), Value::Object(now)) => {
            for (key, value) in before {
                let kept = now.get(key).unwrap_or_else(|| panic!("{place}/{key} is gone"));
                expect_kept(value, kept, &format!("{place}/{key}"));
            }
        }
        (Value::Array(before), Value::Array(now)) if before.len() == now.len() => {
            for (index, (value, kept)) in before.iter().zip(now).enumerate() {
                expect_kept(value, kept, &format!("{place}/{index}"));
            }
        }
        _ => assert_eq!(before, now, "{place}"),
    }
}

/// Git does not keep the modes that evidence must have.
fn copy_privately(from: &Path, to: &Path) {
    let mode = if from.is_dir() {
        fs::create_dir(to).unwrap();
        for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
            copy_privately(&entry.path(), &to.join(entry.file_name()));
        }
        0o700
    } else {
        fs::copy(from, to).unwrap();
        0o600
    };
    fs::set_permissions(to, fs::Permissions::from_mode(mode)).unwrap();
}

#[test]
fn final_evidence_still_has_its_seal() {
    let (setup, summary) = (Setup::empty(), json_fixture("evidence-summary.json"));
    copy_privately(&fixture("evidence"), &setup.path("evidence"));
    let seal = text(&summary["seal"]);
    let verified = setup.say(&format!("campaign verify evidence --seal {seal} --json"));
    assert_eq!(verified.code, 0, "{}{}", verified.stdout, verified.stderr);
    expect_kept(&summary, &verified.json(), "summary");
}

#[test]
fn saved_runs_compare_as_they_did() {
    let setup = Setup::empty();
    for name in ["quick.json", "slow.json"] {
        copy_privately(&fixture(name), &setup.path(name));
    }
    let compared = setup.say("compare quick.json slow.json --json");
    assert_eq!(compared.code, 1, "{}{}", compared.stdout, compared.stderr);
    expect_kept(&json_fixture("comparison.json"), &compared.json(), "comparison");
}

#[test]
fn a_saved_run_is_a_baseline_for_a_new_one() {
    let origin = Origin::ok();
    let setup = Setup::to(&origin.http()).agent_lines("environment = 'test'\nworkers = 1");
    copy_privately(&fixture("../scenarios/steady.toml"), &setup.path("steady.toml"));
    let new = setup.say("run steady.toml --policy policy.toml --json").json();
    // Only runs on the same port compare, and the saved run's may be taken.
    let mut saved = json_fixture("passed.json");
    saved["result"]["targets"] = new["result"]["targets"].clone();
    setup.write("saved.json", saved.to_string()).write("new.json", new.to_string());
    let compared = setup.say("compare saved.json new.json --json");
    assert_eq!(compared.json()["verdict"], "unchanged", "{}", compared.stdout);
}

/// These run on each kind of store, as the platform's own tests do.
mod platform {
    use super::*;

    #[test]
    fn a_store_is_migrated_whole() {
        let mut platform = Platform::start("");
        platform.process = None;
        let kind = match &platform.database {
            Some(url) => {
                load_dump(url);
                "postgres"
            }
            None => {
                fs::remove_dir_all(platform.setup.path("state")).unwrap();
                fs::create_dir(platform.setup.path("state")).unwrap();
                copy_privately(&fixture("brownout.db"), &platform.setup.path("state/brownout.db"));
                "sqlite"
            }
        };
        platform.restart();
        expect_whole(&platform, kind);
    }

    #[test]
    fn a_backup_is_restored_whole() {
        let platform = Platform::start("");
        copy_privately(&fixture("brownout.backup"), &platform.setup.path("backup"));
        let restored = platform.run_cli("platform restore backup");
        assert_eq!(restored.code, 0, "{}", restored.stderr);
        expect_whole(&platform, "sqlite");
    }

    fn load_dump(url: &str) {
        use sqlx::{AssertSqlSafe, Connection, PgConnection, raw_sql};
        let dump = fs::read_to_string(fixture("postgres.sql")).unwrap();
        let script = format!("DROP SCHEMA public CASCADE; CREATE SCHEMA public; {dump}");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let mut connection = PgConnection::connect(url).await.unwrap();
            raw_sql(AssertSqlSafe(script)).execute(&mut connection).await.unwrap();
        });
    }

    fn expect_whole(platform: &Platform, kind: &str) {
        let saved = json_fixture(&format!("{kind}-answers.json"));
        let api = Api { address: platform.address, token: text(&saved["token"]) };
        for (path, answer) in saved["answers"].as_object().unwrap() {
            expect_kept(answer, &api.get(path), path);
        }
        platform.expect_ledger_verifies();
        let acme = Account { name: "acme".into(), owner: platform.sign_in("acme", "olive"), api };
        expect_same_versions(&acme, &saved["answers"]["scenarios"]["items"]);
        expect_reports(&acme, &saved["answers"]["runs"]["items"]);
        expect_makers_from_the_audit_log(&acme);
    }

    fn expect_same_versions(acme: &Account, versions: &Value) {
        let versions = versions.as_array().unwrap();
        assert_eq!(versions.len(), 5);
        for stored in versions {
            let file = fixture(&format!("../scenarios/{}.toml", text(&stored["id"])));
            let added = acme.cli().start(&["scenarios", "add", file.to_str().unwrap(), "--json"]);
            assert_eq!(added.wait().json()["version"], stored["version"], "{}", stored["id"]);
        }
    }

    fn expect_reports(acme: &Account, runs: &Value) {
        let [failed, after, before] = [0, 1, 2].map(|index| text(&runs[index]["id"]));
        for format in ["text", "markdown", "html", "junit"] {
            let shown = acme.cli().say(&format!("runs show {failed} --format {format}"));
            assert!(shown.stdout.contains("/orders"), "{format}: {}{}", shown.stdout, shown.stderr);
        }
        let compared = acme.api.get(&format!("compare?before={before}&after={after}"));
        assert_eq!(compared["verdict"], "unchanged");
        acme.api.ends(&failed, "failed", "double_write");
    }

    fn expect_makers_from_the_audit_log(acme: &Account) {
        acme.owner.refuses(409, "DELETE", "/v1/people/ada", Value::Null, "working: shop.");
        acme.owner.expect(204, "DELETE", "/v1/people/ada?agents=keep", Value::Null);
        acme.api.expect(401, "GET", "runs", Value::Null);
    }
}
