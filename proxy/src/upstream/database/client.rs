//! One thread's pool of connections to a database. Each carries one statement at a time.

use std::cell::RefCell;
use std::future::poll_fn;
use std::task::Poll;

use brownout_policy::policy_file::Protocol;
use brownout_policy::scenario::Argument;
use tokio::sync::Semaphore;

use super::mysql::PreparedStatements;
use super::session::{DatabaseError, DatabaseLogin};
use super::{mysql, mysql_login, postgres, redis};
use crate::transport::connection::Transport;
use crate::upstream::client::FetchError;
use crate::upstream::dial::Dialer;
use crate::upstream::route::Route;

pub struct DatabaseClient {
    route: Route,
    dialer: Dialer,
    login: DatabaseLogin,
    /// Statements get connections in the order in which they came.
    permits: Semaphore,
    #[allow(clippy::vec_box, reason = "a statement's task then holds only a pointer")]
    idle: RefCell<Vec<Box<Connection>>>,
}

struct Connection {
    transport: Transport,
    prepared: PreparedStatements,
}

impl DatabaseClient {
    pub fn new(route: Route, login: DatabaseLogin, max_connections: usize) -> Self {
        let (dialer, permits) = (Dialer::new(&route), Semaphore::new(max_connections));
        Self { route, dialer, login, permits, idle: RefCell::default() }
    }

    /// Sends a Redis command, or a query with its parameters. Nothing is ever sent twice. If the
    /// future is dropped, its connection closes.
    pub async fn execute(
        &self,
        query: Option<&str>,
        arguments: &[Argument],
    ) -> Result<Option<DatabaseError>, FetchError> {
        let _permit = self.permits.acquire().await;
        let take_idle = poll_fn(|cx| {
            let mut idle = self.idle.borrow_mut();
            let mut newest_first = std::iter::from_fn(|| idle.pop());
            Poll::Ready(newest_first.find_map(|mut connection| {
                connection.transport.is_open_and_idle(cx, false).then_some(connection)
            }))
        });
        let mut connection = match take_idle.await {
            Some(connection) => connection,
            None => Box::pin(self.connect()).await?,
        };
        let Connection { transport, prepared } = &mut *connection;
        let reply = match (self.route.protocol, query) {
            (Protocol::Postgres, Some(query)) => {
                postgres::execute(transport, query, arguments).await?
            }
            (Protocol::Mysql, Some(query)) => {
                mysql::execute(transport, prepared, query, arguments).await?
            }
            _ => {
                redis::execute(transport, arguments.iter().map(|argument| argument.text.as_str()))
                    .await?
            }
        };
        if !reply.is_in_transaction {
            self.idle.borrow_mut().push(connection);
        } else if reply.error.is_none() {
            return Err(FetchError::Cut(
                "was left in a transaction, which is rolled back; end the query with COMMIT".into(),
            ));
        }
        Ok(reply.error)
    }

    async fn connect(&self) -> Result<Box<Connection>, FetchError> {
        let mut transport = self.dialer.dial().await?;
        match self.route.protocol {
            Protocol::Postgres => {
                postgres::log_in(&mut transport, &self.route, &self.login).await?
            }
            Protocol::Mysql => {
                mysql_login::log_in(&mut transport, &self.route, &self.login).await?
            }
            _ => redis::log_in(&mut transport, &self.login).await?,
        }
        Ok(Box::new(Connection { transport, prepared: PreparedStatements::default() }))
    }
}

/// A server logs, and MySQL counts against the client's host, each connection that just vanishes.
impl Drop for DatabaseClient {
    fn drop(&mut self) {
        let farewell = match self.route.protocol {
            Protocol::Postgres => postgres::TERMINATE,
            Protocol::Mysql => mysql::QUIT,
            _ => return,
        };
        for mut connection in self.idle.take() {
            connection.transport.write_last(farewell);
        }
    }
}
