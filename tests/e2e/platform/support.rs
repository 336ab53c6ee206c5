//! A platform whose clock stands still until a test moves it, and a plain client for its API.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

pub use crate::support::*;

pub const PASSWORD: &str = "correct horse battery";
pub const DAY: u64 = 86_400;

pub struct Platform {
    pub setup: Setup,
    pub address: SocketAddr,
    pub process: Option<Brownout>,
    /// The URL of its own database on the server at `BROWNOUT_TEST_DATABASE`, if that is set.
    pub database: Option<String>,
}

/// An API client with one token, or with none.
#[derive(Clone)]
pub struct Api {
    pub address: SocketAddr,
    pub token: String,
}

pub struct Account {
    pub name: String,
    pub owner: Api,
    /// A client whose token has both scopes.
    pub api: Api,
}

impl Platform {
    pub fn start(settings: &str) -> Self {
        let database = std::env::var("BROWNOUT_TEST_DATABASE").ok().map(|server| {
            let name = format!("test_{}", fastrand::u64(..));
            query(&format!("{server}/postgres"), &format!("CREATE DATABASE {name}"), true).unwrap();
            format!("{server}/{name}")
        });
        Self::on(database, settings)
    }

    pub fn on(database: Option<String>, settings: &str) -> Self {
        let (setup, address) = (Setup::empty(), own_address());
        let setup = setup.clone().variable("BROWNOUT_CLOCK_FILE", setup.path("clock").display());
        setup.write("settings.toml", format!("listen = '{address}'\n{settings}"));
        let setup =
            database.iter().fold(setup, |setup, url| setup.variable("BROWNOUT_DATABASE", url));
        let mut platform = Self { setup, address, process: None, database };
        platform.set_clock(0);
        platform.restart();
        platform
    }

    /// Kills the platform if it is running, and starts it again.
    pub fn restart(&mut self) {
        self.process = None;
        self.process = Some(self.setup.start(&["platform", "--settings", "settings.toml"]).ready());
    }

    pub fn signal(&self, signal: Signal) {
        self.process.as_ref().unwrap().signal(signal);
    }

    /// Sets the platform's clock to this many seconds into the year 2030.
    pub fn set_clock(&self, seconds: u64) {
        let time = humantime::parse_rfc3339("2030-01-01T00:00:00Z").unwrap()
            + Duration::from_secs(seconds);
        self.setup.write("clock.new", humantime::format_rfc3339(time).to_string());
        std::fs::rename(self.setup.path("clock.new"), self.setup.path("clock")).unwrap();
    }

    /// Runs a command on the platform's own state folder.
    pub fn run_cli(&self, words: &str) -> Finished {
        self.setup
            .start(&words.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>())
            .typing(PASSWORD)
            .wait()
    }

    pub fn account(&self, name: &str, plan: &str) -> Account {
        for words in [
            format!("platform accounts add {name} {plan}"),
            format!("people add olive --role owner --operator {name}"),
        ] {
            let finished = self.run_cli(&words);
            assert_eq!(finished.code, 0, "{}", finished.stderr);
        }
        let owner = self.sign_in(name, "olive");
        Account {
            name: name.into(),
            api: owner.new_token("ci", &["reliability:run", "reliability:read"]),
            owner,
        }
    }

    pub fn anonymous(&self) -> Api {
        Api { address: self.address, token: String::new() }
    }

    pub fn sign_in(&self, account: &str, name: &str) -> Api {
        self.anonymous().with_issued_token(
            "/v1/sessions",
            json!({ "account": account, "name": name, "password": PASSWORD }),
        )
    }

    #[track_caller]
    pub fn expect_ledger_verifies(&self) {
        let verified = self.run_cli("platform verify");
        assert_eq!(verified.code, 0, "{}{}", verified.stdout, verified.stderr);
    }

    /// The first column of each row, straight from the store.
    pub fn sql(&self, statement: &str) -> Result<Vec<String>, sqlx::Error> {
        match &self.database {
            Some(url) => query(url, statement, true),
            None => query(self.setup.path("state/brownout.db").to_str().unwrap(), statement, false),
        }
    }

    /// Simulates a full disk: for SQLite by a limit on file size, and for PostgreSQL by triggers.
    pub fn fill_disk(&self, is_full: bool) {
        use rustix::process::{Pid, Resource, Rlimit, prlimit};
        if self.database.is_none() {
            let pid = Pid::from_raw(self.process.as_ref().unwrap().pid().as_raw());
            prlimit(pid, Resource::Fsize, Rlimit { current: is_full.then_some(0), maximum: None })
                .unwrap();
        } else if is_full {
            self.sql("CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'").unwrap();
            for table in ["runs", "frames"] {
                self.sql(&format!(
                    "CREATE TRIGGER fill BEFORE INSERT ON {table} EXECUTE FUNCTION fill()"
                ))
                .unwrap();
            }
        } else {
            self.sql("DROP FUNCTION fill CASCADE").unwrap();
        }
    }

