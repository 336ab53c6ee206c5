//! The schema's migrations. A released one is never edited, because every store holds its checksum.

use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{PgPool, SqlSafeStr, SqlitePool};

use crate::error::{Error, Result};

const SQLITE: [(&str, &str); 4] = [
    ("initial", include_str!("../../migrations/sqlite/0001_initial.sql")),
    ("console", include_str!("../../migrations/sqlite/0002_console.sql")),
    ("fleets", include_str!("../../migrations/sqlite/0003_fleets.sql")),
    ("makers", include_str!("../../migrations/sqlite/0004_makers.sql")),
];

const POSTGRES: [(&str, &str); 2] = [
    ("initial", include_str!("../../migrations/postgres/0001_initial.sql")),
    ("makers", include_str!("../../migrations/postgres/0002_makers.sql")),
];

pub(super) async fn migrate_sqlite(pool: &SqlitePool) -> Result<()> {
    migrator(&SQLITE).run(pool).await.map_err(migration_error)
}

pub(super) async fn migrate_postgres(pool: &PgPool) -> Result<()> {
    migrator(&POSTGRES).run(pool).await.map_err(migration_error)
}

fn migrator(scripts: &[(&'static str, &'static str)]) -> Migrator {
    let mut migrations = Vec::new();
    for (version, &(name, script)) in (1..).zip(scripts) {
        let script = script.into_sql_str();
        migrations.push(Migration::new(version, name.into(), MigrationType::Simple, script, false));
    }
    Migrator::with_migrations(migrations)
}

fn migration_error(error: MigrateError) -> Error {
    match error {
        MigrateError::VersionMissing(_) => Error::unavailable(
            "a later version of Brownout wrote this store; upgrade, or set BROWNOUT_STATE to another folder",
        ),
        MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) => error.into(),
        error => Error::unavailable(error),
    }
}
