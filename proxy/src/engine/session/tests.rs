//! Pairing by id, on a small protocol of lines: `7 GET` is answered by `7 ok`, in any order.

use std::rc::Rc;
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::fault::{Direction, ErrorResponse};

use super::cursor::Output;
use super::{Session, SessionEnd};
use crate::codec::cluster::NodeAddresses;
use crate::codec::command::{Command, CommandName};
use crate::codec::framed::{Codec, Pairing, Rejection, RequestFrame, ResponseFrame, ResponseRole};
use crate::engine::action::Cut;
use crate::engine::fault::{ProxyId, live_fault};
use crate::engine::meters::Meters;
use crate::engine::proxy_faults::ProxyFaults;
use crate::engine::shard_faults::ShardFaults;

const NOW: Moment = Moment::from_nanos(1 << 40);

#[derive(Default)]
struct Lines;

/// The id, the word and the whole length of the first line.
fn parse_line(input: &[u8]) -> Option<(u64, &str, usize)> {
    let (line, _) = str::from_utf8(input).ok()?.split_once('\n')?;
    let (id, word) = line.split_once(' ')?;
    Some((id.parse().ok()?, word, line.len() + 1))
}

impl Codec for Lines {
    type Expected = u64;
    const PAIRING: Pairing = Pairing::ById;

    fn decode_request(&mut self, input: &[u8], _: bool) -> RequestFrame<u64> {
        let Some((id, word, length)) = parse_line(input) else { return RequestFrame::Incomplete };
        let command = Command::named(CommandName::new(word.as_bytes()));
        RequestFrame::Command { length, is_last: true, command, expected: id }
    }

    fn decode_response<'a>(
        &mut self,
        input: &'a [u8],
        expected: Option<&mut u64>,
    ) -> ResponseFrame<'a> {
        let Some((_, word, length)) = parse_line(input) else { return ResponseFrame::Incomplete };
        let role =
            if word == "ok" { ResponseRole::Plain } else { ResponseRole::Error(word.as_bytes()) };
        match expected {
            Some(_) => ResponseFrame::Part { length, role, is_last: true },
            None => ResponseFrame::Unsolicited { length },
        }
    }

    fn is_between_messages(&self) -> bool {
        true
    }

    fn reject(&mut self, id: &mut u64, _: &ErrorResponse, _: bool) -> Rejection {
        Rejection { error: format!("{id} injected\n").into(), substitute: None, is_fatal: false }
    }

    fn request_id(id: &u64) -> Option<u64> {
        Some(*id)
    }

    fn response_id(&self, input: &[u8]) -> Option<u64> {
        parse_line(input).map(|(id, ..)| id)
    }
}

impl Output for String {
    fn write(&mut self, bytes: &[u8]) {
        self.push_str(str::from_utf8(bytes).unwrap());
    }
}

fn with_fault(keys: &str) -> ProxyFaults {
    let shard = Rc::new(ShardFaults::new(|| NOW));
    shard.replace(&[live_fault(0, keys, Moment::NEVER)], Moment::NEVER);
    let faults = ProxyFaults::new(shard.clone(), Duration::from_secs(1));
    faults.set_live(shard.live_on(ProxyId(0)));
    faults
}

/// Returns what the upstream gets.
fn send(session: &mut Session<'_, Lines>, requests: &str) -> String {
    let mut upstream = String::new();
    session.read_requests(requests.as_bytes(), &mut upstream, NOW);
    while session.release(Direction::Request, &mut upstream, NOW) {}
    upstream
}

/// Returns what the client gets.
fn respond(session: &mut Session<'_, Lines>, responses: &str, now: Moment) -> String {
    let mut client = String::new();
    session.read_responses(responses.as_bytes(), &mut client, now);
    while session.release(Direction::Response, &mut client, now) {}
    client
}

#[test]
fn responses_in_any_order_pass_unchanged_and_each_ends_its_own_request() {
    for seed in 0..100 {
        let (faults, meters) =
            (with_fault("kind = 'drop'\nmatch.command = 'NEVER'"), Meters::default());
        let mut session =
            Session::<Lines>::new(&faults, &meters, Default::default(), NodeAddresses::default());
        let requests: String = (0..20).map(|id| format!("{id} GET\n")).collect();
        assert_eq!(send(&mut session, &requests), requests);
        // Id 99 answers no request, and every fourth request fails.
        let mut responses: Vec<_> = (0..20)
            .chain([99])
            .map(|id| format!("{id} {}\n", if id % 4 == 0 { "bad" } else { "ok" }))
            .collect();
        fastrand::Rng::with_seed(seed).shuffle(&mut responses);
        assert_eq!(respond(&mut session, &responses.concat(), NOW), responses.concat());
        let counts = meters.collect(NOW, true).proxy.counts;
        assert_eq!((counts.requests, counts.failures, session.pending.len()), (20, 5, 0));
    }
}

#[test]
fn an_injected_error_does_not_wait_for_earlier_requests() {
    let (faults, meters) = (with_fault("kind = 'error'\nmatch.command = 'SET'"), Meters::default());
    let mut session =
        Session::<Lines>::new(&faults, &meters, Default::default(), NodeAddresses::default());
    assert_eq!(send(&mut session, "1 GET\n2 SET\n3 GET\n"), "1 GET\n3 GET\n");
    assert_eq!(respond(&mut session, "", NOW), "2 injected\n");
    assert_eq!(respond(&mut session, "3 ok\n1 ok\n", NOW), "3 ok\n1 ok\n");
}

#[test]
fn a_fault_acts_on_the_response_with_its_requests_id() {
    let (faults, meters) =
        (with_fault("kind = 'drop_answer'\nmatch.command = 'SET'"), Meters::default());
    let mut session =
        Session::<Lines>::new(&faults, &meters, Default::default(), NodeAddresses::default());
    send(&mut session, "1 SET\n2 GET\n");
    assert_eq!(respond(&mut session, "2 ok\n1 ok\n", NOW), "2 ok\n");
    assert_eq!(session.check_end(false, true, NOW), Some(SessionEnd::Cut(Cut::ResetClient)));

    let faults = with_fault("kind = 'latency'\ndelay = '300ms'\nmatch.command = 'SET'");
    let mut session =
        Session::<Lines>::new(&faults, &meters, Default::default(), NodeAddresses::default());
    send(&mut session, "1 SET\n2 GET\n");
    assert_eq!(respond(&mut session, "2 ok\n1 ok\n", NOW), "2 ok\n");
    assert_eq!(session.wake_at(), NOW + Duration::from_millis(300));
    let due = session.wake_at();
    assert_eq!(respond(&mut session, "", due), "1 ok\n");
}