    pub fn tables(&self) -> Vec<String> {
        let listing = match self.database {
            Some(_) => "SELECT tablename::text AS name FROM pg_tables WHERE schemaname = 'public'",
            None => "SELECT name FROM sqlite_schema WHERE type = 'table'",
        };
        self.sql(&format!("SELECT name FROM ({listing}) t WHERE name NOT LIKE '%sql%'")).unwrap()
    }

    /// Whether the store, or any file of the state folder, holds this text.
    pub fn store_contains(&self, text: &str) -> bool {
        let has = |table: &String| {
            self.sql(&format!("SELECT t::text FROM {table} t")).unwrap().concat().contains(text)
        };
        is_stored(&self.setup, text) || (self.database.is_some() && self.tables().iter().any(has))
    }
}

fn query(url: &str, statement: &str, is_postgres: bool) -> Result<Vec<String>, sqlx::Error> {
    use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection, query_scalar};
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        if is_postgres {
            query_scalar(AssertSqlSafe(statement))
                .fetch_all(&mut PgConnection::connect(url).await?)
                .await
        } else {
            query_scalar(AssertSqlSafe(statement))
                .fetch_all(&mut SqliteConnection::connect(url).await?)
                .await
        }
    })
}

/// Whether the database, or any other file of the state folder, holds this text.
pub fn is_stored(setup: &Setup, text: &str) -> bool {
    let files = std::fs::read_dir(setup.path("state"))
        .unwrap()
        .filter_map(|entry| std::fs::read(entry.unwrap().path()).ok());
    files.into_iter().any(|bytes| String::from_utf8_lossy(&bytes).contains(text))
}

impl Account {
    /// The policy of a newly enrolled agent, whose one proxy is `up`.
    pub fn enrol(&self, name: &str, environment: &str, origin: &Origin) -> Setup {
        let token = self.owner.with_issued_token("agents", json!({ "name": name })).token;
        let setup = Setup::to(&origin.http())
            .unbounded()
            .agent_lines(&format!("workers = 1\nenvironment = '{environment}'"));
        setup.write("token", format!("\u{feff}{token}\r\n"));
        setup.with(&format!(
            "[budget]\ncapacity = 1000\n[platform]\nurl = 'http://{}'\ntoken_file = 'token'",
            self.api.address
        ))
    }

    /// Starts an agent with the label `service=shop`, which tries the `replicas` in order.
    pub fn sidecar(
        &self,
        name: &str,
        environment: &str,
        origin: &Origin,
        replicas: &[SocketAddr],
    ) -> Brownout {
        let urls: Vec<_> = replicas.iter().map(|address| format!("http://{address}")).collect();
        let setup = self
            .enrol(name, environment, origin)
            .replacing(&format!("'http://{}'", self.api.address), &format!("{urls:?}"));
        linked(&setup.agent_lines(&format!(
            "workers = 1\nenvironment = '{environment}'\nlabels.service = 'shop'"
        )))
    }

    pub fn agent(&self, name: &str, origin: &Origin) -> Brownout {
        linked(&self.enrol(name, "staging", origin))
    }

    /// The CLI on another machine, with the account's token.
    pub fn cli(&self) -> Setup {
        Setup::empty()
            .variable("BROWNOUT_URL", format!("http://{}", self.api.address))
            .variable("BROWNOUT_TOKEN", &self.api.token)
    }

    pub fn add_person(&self, name: &str, role: &str) {
        self.owner.expect(
            201,
            "POST",
            "/v1/people",
            json!({ "name": name, "role": role, "password": PASSWORD }),
        );
    }
}

/// Starts the agents at the same time, and returns once all are linked.
pub fn linked_together<const N: usize>(policies: &[Setup; N]) -> [Brownout; N] {
    let start = |policy: &Setup| policy.start(&["agent", "--policy", "policy.toml", "--json"]);
    policies.each_ref().map(start).map(|agent| agent.ready().after("linked to the platform"))
}

/// Starts the agent, and returns once it is linked.
pub fn linked(agent: &Setup) -> Brownout {
    agent.agent().after("linked to the platform")
}

/// A scenario that answers every request to `up` with an error, for this long.
pub fn errors(ttl: &str) -> Value {
    json!({ "name": "errors", "fault": { "proxy": "up", "kind": "error", "ttl": ttl } })
}

/// A scenario that sends load to `up`, and passes.
pub fn load(duration: &str) -> Value {
    json!({ "name": "load", "load": { "proxy": "up", "rate": 20, "duration": duration } })
}

impl Api {
    /// A path that does not start with a slash is under `/v1/reliability`.
    pub fn request(&self, method: &str, path: &str, headers: &str, body: &str) -> io::Result<Conn> {
        let prefix = if path.starts_with('/') { "" } else { "/v1/reliability/" };
        let token = if self.token.is_empty() {
            String::new()
        } else {
            format!("Authorization: Bearer {}\r\n", self.token)
        };
        let mut conn = Conn::try_to(self.address)?;
        conn.try_send(format!(
            "{method} {prefix}{path} HTTP/1.1\r\nHost: test\r\n{token}{headers}Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}", body.len()))?;
        Ok(conn)
    }

