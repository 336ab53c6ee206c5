//! Turns MySQL commands into calls. The server's status says whether a statement has been committed.
//!
//! A request's copy has `Text`, for an execution also `Types`, `Nulls` and `Content`, and then the
//! status before it as `Flags` and its name as `Command`. A response's copy has, for each result, its
//! first rows as `Content`, then `RowCount`, the inserted id as `Position`, and the status as `Flags`.
//! It may end with an `Error`.

mod value;

use std::borrow::Cow;
use std::collections::HashMap;

use brownout_policy::findings::{
    Attempt, AttemptHistory, Connection, Item, ItemTag, UpstreamProgress, item_flags,
};
use brownout_policy::sql::Dialect;
use brownout_policy::wire::mysql::{
    DEADLOCK, STATUS_AUTOCOMMIT, STATUS_IN_TRANSACTION, take_string,
};

use super::context::ReadContext;
use super::protocol::{ConnectionReader, MAX_CONNECTIONS, RoutedCall, UnreadableAttempt};
use super::sql::value::from_bytes;
use super::sql::{
    Completion, Deletions, Statement, StatementCache, Transaction, TransactionControl,
};
use crate::call::Call;

pub(super) struct MysqlReader {
    cache: StatementCache,
    deletions: Deletions,
    /// Only connections with a transaction in progress are kept.
    transactions: HashMap<u64, Transaction>,
}

/// One command, with its response.
struct CommandExchange<'a> {
    transaction: Transaction,
    history: AttemptHistory,
    is_autocommit: bool,
    login: u64,
    deletions: &'a mut Deletions,
    context: &'a ReadContext,
    emit: &'a mut dyn FnMut(RoutedCall<'_>),
}

/// What the server said of one statement.
#[derive(Default)]
struct StatementResult<'a> {
    completion: Completion<'a>,
    is_in_transaction: bool,
}

/// The SQL of a copied query or execution.
pub(super) fn sql_text(request: &[u8]) -> Option<&[u8]> {
    Item::first(request, ItemTag::Text).map(|item| item.bytes)
}

impl Default for MysqlReader {
    fn default() -> Self {
        Self {
            cache: StatementCache::new(Dialect::Mysql),
            deletions: Deletions::default(),
            transactions: HashMap::new(),
        }
    }
}

