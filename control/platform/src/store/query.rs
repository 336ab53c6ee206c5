//! One statement, on either database.

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use sqlx::pool::PoolConnection;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{Either, Executor, FromRow, Postgres, SqlSafeStr, SqlStr, Sqlite, Transaction};

/// Runs a statement, and says how many rows it changed.
macro_rules! execute {
    ($tx:expr, $sql:expr $(, $value:expr)* $(,)?) => {
        $crate::store::Query::statement($sql)$(.bind($value))*.execute($tx.db()).await?
    };
}

/// A query whose rows are tuples.
macro_rules! rows {
    ($sql:expr $(, $value:expr)* $(,)?) => { $crate::store::Query::rows($sql)$(.bind($value))* };
}

/// A query for one column.
macro_rules! values {
    ($sql:expr $(, $value:expr)* $(,)?) => { $crate::store::Query::values($sql)$(.bind($value))* };
}

#[derive(Clone)]
pub(crate) enum Pool {
    Sqlite(sqlx::Pool<Sqlite>),
    Postgres(sqlx::Pool<Postgres>),
}

pub(crate) enum Connection {
    Sqlite(PoolConnection<Sqlite>),
    Postgres(PoolConnection<Postgres>),
    SqliteTx(Transaction<'static, Sqlite>),
    PostgresTx(Transaction<'static, Postgres>),
}

/// What a query can be sent to.
pub(crate) enum Target<'a> {
    Pool(&'a Pool),
    Connection(&'a mut Connection),
}

pub(crate) enum Row {
    Sqlite(SqliteRow),
    Postgres(PgRow),
}

/// PostgreSQL needs the type even of a null.
#[derive(Clone)]
pub(crate) enum Value {
    Integer(Option<i64>),
    Text(Option<String>),
    Flag(Option<bool>),
}

pub(crate) trait Bind {
    fn value(given: Option<&Self>) -> Value;
}

pub(crate) struct Query<T> {
    sql: SqlStr,
    values: Vec<Value>,
    read: fn(&Row) -> sqlx::Result<T>,
}

impl Bind for i64 {
    fn value(given: Option<&Self>) -> Value {
        Value::Integer(given.copied())
    }
}

impl Bind for bool {
    fn value(given: Option<&Self>) -> Value {
        Value::Flag(given.copied())
    }
}

/// PostgreSQL takes no NUL, and a request that holds one must not look like a broken store.
impl Bind for str {
    fn value(given: Option<&Self>) -> Value {
        Value::Text(given.map(|text| text.replace('\0', "\u{fffd}")))
    }
}

impl Bind for String {
    fn value(given: Option<&Self>) -> Value {
        str::value(given.map(String::as_str))
    }
}

impl<T: Bind + ?Sized> Bind for &T {
    fn value(given: Option<&Self>) -> Value {
        T::value(given.copied())
    }
}

impl<T: Bind> Bind for Option<T> {
    fn value(given: Option<&Self>) -> Value {
        T::value(given.and_then(Option::as_ref))
    }
}

impl<'a> From<&'a Pool> for Target<'a> {
    fn from(pool: &'a Pool) -> Self {
        Self::Pool(pool)
    }
}

impl<'a> From<&'a mut Connection> for Target<'a> {
    fn from(connection: &'a mut Connection) -> Self {
        Self::Connection(connection)
    }
}

impl Pool {
    pub async fn acquire(&self) -> sqlx::Result<Connection> {
        Ok(match self {
            Self::Sqlite(pool) => Connection::Sqlite(pool.acquire().await?),
            Self::Postgres(pool) => Connection::Postgres(pool.acquire().await?),
        })
    }

