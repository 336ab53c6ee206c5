//! One statement with its parameters, which runs on either database.
//!
//! Only the decoding of rows is generic. Sending is compiled once, which keeps the build quick.

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{AssertSqlSafe, Either, Executor, FromRow, SqlSafeStr, SqlStr};

use super::connection::{Connection, Pool};
use crate::error::Result;

/// Builds a [`Query`] from a statement and the values of `$1`, `$2` and so on.
macro_rules! sql {
    ($sql:expr $(, $value:expr)* $(,)?) => {
        $crate::store::Query::new($sql)$(.bind(&$value))*
    };
}

/// The SQL condition that a filter is not given, or equals the column. If `$is_partial`, the column only has
/// to contain it, in any letter case.
macro_rules! passes_filter {
    ($column:literal, $filter:literal, $is_partial:literal) => {
        concat!(
            "(",
            $filter,
            " IS NULL OR ",
            $column,
            " = ",
            $filter,
            " OR (",
            $is_partial,
            " AND REPLACE(LOWER(",
            $column,
            "), LOWER(",
            $filter,
            "), '') <> LOWER(",
            $column,
            ")))"
        )
    };
}

/// One row of values for [`Query::for_rows`].
macro_rules! row {
    ($($value:expr),+ $(,)?) => { vec![$($crate::store::ToParameter::to_parameter(Some(&$value))),+] };
}

/// This keeps a statement well within both databases' limits on parameters.
const MAX_ROWS_PER_STATEMENT: usize = 500;

pub(crate) struct Query {
    sql: SqlStr,
    parameters: Vec<Parameter>,
}

/// Each variant has its own null, because PostgreSQL needs the type even of a null.
pub(crate) enum Parameter {
    Integer(Option<i64>),
    Text(Option<String>),
    Boolean(Option<bool>),
}

pub(crate) trait ToParameter {
    fn to_parameter(value: Option<&Self>) -> Parameter;
}

pub(crate) enum Row {
    Sqlite(SqliteRow),
    Postgres(PgRow),
}

/// A tuple that a row of either database decodes into.
pub(crate) trait Columns:
    for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow>
{
}

impl<T: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow>> Columns for T {}

impl Query {
    pub fn new(sql: impl SqlSafeStr) -> Self {
        Self::with_parameters(sql, Vec::new())
    }

    pub(super) fn with_parameters(sql: impl SqlSafeStr, parameters: Vec<Parameter>) -> Self {
        Self { sql: sql.into_sql_str(), parameters }
    }

    /// Replaces `{rows}` with a `VALUES` list, whose columns are `column1`, `column2` and so on. Many rows
    /// take several statements, and no rows take none.
    pub fn for_rows(template: &'static str, rows: Vec<Vec<Parameter>>) -> Vec<Self> {
        let (mut rows, mut queries) = (rows.into_iter().peekable(), Vec::new());
        while rows.peek().is_some() {
            let (mut tuples, mut parameters) = (Vec::new(), Vec::new());
            for row in rows.by_ref().take(MAX_ROWS_PER_STATEMENT) {
                let numbers =
                    (1..=row.len()).map(|column| format!("${}", parameters.len() + column));
                tuples.push(format!("({})", Vec::from_iter(numbers).join(", ")));
                parameters.extend(row);
            }
            let sql = template.replace("{rows}", &format!("VALUES {}", tuples.join(", ")));
            queries.push(Self::with_parameters(AssertSqlSafe(sql), parameters));
        }
        queries
    }

    pub async fn execute_for_rows(
        template: &'static str,
        rows: Vec<Vec<Parameter>>,
        db: &mut Connection,
    ) -> Result<()> {
        for query in Self::for_rows(template, rows) {
            query.execute(db).await?;
        }
        Ok(())
    }

    pub fn bind<T: ToParameter + ?Sized>(mut self, value: &T) -> Self {
        self.parameters.push(T::to_parameter(Some(value)));
        self
    }

    /// Returns the number of rows that the statement changed.
    pub async fn execute(self, db: &mut Connection) -> Result<u64> {
        let mut results = self.send(db);
        let mut changed = 0;
        while let Some(result) = results.try_next().await? {
            changed += result.left().unwrap_or(0);
        }
        Ok(changed)
    }

    pub async fn rows<T: Columns>(self, db: &mut Connection) -> Result<Vec<T>> {
        let mut decoded = Vec::new();
        for row in self.fetch_all(db).await? {
            decoded.push(row.decode()?);
        }
        Ok(decoded)
    }

