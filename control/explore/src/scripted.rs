//! Builds traces from short scripts, so that the planner and the judge are tested with no process.
//!
//! Each line is one call. `> POST /orders 201` is a front request, and the lines after it are its
//! calls: `POST /v1/charges` goes to a neighbour, and `redis SET cart:1 x` to Redis. A last word of
//! `!lost`, `!error` or `!slow` says what a fault did to the call.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use brownout_capture::{CaptureLog, ConnectionRecord, Process, ProcessTree, TlsState};
use brownout_findings::trace::Tracer;
use brownout_model::CommandExit;
use brownout_policy::Moment;
use brownout_policy::findings::{
    Attempt, AttemptHistory, Attempts, CapturedMessage, ClientOutcome, Connection,
    FaultInvolvement, FindingsSettings, Protocol, UpstreamProgress,
};

use crate::baseline::Baseline;
use crate::trace::{AttributionHints, Trace, TraceSources};

pub const NEIGHBOUR: &str = "127.0.0.1:2";
pub const REDIS: &str = "127.0.0.1:3";
const FRONT_CONNECTION: u64 = 1;
const NEIGHBOUR_CONNECTION: u64 = 2;
const REDIS_CONNECTION: u64 = 3;
const STEP: Duration = Duration::from_millis(10);
const STALL: Duration = Duration::from_secs(11);

pub struct ScriptedService {
    tracer: Tracer,
    log: CaptureLog,
    now: Moment,
    /// The neighbour gives each thing that it makes the next id.
    last_id: u64,
    is_in_multi: bool,
}

impl ScriptedService {
    pub fn new() -> Self {
        let now = Moment::ZERO + Duration::from_secs(1);
        let process = |id, tree| Arc::new(Process::new(id, "test", tree, Vec::new(), Moment::ZERO));
        let (tests, service) =
            (process(10, ProcessTree::Command), process(20, ProcessTree::Service));
        service.note_listening();
        let mut log = CaptureLog::default();
        for (id, address, caller, servers) in [
            (FRONT_CONNECTION, "127.0.0.1:1", &tests, vec![service.clone()]),
            (NEIGHBOUR_CONNECTION, NEIGHBOUR, &service, Vec::new()),
            (REDIS_CONNECTION, REDIS, &service, Vec::new()),
        ] {
            let record = ConnectionRecord {
                proxy: address.into(),
                destination: address.parse().unwrap(),
                caller: caller.clone(),
                servers,
                opened: now,
                protocol: None,
                tls: TlsState::None,
                server_name: None,
                is_closed: false,
            };
            log.connections.insert(id, record);
        }
        let tracer = Tracer::new([7; 16], now, SystemTime::UNIX_EPOCH);
        Self { tracer, log, now, last_id: 1000, is_in_multi: false }
    }

    pub fn baseline(&mut self, script: &str) -> Baseline {
        Baseline::new(vec![self.run(script), self.run(script)], false).unwrap()
    }

    /// The command passes unless a front request fails.
    pub fn run(&mut self, script: &str) -> Trace {
        self.tracer.restart(&FindingsSettings::default());
        let (started, mut attempts) = (self.now, Vec::new());
        for request in script.split('>').skip(1) {
            let mut lines = request.lines().map(str::trim).filter(|line| !line.is_empty());
            let (line, status) = lines.next().unwrap().rsplit_once(' ').unwrap();
            let began = self.advance(STEP);
            attempts.extend(lines.map(|line| self.call(line)));
            let history = AttemptHistory {
                began,
                ended: self.advance(STEP),
                upstream_progress: UpstreamProgress::Done,
                ..AttemptHistory::default()
            };
            let front = self.http(line, status.parse().unwrap(), history);
            attempts.push(Attempt { captured_connection: FRONT_CONNECTION, ..front });
        }
        let has_failed = |attempt: &Attempt| {
            attempt.captured_connection == FRONT_CONNECTION && attempt.status >= 500
        };
        let exit = Some(CommandExit::Code(attempts.iter().any(has_failed).into()));
        self.tracer.add(&Attempts { batches: vec![Arc::new(attempts)], ..Attempts::default() });
        let (taken, command_ended) = (self.tracer.take(), self.advance(STEP));
        let sources =
            TraceSources { calls: taken.calls, missed: taken.missed, started, command_ended, exit };
        Trace::new(sources, &self.log, &AttributionHints::default(), self.now)
    }

    fn advance(&mut self, span: Duration) -> Moment {
        self.now = self.now + span;
        self.now
    }

    fn call(&mut self, line: &str) -> Attempt {
        use {ClientOutcome::*, FaultInvolvement::*, UpstreamProgress::*};
        let (line, fault) = line.split_once(" !").unwrap_or((line, ""));
        let (upstream_progress, client_outcome, fault_involvement, status) = match fault {
            "lost" => (Done, Failed, Broken, 201),
            "error" => (Nothing, Failed, Broken, 503),
            "slow" => (Done, Settled, Slowed, 201),
            _ => (Done, Settled, Untouched, 201),
        };
        let history = AttemptHistory {
            began: self.advance(STEP),
            ended: self.advance(if fault == "slow" { STALL } else { STEP }),
            upstream_progress,
            client_outcome,
            fault_involvement,
            ..AttemptHistory::default()
        };
        match line.strip_prefix("redis ") {
            Some(command) => self.redis(command, history),
            None => self.http(line, status, history),
        }
    }

    fn http(&mut self, line: &str, status: u16, history: AttemptHistory) -> Attempt {
        const JSON: &str = "content-type: application/json\r\n\r\n";
        self.last_id += 1;
        let body = if line.starts_with("GET") { "" } else { r#"{"amount":5}"# };
        Attempt {
            protocol: Protocol::Http,
            captured_connection: NEIGHBOUR_CONNECTION,
            status,
            history,
            request: whole(format!("{line} HTTP/1.1\r\n{JSON}{body}")),
            answer: whole(format!("HTTP/1.1 {status} \r\n{JSON}{{\"id\":{}}}", self.last_id)),
        }
    }

    fn redis(&mut self, command: &str, history: AttemptHistory) -> Attempt {
        let words: Vec<&str> = command.split(' ').collect();
        let bulk = |word: &&str| format!("${}\r\n{word}\r\n", word.len());
        let request = format!("*{}\r\n{}", words.len(), words.iter().map(bulk).collect::<String>());
        let is_in_transaction = self.is_in_multi;
        self.is_in_multi = words[0] == "MULTI" || (is_in_transaction && words[0] != "EXEC");
        let reply = match words[0] {
            _ if history.upstream_progress == UpstreamProgress::Nothing => "",
            "EXEC" => "*1\r\n:1\r\n",
            _ if is_in_transaction => "+QUEUED\r\n",
            "GET" => "$-1\r\n",
            "MULTI" | "SET" => "+OK\r\n",
            _ => ":1\r\n",
        };
        Attempt {
            protocol: Protocol::Redis(Connection { id: 1, login: 0, is_in_transaction }),
            captured_connection: REDIS_CONNECTION,
            status: 0,
            history,
            request: whole(request),
            answer: whole(reply.into()),
        }
    }
}

fn whole(text: String) -> CapturedMessage {
    CapturedMessage { bytes: text.into_bytes(), is_whole: true }
}
