//! Copies every table from one store to another, which may be on the other database.

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Row as _};

use super::connection::{Connection, Pools};
use super::query::{Parameter, Query, Row};
use super::sqlite;
use crate::error::{Error, Result};

const ROWS_PER_INSERT: usize = 200;
const TABLES_WITH_SERIAL_IDS: [&str; 2] = ["ledger", "orders"];

struct Table {
    name: String,
    columns: Vec<Column>,
}

struct Column {
    name: String,
    sqlite_type: String,
}

/// Copies everything or nothing, and returns the number of rows.
pub(crate) async fn copy_all_tables(from: &Pools, to: &Pools) -> Result<u64> {
    let tables = list_tables().await?;
    let mut source = from.begin_snapshot().await?;
    let mut target = to.begin_write(None).await?;
    if is_empty(&mut source, "accounts").await? {
        return Err(Error::conflict(
            "the store to be copied has no account; is it the one that you mean?",
        ));
    }
    if !is_empty(&mut target, "accounts").await? {
        return Err(Error::conflict(
            "the store to be filled already has an account; use an empty one",
        ));
    }
    // The only row that a store without accounts can hold is the one for its executor.
    sql!("DELETE FROM agents").execute(&mut target).await?;
    let mut copied = 0;
    for table in &tables {
        copied += table.copy(&mut source, &mut target).await?;
    }
    if target.is_postgres() {
        for table in TABLES_WITH_SERIAL_IDS {
            let advance_sequence = format!(
                "SELECT setval(pg_get_serial_sequence('{table}', 'id'), MAX(id)) FROM {table}"
            );
            sql!(AssertSqlSafe(advance_sequence)).execute(&mut target).await?;
        }
    }
    target.commit().await?;
    Ok(copied)
}

async fn is_empty(db: &mut Connection, table: &str) -> Result<bool> {
    let count: i64 = sql!(AssertSqlSafe(format!("SELECT COUNT(*) FROM {table}"))).value(db).await?;
    Ok(count == 0)
}

/// Reads the schema from a fresh store, so that no name in a statement comes from a user's file. The
/// tables are in the order of their creation, which puts each after those that it refers to.
async fn list_tables() -> Result<Vec<Table>> {
    let mut fresh_store = Connection::Pooled(sqlite::open_in_memory().await?.readers);
    let rows: Vec<(String, String, String)> = sql!(
        "SELECT t.name, c.name, c.type FROM sqlite_schema t, pragma_table_info(t.name) c
         WHERE t.type = 'table' AND t.name NOT LIKE '%sql%' ORDER BY t.rowid, c.cid"
    )
    .rows(&mut fresh_store)
    .await?;
    let mut tables: Vec<Table> = Vec::new();
    for (table_name, name, sqlite_type) in rows {
        let column = Column { name, sqlite_type };
        match tables.last_mut() {
            Some(table) if table.name == table_name => table.columns.push(column),
            _ => tables.push(Table { name: table_name, columns: vec![column] }),
        }
    }
    Ok(tables)
}

impl Table {
    async fn copy(&self, source: &mut Connection, target: &mut Connection) -> Result<u64> {
        let select = format!("SELECT {} FROM {}", self.column_names(), self.name);
        let mut batches = sql!(AssertSqlSafe(select)).stream(source).try_chunks(ROWS_PER_INSERT);
        let mut copied = 0;
        while let Some(rows) = batches.try_next().await.map_err(|stopped| stopped.1)? {
            self.insert_statement(&rows)?.execute(target).await?;
            copied += rows.len() as u64;
        }
        Ok(copied)
    }

    fn insert_statement(&self, rows: &[Row]) -> Result<Query> {
        let mut parameters = Vec::new();
        let mut tuples = Vec::new();
        for row in rows {
            let mut placeholders = Vec::new();
            for (index, column) in self.columns.iter().enumerate() {
                parameters.push(column.read(row, index)?);
                placeholders.push(format!("${}", parameters.len()));
            }
            tuples.push(format!("({})", placeholders.join(", ")));
        }
        let (names, tuples) = (self.column_names(), tuples.join(", "));
        let insert = format!("INSERT INTO {} ({names}) VALUES {tuples}", self.name);
        Ok(Query::with_parameters(AssertSqlSafe(insert), parameters))
    }

    fn column_names(&self) -> String {
        let names: Vec<_> = self.columns.iter().map(|column| column.name.as_str()).collect();
        names.join(", ")
    }
}

impl Column {
    fn read(&self, row: &Row, index: usize) -> Result<Parameter> {
        macro_rules! get {
            () => {
                match row {
                    Row::Sqlite(row) => row.try_get(index)?,
                    Row::Postgres(row) => row.try_get(index)?,
                }
            };
        }
        Ok(match self.sqlite_type.as_str() {
            "TEXT" => Parameter::Text(get!()),
            "BOOLEAN" => Parameter::Boolean(get!()),
            _ => Parameter::Integer(get!()),
        })
    }
}