    pub async fn optional_row<T: Columns>(self, db: &mut Connection) -> Result<Option<T>> {
        self.fetch_all(db).await?.first().map(Row::decode).transpose()
    }

    pub async fn row<T: Columns>(self, db: &mut Connection) -> Result<T> {
        self.fetch_all(db).await?.first().ok_or(sqlx::Error::RowNotFound)?.decode()
    }

    /// The only column of each row.
    pub async fn values<T>(self, db: &mut Connection) -> Result<Vec<T>>
    where
        (T,): Columns,
    {
        let rows: Vec<(T,)> = self.rows(db).await?;
        Ok(rows.into_iter().map(|(value,)| value).collect())
    }

    pub async fn optional_value<T>(self, db: &mut Connection) -> Result<Option<T>>
    where
        (T,): Columns,
    {
        let row: Option<(T,)> = self.optional_row(db).await?;
        Ok(row.map(|(value,)| value))
    }

    pub async fn value<T>(self, db: &mut Connection) -> Result<T>
    where
        (T,): Columns,
    {
        let (value,) = self.row(db).await?;
        Ok(value)
    }

    /// For results that may be too large to hold in memory at once.
    pub fn stream(self, db: &mut Connection) -> BoxStream<'_, Result<Row>> {
        let results = self.send(db).err_into();
        results.try_filter_map(|result| std::future::ready(Ok(result.right()))).boxed()
    }

    async fn fetch_all(self, db: &mut Connection) -> Result<Vec<Row>> {
        self.stream(db).try_collect().await
    }

    /// Yields the rows, and the number of rows that were changed.
    fn send(self, db: &mut Connection) -> BoxStream<'_, sqlx::Result<Either<u64, Row>>> {
        macro_rules! send_to {
            ($executor:expr, $wrap_row:path) => {{
                let mut query = sqlx::query(self.sql);
                for parameter in self.parameters {
                    query = match parameter {
                        Parameter::Integer(integer) => query.bind(integer),
                        Parameter::Text(text) => query.bind(text),
                        Parameter::Boolean(boolean) => query.bind(boolean),
                    };
                }
                Executor::fetch_many($executor, query)
                    .map_ok(|result| result.map_either(|done| done.rows_affected(), $wrap_row))
                    .boxed()
            }};
        }
        match db {
            Connection::Pooled(Pool::Sqlite(pool)) => send_to!(&*pool, Row::Sqlite),
            Connection::Pooled(Pool::Postgres(pool)) => send_to!(&*pool, Row::Postgres),
            Connection::SqliteTransaction(tx) => send_to!(&mut **tx, Row::Sqlite),
            Connection::PostgresTransaction(tx) => send_to!(&mut **tx, Row::Postgres),
        }
    }
}

impl Row {
    pub fn decode<T: Columns>(&self) -> Result<T> {
        Ok(match self {
            Self::Sqlite(row) => T::from_row(row)?,
            Self::Postgres(row) => T::from_row(row)?,
        })
    }
}

pub(crate) fn to_json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(value)?)
}

pub(crate) fn from_json<T: DeserializeOwned>(column: String) -> Result<T> {
    Ok(serde_json::from_str(&column)?)
}

impl ToParameter for i64 {
    fn to_parameter(value: Option<&Self>) -> Parameter {
        Parameter::Integer(value.copied())
    }
}

/// Times are stored as milliseconds since 1970.
impl ToParameter for brownout_model::Timestamp {
    fn to_parameter(value: Option<&Self>) -> Parameter {
        Parameter::Integer(value.map(|time| time.ms()))
    }
}

impl ToParameter for bool {
    fn to_parameter(value: Option<&Self>) -> Parameter {
        Parameter::Boolean(value.copied())
    }
}

/// PostgreSQL rejects NUL in text. It is replaced, so that a request with one is no store failure.
impl ToParameter for str {
    fn to_parameter(value: Option<&Self>) -> Parameter {
        Parameter::Text(value.map(|text| text.replace('\0', "\u{fffd}")))
    }
}

impl ToParameter for String {
    fn to_parameter(value: Option<&Self>) -> Parameter {
        str::to_parameter(value.map(String::as_str))
    }
}

impl<T: ToParameter + ?Sized> ToParameter for &T {
    fn to_parameter(value: Option<&Self>) -> Parameter {
        T::to_parameter(value.copied())
    }
}

impl<T: ToParameter> ToParameter for Option<T> {
    fn to_parameter(value: Option<&Self>) -> Parameter {
        T::to_parameter(value.and_then(Option::as_ref))
    }
}
