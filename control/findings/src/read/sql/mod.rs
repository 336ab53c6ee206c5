//! What PostgreSQL and MySQL share: what a statement does when it is repeated, and how the
//! statements of a transaction become one call.

mod classifier;
mod deletions;
mod effect;
mod statement;
mod tokens;
mod transaction;
pub(super) mod value;

pub(super) use deletions::Deletions;
pub(super) use statement::{Statement, StatementCache, TransactionControl};
pub(super) use transaction::{Completion, Transaction};