    pub fn try_call(
        &self,
        method: &str,
        path: &str,
        headers: &str,
        body: &Value,
    ) -> io::Result<(u16, Value)> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let answer = self.request(method, path, headers, &body)?.try_message()?;
        assert!(
            answer.status() < 400
                || answer.header("content-type") == Some("application/problem+json"),
            "{}",
            answer.head
        );
        Ok((answer.status(), serde_json::from_slice(&answer.body).unwrap_or_default()))
    }

    #[track_caller]
    pub fn expect(&self, status: u16, method: &str, path: &str, body: Value) -> Value {
        let (got, answer) = self.try_call(method, path, "", &body).unwrap();
        assert_eq!(got, status, "{method} {path}: {answer}");
        answer
    }

    #[track_caller]
    pub fn refuses(&self, status: u16, method: &str, path: &str, body: Value, detail: &str) {
        let problem = self.expect(status, method, path, body);
        assert!(problem["detail"].as_str().unwrap().contains(detail), "{problem}");
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.expect(200, "GET", path, Value::Null)
    }

    #[track_caller]
    pub fn items(&self, path: &str) -> Vec<Value> {
        self.get(path)["items"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn post(&self, path: &str) -> Value {
        self.expect(200, "POST", path, Value::Null)
    }

    #[track_caller]
    pub fn with_issued_token(&self, path: &str, body: Value) -> Self {
        Self {
            token: self.expect(201, "POST", path, body)["token"].as_str().unwrap().into(),
            ..*self
        }
    }

    pub fn new_token(&self, name: &str, scopes: &[&str]) -> Self {
        self.with_issued_token("/v1/tokens", json!({ "name": name, "scopes": scopes }))
    }

    /// Starts a run, and returns its id.
    #[track_caller]
    pub fn start(&self, agent: &str, scenario: Value) -> String {
        text(
            &self.expect(201, "POST", "runs", json!({ "agent": agent, "scenario": scenario }))["id"],
        )
    }

    /// Starts a run on every sidecar, and returns the run.
    #[track_caller]
    pub fn start_on_all(&self, scenario: Value) -> Value {
        self.expect(
            201,
            "POST",
            "runs",
            json!({ "labels": { "service": "shop" }, "scenario": scenario }),
        )
    }

    /// Starts a run, and returns its id once its first fault is live.
    #[track_caller]
    pub fn start_fault(&self, agent: &str, scenario: Value) -> String {
        let run = self.start(agent, scenario);
        self.wait_for_frame(&run, "timeline");
        run
    }

    #[track_caller]
    pub fn run(&self, run: &str) -> Value {
        self.get(&format!("runs/{run}"))
    }

    /// The ids and data of a stream's events.
    pub fn stream(&self, path: &str, headers: &str) -> impl Iterator<Item = (u64, Value)> + use<> {
        let mut conn = self.request("GET", path, headers, "").unwrap();
        assert_eq!(conn.head().header("content-type"), Some("text/event-stream"));
        let began = std::time::Instant::now();
        std::iter::from_fn(move || {
            loop {
                assert!(began.elapsed() < 2 * WAIT_TIMEOUT, "the stream went on and on");
                let size = usize::from_str_radix(conn.line().ok()?.trim(), 16)
                    .ok()
                    .filter(|size| *size > 0)?;
                let chunk = String::from_utf8(conn.try_take(size + 2).unwrap()).unwrap();
                let field = |name| chunk.lines().find_map(|line: &str| line.strip_prefix(name));
                if let Some(data) = field("data: ") {
                    return Some((
                        field("id: ").map_or(0, |id| id.parse().unwrap()),
                        serde_json::from_str(data).unwrap(),
                    ));
                }
            }
        })
    }

    #[track_caller]
    pub fn wait_for_frame(&self, run: &str, event: &str) -> Value {
        let found = self
            .stream(&format!("runs/{run}/events?after=0"), "")
            .find(|(_, frame)| frame["event"] == event);
        found.unwrap_or_else(|| panic!("no {event} in {}", self.run(run))).1
    }

    /// Waits for the run to end, checks its status and its reason, and returns it.
    #[track_caller]
    pub fn ends(&self, run: &str, status: &str, reason: &str) -> Value {
        let run = self.wait_for_frame(run, "finished")["run"].take();
        assert!(
            run["status"] == status && run["reason"].as_str().unwrap_or_default().contains(reason),
            "{}: {}",
            run["status"],
            run["reason"]
        );
        run
    }
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap().into()
}

pub fn column(items: &[Value], key: &str) -> Vec<Value> {
    items.iter().map(|item| item[key].clone()).collect()
}

pub fn status_through(agent: &Brownout) -> u16 {
    agent.connect().ask(GET).status()
}