impl ConnectionReader for MysqlReader {
    fn read(
        &mut self,
        attempt: &Attempt,
        connection: Connection,
        context: &ReadContext,
        emit: &mut dyn FnMut(RoutedCall<'_>),
    ) -> Result<(), UnreadableAttempt> {
        let request = |tag| Item::first(&attempt.request.bytes, tag);
        let open = self.transactions.remove(&connection.id);
        let flags = request(ItemTag::Flags).ok_or(UnreadableAttempt)?.number();
        // An error or a reset can end a transaction without a statement that says so.
        let has_ended = flags & item_flags::IS_STATUS_CURRENT != 0 && !connection.is_in_transaction;
        let transaction = open.filter(|_| !has_ended).unwrap_or_else(|| {
            // If one is open, it began before we saw this connection.
            let mut transaction = Transaction::default();
            transaction.is_explicit = connection.is_in_transaction;
            transaction.is_partial = connection.is_in_transaction;
            transaction
        });
        let is_autocommit = flags as u16 & STATUS_AUTOCOMMIT != 0;
        let mut exchange = CommandExchange {
            transaction,
            history: attempt.history,
            is_autocommit,
            login: connection.login,
            deletions: &mut self.deletions,
            context,
            emit,
        };

        let name = request(ItemTag::Command).map_or(&[][..], |name| name.bytes);
        let bound = request(ItemTag::Content).map(|values| {
            match request(ItemTag::Types).zip(request(ItemTag::Nulls)) {
                Some((types, nulls)) => {
                    (value::parameters(types.bytes, nulls.bytes, values.bytes), true)
                }
                None => (vec![Some(from_bytes(values.bytes))], false),
            }
        });
        let (parameters, are_parameters_whole) = bound.unwrap_or((Vec::new(), true));
        let statements = match request(ItemTag::Text) {
            Some(text) if parameters.is_empty() => self.cache.split(text.bytes, context.key).into(),
            Some(text) => self.cache.prepared(text.bytes, context.key),
            None if matches!(name, b"PING" | b"USE" | b"FETCH") => [].into(),
            // Only the statement's first word was kept.
            None => self.cache.split(name, context.key).into(),
        };
        let is_whole =
            attempt.request.is_whole && are_parameters_whole && request(ItemTag::Text).is_some();
        exchange.transaction.is_partial |= !is_whole && !statements.is_empty() && name != b"SELECT";
        exchange.run(&statements, &parameters, &attempt.answer.bytes);

        if exchange.transaction.is_explicit && self.transactions.len() < MAX_CONNECTIONS {
            self.transactions.insert(connection.id, exchange.transaction);
        }
        Ok(())
    }

    fn close(&mut self, connection_id: u64, _: &ReadContext, _: &mut dyn FnMut(RoutedCall<'_>)) {
        self.transactions.remove(&connection_id);
    }
}

impl CommandExchange<'_> {
    fn run(
        &mut self,
        statements: &[Statement],
        parameters: &[Option<Cow<'_, str>>],
        response: &[u8],
    ) {
        let mut results = read_results(response);
        let error = Item::first(response, ItemTag::Error).map(Item::number);
        // A routine gives several results, and only the last says how it ended.
        if statements.len() == 1 {
            results.drain(..results.len().saturating_sub(usize::from(error.is_none())));
        }
        for (index, statement) in statements.iter().enumerate() {
            let result = results.get(index);
            let upstream_progress = match (result, self.history.upstream_progress) {
                (Some(_), UpstreamProgress::DoneTooLate) => UpstreamProgress::DoneTooLate,
                (Some(_), _) => UpstreamProgress::Done,
                (None, progress) => progress,
            };
            self.run_statement(
                statement,
                parameters,
                result,
                AttemptHistory { upstream_progress, ..self.history },
            );
            if upstream_progress == UpstreamProgress::Nothing {
                break;
            }
        }
        if error == Some(DEADLOCK.into()) {
            self.transaction = Transaction::default();
        }
    }

    fn run_statement(
        &mut self,
        statement: &Statement,
        parameters: &[Option<Cow<'_, str>>],
        result: Option<&StatementResult<'_>>,
        history: AttemptHistory,
    ) {
        let has_failed = history.upstream_progress == UpstreamProgress::Nothing;
        let mut call = Call::default();
        match statement.control {
            Some(TransactionControl::Commit) => return self.commit("COMMIT", history),
            Some(_) if has_failed => {}
            Some(TransactionControl::Begin) => {
                // It commits whatever is open.
                if self.transaction.has_writes() {
                    self.commit("COMMIT", history);
                }
                self.transaction.is_explicit = true;
            }
            Some(TransactionControl::Rollback) => self.transaction = Transaction::default(),
            Some(TransactionControl::Savepoint(name)) => self.transaction.add_savepoint(name),
            Some(TransactionControl::RollbackTo(name)) => self.transaction.roll_back_to(name),
            None => {
                let stays_open = result
                    .map_or(self.transaction.is_explicit || !self.is_autocommit, |result| {
                        result.is_in_transaction
                    });
                // An error undoes its own statement, and leaves the rest of the transaction.
                let mut discarded = Transaction::default();
                let transaction =
                    if has_failed && stays_open { &mut discarded } else { &mut self.transaction };
                let completion = result.map(|result| &result.completion);
                call = transaction.add(statement, (parameters, completion), &history, self.context);
                transaction.is_explicit = stays_open;
                if !stays_open {
                    return self.commit(statement.verb, history);
                }
            }
        }
        (self.emit)(RoutedCall::of_command(statement.verb, Call { history, ..call }));
    }

    fn commit(&mut self, verb: &str, history: AttemptHistory) {
        let call = std::mem::take(&mut self.transaction).into_call(
            history,
            self.login,
            self.deletions,
            self.context,
        );
        (self.emit)(RoutedCall::of_command(verb, call));
    }
}

fn read_results(response: &[u8]) -> Vec<StatementResult<'_>> {
    let (mut results, mut completion) = (Vec::new(), Completion::default());
    for item in Item::all(response) {
        match item.tag {
            ItemTag::Content => {
                // A binary row gives nothing of use when it is read as text, and does no harm.
                let mut row = item.bytes;
                completion
                    .values
                    .extend(std::iter::from_fn(|| take_string(&mut row)).map(from_bytes));
                completion.is_select = true;
            }
            ItemTag::RowCount => completion.row_count = Some(item.number().cast_unsigned()),
            ItemTag::Position => completion.insert_id = Some(item.number()).filter(|id| *id != 0),
            ItemTag::Flags => results.push(StatementResult {
                completion: std::mem::take(&mut completion),
                is_in_transaction: item.number() as u16 & STATUS_IN_TRANSACTION != 0,
            }),
            _ => {}
        }
    }
    results
}
