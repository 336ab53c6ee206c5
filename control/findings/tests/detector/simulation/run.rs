//! Simulates one client against one upstream, with a fault that loses responses.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};

use brownout_policy::Moment;
use brownout_policy::findings::Attempt;
use fastrand::Rng;

use super::caller::{Caller, Identity, Key, KeyPlace, Operation, PerAttemptField, pick};
use super::encoding::Format;
use super::upstream::{Naming, Upstream, WorkLog};
use crate::traffic::{lose_response, ms};

pub struct Run {
    pub attempts: Vec<Attempt>,
    /// When each request of the load was answered. Half of the runs have no load.
    pub load_times: Vec<Moment>,
    /// The requests whose client gave up.
    pub failures: u64,
    pub was_doubled: bool,
    pub visibility: Visibility,
    pub description: String,
}

/// How much the traffic can show. This follows from how the client and the upstream are built, and
/// not from the verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Visibility {
    RequestsDiffer,
    /// Different operations often make the same request.
    Identical,
    /// A key is sent again, and no response names a result, so honouring the key and ignoring it
    /// look the same.
    KeyWithEmptyResponses,
    /// Operations differ only in an id that each attempt makes anew, so a retry is a new operation.
    OnlyANewId,
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Count(u64),
    Share(f64),
}

impl Run {
    pub fn simulate(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let (caller, mut upstream) = (Caller::draw(&mut random), Upstream::draw(&mut random));
        upstream.honours_keys &= caller.format != Format::Redis;
        let mut fault = pick(
            &mut random,
            &[Fault::Count(1), Fault::Count(3), Fault::Share(0.1), Fault::Share(0.3)],
        );
        let count = pick(&mut random, &[10, 20, 40, 100]);
        let fault_from = random.u64(..count / 2);
        let has_load = random.bool();
        let description = format!(
            "{caller:?} {upstream:?} {fault:?} of {count} from {fault_from}, load {has_load}"
        );

        let operations = operations(&caller, count, &mut random);
        let (mut attempts, mut load_times, mut work_log) =
            (Vec::new(), Vec::new(), WorkLog::default());
        // Each entry is a time, an operation and the number of its attempt.
        let mut due: BinaryHeap<_> =
            (0..caller.workers.min(count)).map(|worker| Reverse((worker, worker, 0))).collect();
        let (mut started, mut failures) = (due.len() as u64, 0);
        while let Some(Reverse((at, number, attempt))) = due.pop() {
            let request = caller.request(&operations[number as usize], attempt, at, &mut random);
            let response =
                upstream.respond(&mut work_log, number, request.key.as_ref(), &mut random);
            let mut sent = caller.format.encode(&request, &response, at, &mut random);
            let ended = at + random.u64(2..20);
            sent.history.ended = ms(ended);
            let is_lost = number >= fault_from && fault.hits(&mut random);
            attempts.push(if is_lost { lose_response(sent) } else { sent });
            if is_lost && attempt + 1 < caller.attempts {
                due.push(Reverse((
                    ended + 1 + (caller.backoff_ms << attempt),
                    number,
                    attempt + 1,
                )));
                continue;
            }
            failures += u64::from(is_lost);
            load_times.extend(has_load.then_some(ms(ended)));
            if started < count {
                due.push(Reverse((ended + random.u64(1..50), started, 0)));
                started += 1;
            }
        }
        let was_doubled = HashSet::<&u64>::from_iter(&work_log.work).len() < work_log.work.len();
        Self {
            attempts,
            load_times,
            failures,
            was_doubled,
            visibility: visibility(&caller, &upstream),
            description,
        }
    }
}

/// A deliberate repeat has the fields of the operation before it, under a key of its own.
fn operations(caller: &Caller, count: u64, random: &mut Rng) -> Vec<Operation> {
    let mut all: Vec<Operation> = Vec::new();
    for number in 0..count {
        let mut operation = caller.operation(number, random);
        if let Some(previous) = all.last().filter(|_| random.f64() < caller.repeats) {
            operation.fields.clone_from(&previous.fields);
        }
        all.push(operation);
    }
    all
}

fn visibility(caller: &Caller, upstream: &Upstream) -> Visibility {
    let coincides = matches!(caller.identity, Identity::FewProducts | Identity::Nothing);
    let has_own_value =
        caller.key == Key::EachOperation || caller.stamps.contains(&PerAttemptField::TraceSpan);
    let has_no_names = matches!(caller.format, Format::Grpc | Format::Postgres);
    let has_nameless_id = has_no_names
        && (caller.stamps.contains(&PerAttemptField::Nonce)
            || (caller.key, caller.key_place) == (Key::EachAttempt, KeyPlace::Body));
    if caller.format.is_http()
        && caller.key == Key::EachOperation
        && upstream.naming == Naming::Nothing
    {
        Visibility::KeyWithEmptyResponses
    } else if !coincides || has_own_value {
        Visibility::RequestsDiffer
    } else if caller.stamps.contains(&PerAttemptField::RowId) || has_nameless_id {
        Visibility::OnlyANewId
    } else {
        Visibility::Identical
    }
}

impl Fault {
    fn hits(&mut self, random: &mut Rng) -> bool {
        match self {
            Self::Count(0) => false,
            Self::Count(left) => {
                *left -= 1;
                true
            }
            Self::Share(share) => random.f64() < *share,
        }
    }
}
