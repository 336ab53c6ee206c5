//! Turns PostgreSQL commands into calls. A write counts only when the server commits it, so the
//! call that can be repeated is the COMMIT, or the end of a transaction that had no BEGIN.

mod value;
mod wire;

use std::collections::HashMap;

use brownout_policy::findings::{
    Attempt, AttemptHistory, ClientOutcome, Connection, UpstreamProgress,
};
use wire::{CommandCompletion, Parameter, Request, Response};

use super::context::ReadContext;
use super::protocol::{ConnectionReader, MAX_CONNECTIONS, RoutedCall, UnreadableAttempt};
use super::sql::{
    Completion, Deletions, Statement, StatementCache, Transaction, TransactionControl,
};
use crate::call::Call;

#[derive(Default)]
pub(super) struct PostgresReader {
    cache: StatementCache,
    deletions: Deletions,
    /// Only connections with a transaction in progress are kept.
    sessions: HashMap<u64, Session>,
}

#[derive(Default)]
struct Session {
    login: u64,
    transaction: Transaction,
    /// The combined timing and outcome of the commands that the next Sync will commit.
    unsynced: Option<AttemptHistory>,
}

/// The SQL of a copied Query or Execute.
pub(super) fn sql_text(request: &[u8]) -> Option<&[u8]> {
    match Request::parse(request)? {
        Request::Query(text) | Request::Execute { text, .. } => Some(text),
        Request::Sync => None,
    }
}

impl ConnectionReader for PostgresReader {
    fn read(
        &mut self,
        attempt: &Attempt,
        connection: Connection,
        context: &ReadContext,
        emit: &mut dyn FnMut(RoutedCall<'_>),
    ) -> Result<(), UnreadableAttempt> {
        let mut session = self.sessions.remove(&connection.id).unwrap_or_default();
        session.login = connection.login;
        if connection.is_in_transaction && !session.transaction.is_explicit {
            // The transaction began before we saw this connection.
            session.transaction.is_explicit = true;
            session.transaction.is_partial = true;
        }
        let request = Request::parse(&attempt.request.bytes);
        session.transaction.is_partial |= !attempt.request.is_whole;
        let response = Response::parse(&attempt.answer.bytes);
        let mut exchange = CommandExchange {
            session,
            history: attempt.history,
            response,
            deletions: &mut self.deletions,
            context,
            emit,
        };
        match &request {
            Some(Request::Query(text)) => {
                exchange.run(&self.cache.split(text, context.key), &[]);
                exchange.sync();
            }
            Some(Request::Execute { text, parameters }) => {
                exchange.run(&self.cache.prepared(text, context.key), parameters);
            }
            Some(Request::Sync) => exchange.sync(),
            // The statement was prepared before the proxy began to follow this connection.
            None => exchange.run_unknown_statement(),
        }
        let session = exchange.session;
        let is_open = session.transaction.is_explicit || session.unsynced.is_some();
        if is_open && self.sessions.len() < MAX_CONNECTIONS {
            self.sessions.insert(connection.id, session);
        } else if is_open && !session.transaction.is_explicit {
            return Err(UnreadableAttempt);
        }
        Ok(())
    }

    /// The server rolls back what no Sync has committed.
    fn close(
        &mut self,
        connection: u64,
        context: &ReadContext,
        emit: &mut dyn FnMut(RoutedCall<'_>),
    ) {
        let Some(Session { login, transaction, unsynced }) = self.sessions.remove(&connection)
        else {
            return;
        };
        if let (Some(history), Some(verb)) = (unsynced, transaction.verb()) {
            let history =
                AttemptHistory { upstream_progress: UpstreamProgress::Nothing, ..history };
            emit(RoutedCall::of_command(
                verb,
                transaction.into_call(history, login, &mut self.deletions, context),
            ));
        }
    }
}

/// One message from the client, with its response.
struct CommandExchange<'a> {
    session: Session,
    history: AttemptHistory,
    response: Response<'a>,
    deletions: &'a mut Deletions,
    context: &'a ReadContext,
    emit: &'a mut dyn FnMut(RoutedCall<'_>),
}

