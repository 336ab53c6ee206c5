//! From a shard's copy of an attempt to calls, by the attempt's protocol and format.

mod body;
mod compression;
mod http;
mod intent;
mod multipart;
mod postgres;
mod protobuf;
mod redis;
mod route;
mod xml;

use brownout_policy::Moment;
use brownout_policy::findings::{Attempt, FindingsSettings, Protocol};
pub(crate) use route::Route;

use crate::call::{Call, Effect};
use crate::sketch::{Key, Sketcher};

/// Open transactions are followed on this many connections of a proxy. Others count as unseen.
const MAX_CONNECTIONS: usize = 4_096;

/// One proxy's. It remembers the open transactions.
#[derive(Default)]
pub(crate) struct Reader {
    redis: redis::Reader,
    postgres: postgres::Reader,
}

/// What stays the same throughout a run.
pub(crate) struct Context {
    pub findings_settings: FindingsSettings,
    pub key: Key,
    pub origin: Moment,
    /// Seconds since 1970 at `origin`.
    pub origin_seconds: f64,
}

/// A call, and where it belongs.
pub(crate) struct Sighting<'a> {
    pub route: Route<'a>,
    /// A hash of the procedure's name, where one endpoint serves many.
    pub procedure: Option<u64>,
    pub call: Call,
}

/// Too little of an attempt was copied to say what it was.
pub(crate) struct Unreadable;

impl Reader {
    /// An attempt makes one call, except that a transaction's call comes with its end.
    pub fn read(
        &mut self,
        attempt: &Attempt,
        context: &Context,
        mut emit: impl FnMut(Sighting<'_>),
    ) -> Result<(), Unreadable> {
        let mut emit = |mut sighting: Sighting<'_>| {
            if context
                .findings_settings
                .is_safe_to_repeat(sighting.route.method, sighting.route.path)
            {
                sighting.call.effect = Effect::Read;
                sighting.call.writes = Box::default();
            }
            emit(sighting);
        };
        match attempt.protocol {
            Protocol::Http => http::read(attempt, context, &mut emit),
            Protocol::Redis(connection) => self.redis.read(attempt, connection, context, &mut emit),
            Protocol::Postgres(connection) => {
                self.postgres.read(attempt, connection, context, &mut emit)
            }
            Protocol::Closed(connection) => {
                self.redis.close(connection);
                self.postgres.close(connection, context, &mut emit);
                Ok(())
            }
        }
    }
}

impl Context {
    fn sketcher(&self, at: Moment) -> Sketcher {
        Sketcher::new(self.key, self.origin_seconds + at.since(self.origin).as_secs_f64())
    }
}

impl<'a> Sighting<'a> {
    fn of_command(name: &'a str, call: Call) -> Self {
        Self { route: Route { method: name, path: None, is_grpc: false }, procedure: None, call }
    }
}
