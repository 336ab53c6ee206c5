//! What each protocol's reader is given, and what it emits.

use brownout_policy::findings::{Attempt, Connection};

use super::context::ReadContext;
use super::route::Route;
use crate::call::Call;

/// A reader follows open transactions on this many connections. Further ones count as unseen.
pub(super) const MAX_CONNECTIONS: usize = 4_096;
const MAX_TARGET_BYTES: usize = 100;

/// Reads a protocol in which a command's meaning depends on earlier commands on its connection.
pub(super) trait ConnectionReader: Send {
    fn read(
        &mut self,
        attempt: &Attempt,
        connection: Connection,
        context: &ReadContext,
        emit: &mut dyn FnMut(RoutedCall<'_>),
    ) -> Result<(), UnreadableAttempt>;

    /// Forgets a connection that has closed. It may have spoken another protocol.
    fn close(
        &mut self,
        _connection_id: u64,
        _: &ReadContext,
        _emit: &mut dyn FnMut(RoutedCall<'_>),
    ) {
    }
}

/// A call, with the endpoint that it belongs to.
pub(crate) struct RoutedCall<'a> {
    pub route: Route<'a>,
    /// A hash of the procedure's name, where one endpoint serves many.
    pub procedure: Option<u64>,
    /// The collection, queue, exchange or topic, if it may be shown.
    pub target: Option<&'a str>,
    pub call: Call,
}

/// Too little of an attempt was copied to say what it was.
pub(crate) struct UnreadableAttempt;

impl<'a> RoutedCall<'a> {
    pub(super) fn of_command(name: &'a str, call: Call) -> Self {
        Self {
            route: Route { method: name, path: None, is_grpc: false },
            procedure: None,
            target: None,
            call,
        }
    }
}

/// A name is part of the schema, unless it seems to be made for one user, one request or one run.
pub(super) fn shown_target(name: &[u8]) -> Option<&str> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-:/".contains(byte);
    let digits = name.iter().filter(|byte| byte.is_ascii_digit()).count();
    let is_temporary = name.starts_with(b"amq.gen") || name.starts_with(b"amq.rabbitmq");
    let is_shown = (1..=MAX_TARGET_BYTES).contains(&name.len())
        && name.iter().all(is_plain)
        && digits <= 2
        && !is_temporary;
    str::from_utf8(name).ok().filter(|_| is_shown)
}
