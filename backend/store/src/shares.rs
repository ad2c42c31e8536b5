//! Share links, each of which gives read access to one run. The database holds only their tokens' hashes.

use std::str::FromStr;

use shoal_protocol::{RunId, Share, ShareId, Time};
use sqlx::{FromRow, QueryBuilder, Row, query, query_as, sqlite::SqliteRow};

use crate::{Error, Page, Paging, RunKey, StateDir, database::Database};

/// The run that a share's token gives access to, and until when.
#[derive(Clone)]
pub struct SharedRun {
    pub run: RunId,
    pub expires: Time,
}

struct ShareRow {
    key: u64,
    id: ShareId,
    created_at: i64,
    expires: i64,
}

impl FromRow<'_, SqliteRow> for ShareRow {
    fn from_row(row: &SqliteRow) -> sqlx::Result<Self> {
        Ok(Self {
            key: row.try_get("key")?,
            id: ShareId::from_str(row.try_get("id")?).map_err(|error| sqlx::Error::Decode(error.into()))?,
            created_at: row.try_get("created_at")?,
            expires: row.try_get("expires")?,
        })
    }
}

/// The stored share links.
#[derive(Clone, Copy)]
pub struct ShareTable<'a> {
    pub(crate) database: &'a Database,
    pub(crate) folder: &'a StateDir,
}

impl ShareTable<'_> {
    /// Adds a share, or returns false if the run has `max_shares` already. It also removes every share that has
    /// expired.
    pub async fn add(
        self,
        run: RunKey,
        share: &Share,
        sha256: &[u8],
        max_shares: u32,
    ) -> Result<bool, Error> {
        query("DELETE FROM shares WHERE expires <= ?")
            .bind(Time::now().micros())
            .execute(&self.database.writer)
            .await?;
        let insert = query(
            "INSERT INTO shares (run, id, sha256, created_at, expires)
             SELECT ?1, ?2, ?3, ?4, ?5 WHERE (SELECT count(*) FROM shares WHERE run = ?1) < ?6",
        );
        let insert = insert.bind(run.0).bind(share.id.as_str()).bind(sha256);
        let insert = insert.bind(share.created_at.micros()).bind(share.expires.micros()).bind(max_shares);
        Ok(insert.execute(&self.database.writer).await?.rows_affected() > 0)
    }

    /// Returns a page of the run's shares that have not expired.
    pub async fn list(self, run: RunKey, paging: Paging) -> Result<Page<Share>, Error> {
        let mut select = QueryBuilder::new("SELECT key, id, created_at, expires FROM shares WHERE run = ");
        select.push_bind(run.0).push(" AND expires > ").push_bind(Time::now().micros());
        paging.filter(&mut select, "key");
        paging.order(&mut select, "key");
        let rows: Vec<ShareRow> = select.build_query_as().fetch_all(&self.database.readers).await?;
        Ok(paging.page(rows.into_iter().map(|ShareRow { key, id, created_at, expires }| {
            (
                key,
                Share { id, created_at: Time::from_micros(created_at), expires: Time::from_micros(expires) },
            )
        })))
    }

    /// Looks a share up by its token's hash. Returns `None` if there is none, it has expired, or its run is deleted.
    pub async fn find_run(self, sha256: &[u8]) -> Result<Option<SharedRun>, Error> {
        let select = query_as(
            "SELECT runs.id, expires FROM shares JOIN runs ON runs.key = shares.run
             WHERE sha256 = ? AND expires > ? AND runs.id IS NOT NULL",
        );
        let found: Option<(String, i64)> =
            select.bind(sha256).bind(Time::now().micros()).fetch_optional(&self.database.readers).await?;
        Ok(found.and_then(|(id, expires)| {
            Some(SharedRun { run: id.parse().ok()?, expires: Time::from_micros(expires) })
        }))
    }

    /// Deletes a share. Returns false if the run has no such share.
    pub async fn delete(self, run: RunKey, id: &ShareId) -> Result<bool, Error> {
        self.folder.disk.release_ballast_if_full();
        let delete = query("DELETE FROM shares WHERE run = ? AND id = ?").bind(run.0).bind(id.as_str());
        Ok(delete.execute(&self.database.writer).await?.rows_affected() > 0)
    }
}