    /// All that is read on it is of one moment, and it holds no writer up.
    pub async fn snapshot(&self) -> sqlx::Result<Connection> {
        const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; \
                             SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0";
        Ok(match self {
            Self::Sqlite(pool) => Connection::SqliteTx(pool.begin().await?),
            Self::Postgres(pool) => Connection::PostgresTx(pool.begin_with(BEGIN).await?),
        })
    }
}

impl Connection {
    pub(super) async fn commit(self) -> sqlx::Result<()> {
        match self {
            Self::SqliteTx(tx) => tx.commit().await,
            Self::PostgresTx(tx) => tx.commit().await,
            Self::Sqlite(_) | Self::Postgres(_) => Ok(()),
        }
    }
}

impl Row {
    fn read<T: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow>>(
        &self,
    ) -> sqlx::Result<T> {
        match self {
            Self::Sqlite(row) => T::from_row(row),
            Self::Postgres(row) => T::from_row(row),
        }
    }
}

/// Each row, and how many rows were changed.
pub(super) fn send<'a>(
    sql: SqlStr,
    values: Vec<Value>,
    target: Target<'a>,
) -> BoxStream<'a, sqlx::Result<Either<u64, Row>>> {
    macro_rules! on {
        ($executor:expr, $row:path) => {{
            let query = values.into_iter().fold(sqlx::query(sql), |query, value| match value {
                Value::Integer(integer) => query.bind(integer),
                Value::Text(text) => query.bind(text),
                Value::Flag(flag) => query.bind(flag),
            });
            Executor::fetch_many($executor, query)
                .map_ok(|step| step.map_either(|done| done.rows_affected(), $row))
                .boxed()
        }};
    }
    match target {
        Target::Pool(Pool::Sqlite(pool)) => on!(pool, Row::Sqlite),
        Target::Pool(Pool::Postgres(pool)) => on!(pool, Row::Postgres),
        Target::Connection(Connection::Sqlite(db)) => on!(&mut **db, Row::Sqlite),
        Target::Connection(Connection::Postgres(db)) => on!(&mut **db, Row::Postgres),
        Target::Connection(Connection::SqliteTx(db)) => on!(&mut **db, Row::Sqlite),
        Target::Connection(Connection::PostgresTx(db)) => on!(&mut **db, Row::Postgres),
    }
}

impl Query<()> {
    pub fn statement(sql: impl SqlSafeStr) -> Self {
        Self { sql: sql.into_sql_str(), values: Vec::new(), read: |_| Ok(()) }
    }

    pub async fn execute(self, db: &mut Connection) -> sqlx::Result<u64> {
        let steps = send(self.sql, self.values, db.into());
        steps.try_fold(0, |sum, step| std::future::ready(Ok(sum + step.left().unwrap_or(0)))).await
    }
}

impl<T: Send + 'static> Query<T> {
    pub fn rows(sql: impl SqlSafeStr) -> Self
    where
        T: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow>,
    {
        Self { sql: sql.into_sql_str(), values: Vec::new(), read: Row::read }
    }

    pub fn values(sql: impl SqlSafeStr) -> Self
    where
        (T,): for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow>,
    {
        Self {
            sql: sql.into_sql_str(),
            values: Vec::new(),
            read: |row| row.read().map(|(value,)| value),
        }
    }

    pub fn bind<V: Bind>(mut self, value: V) -> Self {
        self.values.push(V::value(Some(&value)));
        self
    }

    pub fn fetch<'a>(self, target: impl Into<Target<'a>>) -> BoxStream<'a, sqlx::Result<T>> {
        let (read, steps) = (self.read, send(self.sql, self.values, target.into()));
        steps
            .try_filter_map(move |step| {
                std::future::ready(step.right().as_ref().map(read).transpose())
            })
            .boxed()
    }

    pub fn fetch_all<'a>(
        self,
        target: impl Into<Target<'a>>,
    ) -> BoxFuture<'a, sqlx::Result<Vec<T>>> {
        Box::pin(self.fetch(target).try_collect())
    }

    pub fn fetch_optional<'a>(
        self,
        target: impl Into<Target<'a>>,
    ) -> BoxFuture<'a, sqlx::Result<Option<T>>> {
        Box::pin(self.fetch_all(target).map_ok(|rows| rows.into_iter().next()))
    }

    pub fn fetch_one<'a>(self, target: impl Into<Target<'a>>) -> BoxFuture<'a, sqlx::Result<T>> {
        Box::pin(self.fetch_optional(target).map(|row| row?.ok_or(sqlx::Error::RowNotFound)))
    }
}
