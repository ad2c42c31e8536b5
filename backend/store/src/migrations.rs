//! The database's migrations.
//!
//! They are listed by hand because sqlx's macros would compile a second copy of sqlx and tokio, for the compiler's use.

use sqlx::{
    SqlSafeStr,
    migrate::{Migration, MigrationType, Migrator},
};

/// The SQL of each migration, from version 1. A released one never changes, since every database holds its checksum.
const MIGRATIONS: [(&str, &str); 9] = [
    ("runs", include_str!("../../../migrations/0001_runs.sql")),
    ("buckets", include_str!("../../../migrations/0002_buckets.sql")),
    ("shares and accounts", include_str!("../../../migrations/0003_shares_and_accounts.sql")),
    ("departures", include_str!("../../../migrations/0004_departures.sql")),
    ("logged metrics", include_str!("../../../migrations/0005_logged_metrics.sql")),
    ("topology", include_str!("../../../migrations/0006_topology.sql")),
    ("team", include_str!("../../../migrations/0007_team.sql")),
    ("search", include_str!("../../../migrations/0008_search.sql")),
    ("forks", include_str!("../../../migrations/0009_forks.sql")),
];

pub(crate) fn migrator() -> Migrator {
    let migration = |(version, (description, sql)): (i64, (&'static str, &'static str))| {
        Migration::new(version, description.into(), MigrationType::Simple, sql.into_sql_str(), false)
    };
    Migrator::with_migrations((1..).zip(MIGRATIONS).map(migration).collect())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_list_has_every_file_of_the_folder_in_order() {
        let mut paths: Vec<_> =
            fs::read_dir("../../migrations").unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        let files: Vec<String> = paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect();
        assert_eq!(files, MIGRATIONS.map(|(_, sql)| sql));
    }
}
