//! A client for load on Redis, PostgreSQL and MySQL. It reads of each reply only whether it is an error.

mod client;
mod mysql;
mod mysql_login;
mod postgres;
mod redis;
mod session;

pub use client::DatabaseClient;
pub use session::{DatabaseError, DatabaseLogin, TlsUse};
