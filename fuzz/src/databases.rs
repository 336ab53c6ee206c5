//! Checks that the codecs of databases and brokers never panic, and always make progress.

use std::sync::LazyLock;

use brownout_policy::fault::{Effect, ErrorResponse};
use brownout_policy::policy_file::Protocol;
use brownout_policy::scenario::Scenario;
use brownout_proxy::framed_harness::{Turn, decode_conversation};

static INJECTED_ERROR: LazyLock<ErrorResponse> = LazyLock::new(|| {
    let scenario = Scenario::from_toml(b"fault = { proxy = 'p', kind = 'error', ttl = '1s' }", "s");
    match &scenario.expect("it is valid").faults[0].effect {
        Effect::Error(error) => ErrorResponse::clone(error),
        _ => unreachable!("the fault is an error"),
    }
});

pub fn redis(input: &[u8]) -> bool {
    decode_conversation(Protocol::Redis, turns(input)) > 0
}

pub fn postgres(input: &[u8]) -> bool {
    decode_conversation(Protocol::Postgres, turns(input)) > 0
}

pub fn mysql(input: &[u8]) -> bool {
    decode_conversation(Protocol::Mysql, turns(input)) > 0
}

pub fn amqp(input: &[u8]) -> bool {
    decode_conversation(Protocol::Amqp, turns(input)) > 0
}

pub fn kafka(input: &[u8]) -> bool {
    decode_conversation(Protocol::Kafka, turns(input)) > 0
}

pub fn mongodb(input: &[u8]) -> bool {
    decode_conversation(Protocol::Mongodb, turns(input)) > 0
}

/// Splits the input into turns at each `^`. A turn starts with `S` for the server, `F` for a client
/// whose commands are faulted, or anything else for an ordinary client.
fn turns(input: &[u8]) -> impl Iterator<Item = Turn<'_>> {
    input.split(|byte| *byte == b'^').filter_map(<[u8]>::split_first).map(|(sender, bytes)| {
        match sender {
            b'S' => Turn::Server(bytes),
            _ => Turn::Client(bytes, (*sender == b'F').then(|| &*INJECTED_ERROR)),
        }
    })
}
