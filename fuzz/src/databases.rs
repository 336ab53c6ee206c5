//! Conversations with a database: no panic, and every piece makes progress.

use std::sync::LazyLock;

use brownout_policy::fault::{Effect, ErrorAnswer};
use brownout_policy::scenario::Scenario;
use brownout_proxy::framed_harness::{self as harness, Turn};

static ERROR: LazyLock<ErrorAnswer> = LazyLock::new(|| {
    let scenario = Scenario::from_toml(b"fault = { proxy = 'p', kind = 'error', ttl = '1s' }", "s");
    match &scenario.expect("it is valid").faults[0].effect {
        Effect::Error(answer) => ErrorAnswer::clone(answer),
        _ => unreachable!("the fault is an error"),
    }
});

pub fn redis(input: &[u8]) -> bool {
    harness::redis(turns(input)) > 0
}

pub fn postgres(input: &[u8]) -> bool {
    harness::postgres(turns(input)) > 0
}

/// Each turn follows a `^`, and starts with `S` for the server, `F` for a faulted caller, or anything else for a caller.
fn turns(input: &[u8]) -> impl Iterator<Item = Turn<'_>> {
    input.split(|byte| *byte == b'^').filter_map(<[u8]>::split_first).map(
        |(who, bytes)| match who {
            b'S' => Turn::Server(bytes),
            _ => Turn::Client(bytes, (*who == b'F').then(|| &*ERROR)),
        },
    )
}
