//! The database's own files: their modes, and keeping a write-ahead log away from a database that it is not from.
//!
//! SQLite applies whatever log lies beside a database. If a backup is put back after a crash, that ruins both. So
//! each startup writes a random stamp into the database's header and into `shoal.db-stamp`, which a clean stop
//! removes. If the two differ at the next startup, the database has been replaced.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::{FileExt, PermissionsExt},
    path::{Path, PathBuf},
};

use sqlx::{AssertSqlSafe, query, query_scalar};

use crate::{
    Error, StateDir,
    database::Database,
    files::{self, open_private_file},
    write_atomically,
};

/// The offset of `user_version` in SQLite's header, where it is a big-endian i32.
const STAMP_OFFSET: u64 = 60;

fn sibling_file(folder: &StateDir, suffix: &str) -> PathBuf {
    folder.database().with_extension(format!("db-{suffix}"))
}

fn stamp_in_header(database: &Path) -> Option<i32> {
    let mut stamp = [0; 4];
    File::open(database).ok()?.read_exact_at(&mut stamp, STAMP_OFFSET).ok()?;
    Some(i32::from_be_bytes(stamp))
}

/// Sets aside a foreign write-ahead log, and returns the path of the database, which then exists with mode 0600.
/// SQLite copies that mode to its other files.
pub(crate) fn prepare(folder: &StateDir) -> Result<PathBuf, Error> {
    let database = folder.database();
    let log = sibling_file(folder, "wal");
    let index = sibling_file(folder, "shm");
    let stamp = sibling_file(folder, "stamp");
    let expected = fs::read_to_string(&stamp).ok().and_then(|text| text.parse::<i32>().ok());
    let is_replaced =
        !folder.has_database() || (expected.is_some() && expected != stamp_in_header(&database));
    if is_replaced && files::has_contents(&log) {
        files::set_aside(&log).map_err(|error| Error::File(log.clone(), error))?;
    }
    files::remove(&stamp).map_err(|error| Error::File(stamp, error))?;
    open_private_file(&database).map_err(|error| Error::File(database.clone(), error))?;
    for path in [&database, &log, &index] {
        fs::set_permissions(path, Permissions::from_mode(0o600)).ok();
    }
    Ok(database)
}

/// Writes a new stamp. Call it once the database is open.
pub(crate) async fn write_stamp(database: &Database, folder: &StateDir) -> Result<(), Error> {
    let stamp = rand::random_range(1..i32::MAX);
    query(AssertSqlSafe(format!("PRAGMA user_version = {stamp}"))).execute(&database.writer).await?;
    // This moves the stamp from the log into the database's file, unless another program is reading that.
    let is_blocked: bool = query_scalar("PRAGMA wal_checkpoint(FULL)").fetch_one(&database.writer).await?;
    if !is_blocked {
        let path = sibling_file(folder, "stamp");
        write_atomically(&folder.scratch(), &path, |out| write!(out, "{stamp}"))
            .map_err(|error| Error::File(path, error))?;
    }
    Ok(())
}

/// Removes the stamp's file. Call it once the database is closed.
pub(crate) fn remove_stamp(folder: &StateDir) {
    files::remove(&sibling_file(folder, "stamp")).ok();
}
