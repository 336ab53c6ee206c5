//! Turns a shard's copy of an attempt into calls, according to its protocol.
//!
//! To add a protocol, give it a folder here with a type that implements `ConnectionReader`, and an
//! arm in the match in `AttemptReader::read`.

mod amqp;
mod context;
mod format;
mod http;
mod kafka;
mod mongodb;
mod mysql;
mod postgres;
mod protocol;
mod recent;
mod redis;
mod route;
mod sql;
mod transactions;
mod verbs;

use std::mem::{Discriminant, discriminant};

use brownout_policy::findings::{Attempt, Protocol};
use brownout_policy::sql::Dialect;
pub(crate) use context::ReadContext;
pub(crate) use protocol::RoutedCall;
use protocol::{ConnectionReader, UnreadableAttempt};
pub(crate) use redis::command_words;

use crate::call::RepeatEffect;

/// Reads one proxy's attempts.
#[derive(Default)]
pub(crate) struct AttemptReader {
    /// Each protocol's reader is made when its first attempt comes.
    readers: Vec<(Discriminant<Protocol>, Box<dyn ConnectionReader>)>,
}

/// The SQL of a copied command, if it has any.
pub(crate) fn sql_text(request: &[u8], dialect: Dialect) -> Option<&[u8]> {
    match dialect {
        Dialect::Postgres => postgres::sql_text(request),
        Dialect::Mysql => mysql::sql_text(request),
    }
}

impl AttemptReader {
    /// An attempt usually makes one call, but a transaction's call is emitted only at its end.
    pub fn read(
        &mut self,
        attempt: &Attempt,
        context: &ReadContext,
        mut emit: impl FnMut(RoutedCall<'_>),
    ) -> Result<(), UnreadableAttempt> {
        let mut emit = |mut routed: RoutedCall<'_>| {
            let (method, path) = (routed.route.method, routed.route.path);
            if context.findings_settings.is_safe_to_repeat(method, path) {
                routed.call.effect = RepeatEffect::Read;
                routed.call.writes = Box::default();
            }
            emit(routed);
        };
        let (reader, connection) = match attempt.protocol {
            Protocol::Http => return http::read(attempt, context, &mut emit),
            Protocol::Redis(connection) => (self.reader::<redis::RedisReader>(attempt), connection),
            Protocol::Postgres(connection) => {
                (self.reader::<postgres::PostgresReader>(attempt), connection)
            }
            Protocol::Mysql(connection) => (self.reader::<mysql::MysqlReader>(attempt), connection),
            Protocol::Amqp(connection) => (self.reader::<amqp::AmqpReader>(attempt), connection),
            Protocol::Kafka(connection) => (self.reader::<kafka::KafkaReader>(attempt), connection),
            Protocol::Mongodb(connection) => {
                (self.reader::<mongodb::MongodbReader>(attempt), connection)
            }
            Protocol::Closed(connection_id) => {
                for (_, reader) in &mut self.readers {
                    reader.close(connection_id, context, &mut emit);
                }
                return Ok(());
            }
        };
        reader.read(attempt, connection, context, &mut emit)
    }

    fn reader<R: ConnectionReader + Default + 'static>(
        &mut self,
        attempt: &Attempt,
    ) -> &mut dyn ConnectionReader {
        let protocol = discriminant(&attempt.protocol);
        let index =
            self.readers.iter().position(|(known, _)| *known == protocol).unwrap_or_else(|| {
                self.readers.push((protocol, Box::new(R::default())));
                self.readers.len() - 1
            });
        &mut *self.readers[index].1
    }
}
