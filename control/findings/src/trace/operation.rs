//! What a call asks for, without its values.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Operation {
    pub kind: OperationKind,
    /// An HTTP method, or a database's command.
    pub name: String,
    /// A path template, a table, a collection, a queue, a topic or the start of a key. A commit has
    /// that of its first write.
    pub target: Option<String>,
    /// A hash of the procedure's name, where one endpoint serves many.
    pub procedure: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum OperationKind {
    Http,
    Redis,
    Postgres,
    Mysql,
    Amqp,
    Kafka,
    Mongodb,
}

#[rustfmt::skip]
const REDIS_HOUSEKEEPING: [&str; 24] = [
    "AUTH", "CLIENT", "CLUSTER", "COMMAND", "CONFIG", "DBSIZE", "DISCARD", "ECHO", "FLUSHALL",
    "FLUSHDB", "FUNCTION", "HELLO", "INFO", "MULTI", "OTHER", "PING", "QUIT", "READONLY", "RESET",
    "SCRIPT", "SELECT", "TIME", "UNWATCH", "WATCH",
];
#[rustfmt::skip]
const REDIS_WAITS: [&str; 11] = [
    "BLMOVE", "BLMPOP", "BLPOP", "BRPOP", "BRPOPLPUSH", "BZMPOP", "BZPOPMAX", "BZPOPMIN", "WAIT",
    "XREAD", "XREADGROUP",
];
#[rustfmt::skip]
const STATEMENTS_ON_DATA: [&str; 11] = [
    "CALL", "COMMIT", "COPY", "DELETE", "INSERT", "MERGE", "NOTIFY", "REPLACE", "SELECT", "UPDATE", "WITH",
];

impl Operation {
    /// Whether it reads or changes the application's data. Logins, pings, the control of
    /// transactions, changes to the schema and waits for a message do not.
    pub fn is_on_data(&self) -> bool {
        let (name, target) = (self.name.as_str(), self.target.as_deref());
        match self.kind {
            OperationKind::Http | OperationKind::Mongodb => true,
            OperationKind::Amqp | OperationKind::Kafka => !self.is_wait(),
            OperationKind::Redis => {
                !REDIS_HOUSEKEEPING.contains(&name)
                    && !REDIS_WAITS.contains(&name)
                    && !name.ends_with("SUBSCRIBE")
            }
            OperationKind::Postgres | OperationKind::Mysql => {
                let is_on_catalog = target.is_some_and(|table| table.starts_with("pg_"));
                let needs_table = matches!(name, "SELECT" | "COMMIT");
                STATEMENTS_ON_DATA.contains(&name)
                    && !is_on_catalog
                    && (target.is_some() || !needs_table)
            }
        }
    }

    /// Whether a fault's `match.target` picks it. In Redis, that is the start of a key.
    pub fn has_target(&self, target: &str) -> bool {
        self.target.as_deref().is_some_and(|own| match self.kind {
            OperationKind::Redis => own.starts_with(target),
            _ => own == target,
        })
    }

    /// Whether it waits for a message, as a worker does.
    pub fn is_wait(&self) -> bool {
        match self.kind {
            OperationKind::Redis => REDIS_WAITS.contains(&self.name.as_str()),
            _ => matches!(self.name.as_str(), "basic.deliver" | "basic.get" | "Fetch"),
        }
    }

    /// Whether it tells a broker that messages need not be delivered again.
    pub fn is_acknowledgement(&self) -> bool {
        matches!(
            self.name.as_str(),
            "basic.ack" | "basic.nack" | "basic.reject" | "OffsetCommit" | "TxnOffsetCommit"
        )
    }

    /// Whether a `duplicate` fault on it makes the broker deliver again.
    pub fn can_provoke_redelivery(&self) -> bool {
        matches!(self.name.as_str(), "basic.ack" | "OffsetCommit")
    }

    /// Whether it ends a transaction. A fault cannot match such a command by its target.
    pub fn is_commit(&self) -> bool {
        let commits = ["COMMIT", "EXEC", "commitTransaction", "EndTxn", "tx.commit"];
        self.kind != OperationKind::Http && commits.contains(&self.name.as_str())
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.target {
            Some(target) if self.is_commit() => write!(f, "{} ({target})", self.name),
            Some(target) => write!(f, "{} {target}", self.name),
            None => f.write_str(&self.name),
        }
    }
}
