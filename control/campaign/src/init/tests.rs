//! Tests of `init` on whole projects.

use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::{Scenario, admit, warnings};

use super::*;
use crate::campaign::Campaign;
use crate::plan::Plan;

mod compose;
mod map;
mod spring;

const SETTINGS: &str = "\u{feff}# the shop\r\nexport PORT=8123\r\nPAYMENTS_API_URL=\"https://api.payments.io/v1\"\r\n\
DATABASE_URL=postgres://shop:hun/ter2@db:5432/shop?password=hunter2\r\nHOOK_URL = 'http://127.0.0.1:9100/hooks/hunter2' # ours\r\n\
REDIS_HOST=localhost\r\nREDIS_PORT=6380\r\nAPI_KEY=hunter2\r\nAPP_URL=http://localhost:8123\r\nSTOCK_GRPC_ADDR=127.0.0.1:50052\r\n";
const COMPOSE: &str = "x-shared: &shared\n  MAIL_URL: ${MAIL_URL:-http://mail:8025}\nservices:\n  app:\n    build: .\n    environment:\n      <<: *shared\n      \
'A;B': http://127.0.0.1:1\n  db:\n    image: postgres:17\n    environment: [POSTGRES_PASSWORD=hunter2]\n    ports: ['127.0.0.1:5544:5432']\n  \
cache:\n    image: docker.io/library/redis:8\n    ports: [{ target: 6379, published: 6380 }]\n  mail:\n    image: mail\n    ports: [8026:8025]\n  \
queue:\n    image: nats\n";
const SOURCE: &str = "// see \"https://comment.io\"\nconst ns = 'http://www.w3.org/2000/svg'\nconst tax = process.env.TAX_URL || 'http://localhost:9200'\n\
fetch(`https://rates.prod.internal/latest?key=hunter2`)\nfetch(`http://${host}/x`)\napp.get('/healthz', ok)\napp.get('/items', list)\napp.post('/orders', order)\n";

fn project(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

fn drafted(project: &Path) -> InitReport {
    init(project, &InitOptions { first_port: 7001, ..InitOptions::default() }).unwrap()
}

fn proxies(report: &InitReport) -> Vec<String> {
    let proxies = report.dependencies.iter();
    proxies.map(|found| format!("{} {} {}", found.name, found.protocol, found.upstream)).collect()
}

/// The text of all the drafts and notes.
fn everything(report: &InitReport) -> String {
    let drafts = report.written.iter().map(|path| fs::read_to_string(path).unwrap());
    drafts.chain(report.notes.clone()).collect()
}

fn assert_noted(report: &InitReport, words: &str) {
    assert!(report.notes.concat().contains(words), "{words}: {:#?}", report.notes);
}

#[test]
fn every_dependency_is_drafted_once_in_files_that_run_and_hold_no_credential() {
    let project = project(&[
        (".env", SETTINGS),
        (".env.example", "PAYMENTS_API_URL=http://other:1"),
        ("compose.yaml", COMPOSE),
        ("src/app.js", SOURCE),
        ("Procfile", "web: node src/app.js"),
        ("node_modules/a/index.js", "fetch('http://127.0.0.1:2')"),
    ]);
    let drafted = drafted(project.path());
    let expected = [
        "database postgres 127.0.0.1:5544",
        "hook http 127.0.0.1:9100",
        "payments http api.payments.io:443",
        "redis redis localhost:6380",
        "stock-grpc grpc 127.0.0.1:50052",
        "mail http 127.0.0.1:8026",
        "queue tcp queue:4222",
        "tax http localhost:9200",
        "rates http rates.prod.internal:443",
    ];
    assert_eq!(proxies(&drafted), expected);
    assert_eq!(drafted.load, "POST http://127.0.0.1:8123/orders");
    assert!(!everything(&drafted).contains("ter2"));
    assert_noted(&drafted, "brownout explore");

    let folder = project.path().join(FOLDER);
    let policy = Policy::from_toml(&fs::read(folder.join("policy.toml")).unwrap()).unwrap();
    let mut plan =
        Plan::from_toml(&fs::read(folder.join("campaign.toml")).unwrap(), "plan").unwrap();
    plan.resolve_paths(&folder);
    let load = |path: &Path| {
        Ok(Scenario::from_toml(
            &fs::read(path).unwrap(),
            path.file_stem().unwrap().to_str().unwrap(),
        )
        .unwrap())
    };
    let campaign = Campaign::new(plan, &folder, &load).unwrap();
    campaign.scenarios().for_each(|scenario| admit(scenario, &policy).unwrap());
    for scenario in campaign.scenarios().filter(|scenario| !scenario.faults.is_empty()) {
        let claims_no_double_work = scenario.hypothesis.as_ref().unwrap().contains("done twice");
        assert!(
            !(claims_no_double_work && scenario.name.starts_with("queue")),
            "TCP cannot show it"
        );
        assert_eq!((scenario.invariants.len(), warnings(scenario, false)), (2, Vec::new()));
    }
    assert_eq!(campaign.cases.len(), 6 * 7 + 3 * 4);
    assert_eq!(
        Vec::from_iter(campaign.plan.deny.iter().map(ToString::to_string)),
        ["api.payments.io", "rates.prod.internal"]
    );
    let start = campaign.plan.start.unwrap();
    assert!(
        start.contains("export PAYMENTS_API_URL=http://127.0.0.1:7003/v1\n")
            && start.contains("export TAX_URL="),
        "{start}"
    );
}

#[test]
fn nothing_is_overwritten_and_what_cannot_be_used_is_named() {
    let bomb: String = (1..12)
        .map(|level| format!("l{level}: &l{level} [{}]\n", format!("*l{}, ", level - 1).repeat(9)))
        .collect();
    let project = project(&[
        (".env", "A_URL=http://127.0.0.1:9000"),
        ("brownout/policy.toml", "mine"),
        ("Procfile", "web: serve --password hunter2"),
        ("compose.yml", &format!("l0: &l0 x\n{bomb}")),
    ]);
    let first = drafted(project.path());
    assert_eq!(fs::read_to_string(&first.kept[0]).unwrap(), "mine");
    assert!(
        ["compose.yml is not YAML", "policy.toml was kept"]
            .iter()
            .all(|words| first.notes.concat().contains(words)),
        "{:?}",
        first.notes
    );
    assert!(
        !first.written.iter().any(|path| fs::read_to_string(path).unwrap().contains("hunter2"))
    );
    assert!(drafted(project.path()).written.is_empty());
}

#[test]
fn no_part_of_a_password_is_taken_for_a_host() {
    for (url, host) in [
        ("jdbc:postgresql://db:5432/shop?user=app&password=P@ssw0rd", Some("db")),
        ("https://pay.test/hook?from=me@corp", Some("pay.test")),
        ("https://pay.test/users/me@corp", Some("pay.test")),
        ("postgres://me:p@ss@db/shop?x=a@b", Some("db")),
        ("postgres://me:p?ss@db/shop", Some("db")),
        ("postgres://me:123/ss@db/shop", None),
        ("postgres://me:p@s/s@db/shop", None),
    ] {
        let found = dependency::Dependency::from_url(url, None, "");
        assert_eq!(found.as_ref().map(|found| &*found.upstream.host), host, "{url}");
    }
}
