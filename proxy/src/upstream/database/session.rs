//! What the clients of all three databases share.

use std::future::poll_fn;

use crate::transport::connection::Transport;
use crate::transport::error::describe_tls_error;
use crate::upstream::client::FetchError;
use crate::upstream::route::Route;

/// The parts of a reply that are read are never longer.
pub(super) const MAX_READ_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct DatabaseLogin {
    pub user: Option<String>,
    pub password: Option<String>,
    pub database: Option<String>,
    pub tls: TlsUse,
}

/// Whether PostgreSQL or MySQL is asked for TLS.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TlsUse {
    Never,
    IfOffered,
    Always,
}

/// The server's error for one statement.
pub struct DatabaseError {
    /// An SQLSTATE, or the first word of a Redis error.
    pub code: String,
    /// MySQL's own number.
    pub number: Option<i32>,
    /// It may repeat values.
    pub(super) message: String,
}

/// How a statement ended.
pub(super) struct Reply {
    pub error: Option<DatabaseError>,
    /// It left a transaction open, so its connection is not fit for another.
    pub is_in_transaction: bool,
}

impl DatabaseError {
    /// The message is shown only for a mistake in the statement itself, where it holds no data.
    pub fn describe(&self) -> String {
        let is_about_statement =
            self.code.starts_with("42") || self.message.starts_with("wrong number of arguments");
        let number = self.number.map(|number| format!(" ({number})")).unwrap_or_default();
        let message =
            if is_about_statement { format!(": {:.200}", self.message) } else { String::new() };
        format!("the server answered with the error {:.32}{number}{message}", self.code)
    }

    pub(super) fn into_login_failure(self) -> FetchError {
        FetchError::Unreachable(format!("refused the login: {:.200}", self.message))
    }
}

pub(super) fn protocol_violation() -> FetchError {
    FetchError::Cut("does not speak the protocol that the load does".into())
}

/// Sends what is queued, and waits for more input.
#[inline]
pub(super) async fn fill(transport: &mut Transport) -> Result<(), FetchError> {
    let filled = poll_fn(|cx| {
        // A failed write must not hide an error that can still be read.
        let _ = transport.poll_flush(cx);
        transport.poll_fill(cx)
    });
    match filled.await {
        Ok(1..) => Ok(()),
        _ => Err(FetchError::Cut("closed the connection".into())),
    }
}

/// Waits until the input has at least `count` bytes.
#[inline]
pub(super) async fn fill_to(transport: &mut Transport, count: usize) -> Result<&[u8], FetchError> {
    while transport.input().len() < count {
        fill(transport).await?;
    }
    Ok(&transport.input()[..count])
}

/// Discards this many bytes, holding few of them at a time.
#[inline]
pub(super) async fn skip(transport: &mut Transport, mut count: usize) -> Result<(), FetchError> {
    loop {
        let available = count.min(transport.input().len());
        transport.consume(available);
        count -= available;
        if count == 0 {
            return Ok(());
        }
        fill(transport).await?;
    }
}

/// Whether to start TLS, given whether the server offers it.
pub(super) fn wants_tls(login: &DatabaseLogin, is_offered: bool) -> Result<bool, FetchError> {
    if login.tls == TlsUse::Always && !is_offered {
        return Err(FetchError::Unreachable("has TLS turned off, and the load requires it".into()));
    }
    Ok(is_offered && login.tls != TlsUse::Never)
}

pub(super) async fn start_tls(transport: &mut Transport, route: &Route) -> Result<(), FetchError> {
    let tls = route.negotiated_tls().ok_or_else(protocol_violation)?;
    transport.start_tls(tls.connector.session()).await.map_err(|error| {
        FetchError::Unreachable(
            describe_tls_error(&error).unwrap_or("hung up during the TLS handshake".into()),
        )
    })
}
