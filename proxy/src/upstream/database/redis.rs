//! Sends Redis commands.

use std::io::Write;

use super::session::{DatabaseError, DatabaseLogin, Reply, fill, protocol_violation};
use crate::codec::redis::value::ValueScanner;
use crate::transport::connection::Transport;
use crate::upstream::client::FetchError;

pub(super) async fn log_in(
    transport: &mut Transport,
    login: &DatabaseLogin,
) -> Result<(), FetchError> {
    let auth = login.password.as_deref().map(|password| {
        Vec::from_iter(["AUTH"].into_iter().chain(login.user.as_deref()).chain([password]))
    });
    let select = login.database.as_deref().map(|number| vec!["SELECT", number]);
    for command in auth.into_iter().chain(select) {
        if let Some(error) = execute(transport, command.into_iter()).await?.error {
            // A server that has no AUTH repeats the arguments of the unknown command.
            let message = if error.message.starts_with("unknown command") {
                "unknown command".into()
            } else {
                error.message
            };
            return Err(DatabaseError { message, ..error }.into_login_failure());
        }
    }
    Ok(())
}

#[inline]
pub(super) async fn execute<'a>(
    transport: &mut Transport,
    arguments: impl ExactSizeIterator<Item = &'a str>,
) -> Result<Reply, FetchError> {
    write_command(transport, arguments);
    let (mut scanner, mut error, mut has_begun) = (ValueScanner::default(), None, false);
    scanner.start();
    while !scanner.is_done() {
        fill(transport).await?;
        let input = transport.input();
        let scanned = scanner.advance(input).map_err(|_| protocol_violation())?;
        if let (false, [b'-', line @ ..]) = (has_begun, &input[..scanned]) {
            let line = String::from_utf8_lossy(line.trim_ascii());
            let (code, message) = line.split_once(' ').unwrap_or((&line, ""));
            error =
                Some(DatabaseError { code: code.into(), number: None, message: message.into() });
        }
        has_begun |= scanned > 0;
        transport.consume(scanned);
    }
    Ok(Reply { error, is_in_transaction: false })
}

#[inline]
fn write_command<'a>(transport: &mut Transport, arguments: impl ExactSizeIterator<Item = &'a str>) {
    // Writing to a vector cannot fail.
    let mut command = Vec::with_capacity(128);
    let _ = write!(command, "*{}\r\n", arguments.len());
    for argument in arguments {
        let _ = write!(command, "${}\r\n{argument}\r\n", argument.len());
    }
    transport.write(&command);
}