impl CommandExchange<'_> {
    fn run(&mut self, statements: &[Statement], parameters: &[Parameter<'_>]) {
        // A message with several statements counts as one attempt, named after the last that
        // matters.
        let mut last_call: Option<(&str, Call)> = None;
        let completions = std::mem::take(&mut self.response.completions);
        let parameters = Vec::from_iter(parameters.iter().copied().map(value::canonical));
        for (index, statement) in statements.iter().enumerate() {
            let completion = completions.get(index);
            let has_failed = completion.is_none()
                && (self.response.has_error
                    || self.history.upstream_progress == UpstreamProgress::Nothing);
            let transaction = &mut self.session.transaction;
            transaction.has_failed |= has_failed;
            match statement.control {
                Some(TransactionControl::Commit) => {
                    self.commit(completion);
                    last_call = None;
                }
                Some(control) => {
                    self.session.apply_control(control, has_failed);
                    last_call.get_or_insert((statement.verb, Call::default()));
                }
                None => {
                    let call = transaction.add(
                        statement,
                        (&parameters, completion.map(read_completion).as_ref()),
                        &self.history,
                        self.context,
                    );
                    if transaction.is_explicit {
                        last_call = Some((statement.verb, call));
                    } else {
                        self.extend_unsynced();
                    }
                }
            }
            if has_failed {
                break;
            }
        }
        if let Some((verb, call)) = last_call {
            (self.emit)(RoutedCall::of_command(verb, Call { history: self.history, ..call }));
        }
    }

    fn commit(&mut self, completion: Option<&CommandCompletion<'_>>) {
        let upstream_progress = match completion {
            Some(completion) => {
                // The server responds to the COMMIT of a failed transaction with ROLLBACK.
                self.session.transaction.has_failed |= completion.tag != "COMMIT";
                self.completed_progress()
            }
            None => UpstreamProgress::Delivered,
        };
        self.end_transaction("COMMIT", AttemptHistory { upstream_progress, ..self.history });
    }

    fn run_unknown_statement(&mut self) {
        let transaction = &mut self.session.transaction;
        transaction.is_partial = true;
        transaction.has_failed |= self.response.has_error;
        if !transaction.is_explicit {
            self.extend_unsynced();
        }
    }

    /// A Sync, or the end of a Query, commits a transaction that had no BEGIN.
    fn sync(&mut self) {
        let transaction = &mut self.session.transaction;
        if !transaction.is_explicit && self.session.unsynced.is_some() {
            transaction.has_failed |= self.response.has_error;
            let verb = transaction.verb().unwrap_or("OTHER");
            let upstream_progress =
                match (self.response.is_in_transaction, self.history.upstream_progress) {
                    (Some(_), _) => self.completed_progress(),
                    (None, UpstreamProgress::Nothing) => UpstreamProgress::Nothing,
                    (None, _) => UpstreamProgress::Delivered,
                };
            let history = self.extend_unsynced();
            self.end_transaction(verb, AttemptHistory { upstream_progress, ..history });
        }
        // The server's transaction status overrides what we inferred.
        match self.response.is_in_transaction {
            Some(false) => self.session = self.session.without_transaction(),
            Some(true) if !self.session.transaction.is_explicit => {
                self.session.transaction.is_explicit = true;
                self.session.transaction.is_partial = true;
            }
            _ => {}
        }
    }

    fn completed_progress(&self) -> UpstreamProgress {
        if self.history.upstream_progress == UpstreamProgress::DoneTooLate {
            UpstreamProgress::DoneTooLate
        } else {
            UpstreamProgress::Done
        }
    }

    fn extend_unsynced(&mut self) -> AttemptHistory {
        let current = self.history;
        let mut joint = current;
        if let Some(earlier) = self.session.unsynced {
            joint.began = earlier.began;
            joint.ended = earlier.ended.max(current.ended);
            joint.fault_involvement = earlier.fault_involvement.max(current.fault_involvement);
            if earlier.client_outcome != ClientOutcome::Settled {
                joint.client_outcome = earlier.client_outcome;
            }
        }
        *self.session.unsynced.insert(joint)
    }

    fn end_transaction(&mut self, verb: &str, history: AttemptHistory) {
        let next = self.session.without_transaction();
        let Session { login, transaction, .. } = std::mem::replace(&mut self.session, next);
        (self.emit)(RoutedCall::of_command(
            verb,
            transaction.into_call(history, login, self.deletions, self.context),
        ));
    }
}

impl Session {
    /// Applies any statement that controls the transaction, except COMMIT.
    fn apply_control(&mut self, control: TransactionControl, has_failed: bool) {
        match control {
            TransactionControl::Begin => self.transaction.is_explicit = true,
            TransactionControl::Savepoint(name) => self.transaction.add_savepoint(name),
            TransactionControl::RollbackTo(name) if !has_failed => {
                self.transaction.roll_back_to(name)
            }
            TransactionControl::Rollback => *self = self.without_transaction(),
            TransactionControl::RollbackTo(_) | TransactionControl::Commit => {}
        }
    }

    fn without_transaction(&self) -> Self {
        Self { login: self.login, ..Self::default() }
    }
}

fn read_completion<'a>(completion: &CommandCompletion<'a>) -> Completion<'a> {
    Completion {
        row_count: completion.row_count(),
        is_select: completion.tag.starts_with("SELECT"),
        values: completion
            .values
            .iter()
            .flat_map(|column| value::text_and_binary_readings(column))
            .collect(),
        insert_id: None,
    }
}
