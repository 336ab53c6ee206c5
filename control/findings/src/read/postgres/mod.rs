//! PostgreSQL commands as calls. A write counts when the server commits it, so the call that can be
//! repeated is the COMMIT, or the end of a transaction that had no BEGIN.

mod effect;
mod statement;
mod transaction;
mod value;
mod wire;

use std::collections::HashMap;

use brownout_policy::findings::{Attempt, ClientOutcome, Connection, Course, UpstreamProgress};
use statement::{Cache, Control, Statement};
use transaction::Transaction;
use wire::{Answer, Parameter, Request};

use super::{Context, MAX_CONNECTIONS, Sighting, Unreadable};
use crate::call::Call;

#[derive(Default)]
pub(super) struct Reader {
    cache: Cache,
    /// Only those with a transaction in progress.
    sessions: HashMap<u64, Session>,
}

#[derive(Default)]
struct Session {
    login: u64,
    transaction: Transaction,
    /// The joint course of the commands that the next Sync will commit.
    unsynced: Option<Course>,
}

impl Reader {
    pub fn read(
        &mut self,
        attempt: &Attempt,
        connection: Connection,
        context: &Context,
        emit: &mut dyn FnMut(Sighting<'_>),
    ) -> Result<(), Unreadable> {
        let mut session = self.sessions.remove(&connection.id).unwrap_or_default();
        session.login = connection.login;
        if connection.is_in_transaction && !session.transaction.is_explicit {
            (session.transaction.is_explicit, session.transaction.is_partial) = (true, true);
        }
        let request = Request::parse(&attempt.request.bytes);
        session.transaction.is_partial |= !attempt.request.is_whole;
        let answer = Answer::parse(&attempt.answer.bytes);
        let mut exchange = Exchange { session, course: attempt.course, answer, context, emit };
        match &request {
            Some(Request::Query(text)) => {
                exchange.run(&self.cache.split(text, context.key), &[]);
                exchange.sync();
            }
            Some(Request::Execute { text, parameters }) => {
                exchange.run(&self.cache.prepared(text, context.key), parameters);
            }
            Some(Request::Sync) => exchange.sync(),
            // A statement that was prepared before the proxy followed it.
            None => exchange.run_unseen(),
        }
        let session = exchange.session;
        let is_open = session.transaction.is_explicit || session.unsynced.is_some();
        if is_open && self.sessions.len() < MAX_CONNECTIONS {
            self.sessions.insert(connection.id, session);
        } else if is_open && !session.transaction.is_explicit {
            return Err(Unreadable);
        }
        Ok(())
    }

    /// The server rolls back what no Sync has committed.
    pub fn close(
        &mut self,
        connection: u64,
        context: &Context,
        emit: &mut dyn FnMut(Sighting<'_>),
    ) {
        let Some(Session { login, transaction, unsynced }) = self.sessions.remove(&connection)
        else {
            return;
        };
        if let (Some(course), Some(verb)) = (unsynced, transaction.verb()) {
            let course = Course { reach: UpstreamProgress::Nothing, ..course };
            emit(Sighting::of_command(verb, transaction.into_call(course, login, context)));
        }
    }
}

/// One message of the caller's, with its answer.
struct Exchange<'a> {
    session: Session,
    course: Course,
    answer: Answer<'a>,
    context: &'a Context,
    emit: &'a mut dyn FnMut(Sighting<'_>),
}

impl Exchange<'_> {
    fn run(&mut self, statements: &[Statement], parameters: &[Parameter<'_>]) {
        // A message of several statements counts as one attempt at the last that matters.
        let mut named: Option<(&str, Call)> = None;
        let completions = std::mem::take(&mut self.answer.completions);
        for (index, statement) in statements.iter().enumerate() {
            let completion = completions.get(index);
            let has_failed = completion.is_none()
                && (self.answer.has_error || self.course.reach == UpstreamProgress::Nothing);
            let transaction = &mut self.session.transaction;
            transaction.has_failed |= has_failed;
            match statement.control {
                Some(Control::Commit) => {
                    transaction.has_failed |= completion.is_some_and(|done| done.tag != "COMMIT");
                    let reach = if completion.is_some() {
                        self.reach_if_done()
                    } else {
                        UpstreamProgress::Unknown
                    };
                    self.end_transaction("COMMIT", Course { reach, ..self.course });
                    named = None;
                }
                Some(control) => {
                    match control {
                        Control::Begin => transaction.is_explicit = true,
                        Control::Savepoint(name) => transaction.save(name),
                        Control::RollbackTo(name) if !has_failed => transaction.roll_back_to(name),
                        Control::Rollback => self.session = self.session.next(),
                        Control::RollbackTo(_) | Control::Commit => {}
                    }
                    named = named.or(Some((statement.verb, Call::default())));
                }
                None => {
                    let call = transaction.add(
                        statement,
                        (parameters, completion),
                        &self.course,
                        self.context,
                    );
                    if transaction.is_explicit {
                        named = Some((statement.verb, call));
                    } else {
                        self.join_unsynced();
                    }
                }
            }
            if has_failed {
                break;
            }
        }
        if let Some((verb, call)) = named {
            (self.emit)(Sighting::of_command(verb, Call { course: self.course, ..call }));
        }
    }

    fn run_unseen(&mut self) {
        let transaction = &mut self.session.transaction;
        transaction.is_partial = true;
        transaction.has_failed |= self.answer.has_error;
        if !transaction.is_explicit {
            self.join_unsynced();
        }
    }

    /// A Sync, or the end of a Query, commits a transaction that had no BEGIN.
    fn sync(&mut self) {
        let transaction = &mut self.session.transaction;
        if !transaction.is_explicit && self.session.unsynced.is_some() {
            transaction.has_failed |= self.answer.has_error;
            let verb = transaction.verb().unwrap_or("OTHER");
            let reach = match (self.answer.is_in_transaction, self.course.reach) {
                (Some(_), _) => self.reach_if_done(),
                (None, UpstreamProgress::Nothing) => UpstreamProgress::Nothing,
                (None, _) => UpstreamProgress::Unknown,
            };
            let course = self.join_unsynced();
            self.end_transaction(verb, Course { reach, ..course });
        }
        // The server's word beats our reading.
        match self.answer.is_in_transaction {
            Some(false) => self.session = self.session.next(),
            Some(true) if !self.session.transaction.is_explicit => {
                self.session.transaction.is_explicit = true;
                self.session.transaction.is_partial = true;
            }
            _ => {}
        }
    }

    fn reach_if_done(&self) -> UpstreamProgress {
        if self.course.reach == UpstreamProgress::DoneTooLate {
            UpstreamProgress::DoneTooLate
        } else {
            UpstreamProgress::Done
        }
    }

    fn join_unsynced(&mut self) -> Course {
        let ours = self.course;
        let joint = self.session.unsynced.map_or(ours, |earlier| Course {
            began: earlier.began,
            ended: earlier.ended.max(ours.ended),
            client_outcome: if earlier.client_outcome == ClientOutcome::Settled {
                ours.client_outcome
            } else {
                earlier.client_outcome
            },
            touch: earlier.touch.max(ours.touch),
            ..ours
        });
        *self.session.unsynced.insert(joint)
    }

    fn end_transaction(&mut self, verb: &str, course: Course) {
        let next = self.session.next();
        let Session { login, transaction, .. } = std::mem::replace(&mut self.session, next);
        (self.emit)(Sighting::of_command(verb, transaction.into_call(course, login, self.context)));
    }
}

impl Session {
    fn next(&self) -> Self {
        Self { login: self.login, ..Self::default() }
    }
}
