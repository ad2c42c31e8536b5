//! Named tokens, of which the database holds only the hashes, and the audit log.

use shoal_protocol::{AuditEntry, RunId, Token, TokenName};
use sqlx::{QueryBuilder, SqliteConnection, query, query_as, types::Json};

use crate::{Error, Page, Paging, StateDir, database::Database};

#[derive(Clone, Copy)]
pub struct TokenTable<'a> {
    pub(crate) database: &'a Database,
    pub(crate) folder: &'a StateDir,
}

impl TokenTable<'_> {
    /// Returns each token with its hash.
    pub async fn all(self) -> Result<Vec<(Vec<u8>, Token)>, Error> {
        let rows = query_as("SELECT sha256, body FROM tokens").fetch_all(&self.database.readers).await?;
        Ok(rows.into_iter().map(|(sha256, Json(token))| (sha256, token)).collect())
    }

    /// Adds a token, in place of any other of its name.
    pub async fn put(self, sha256: &[u8], token: &Token) -> Result<(), Error> {
        let insert = query("INSERT OR REPLACE INTO tokens (sha256, name, body) VALUES (?, ?, ?)");
        insert
            .bind(sha256)
            .bind(token.name.as_str())
            .bind(Json(token))
            .execute(&self.database.writer)
            .await?;
        Ok(())
    }

    pub async fn delete(self, name: &TokenName) -> Result<(), Error> {
        self.folder.disk.release_ballast_if_full();
        query("DELETE FROM tokens WHERE name = ?").bind(name.as_str()).execute(&self.database.writer).await?;
        Ok(())
    }
}

#[derive(Default)]
pub struct AuditFilter {
    pub token: Option<TokenName>,
    pub run: Option<RunId>,
}

/// Reads the audit log. Entries are added through `Journal::record_audit`.
#[derive(Clone, Copy)]
pub struct AuditTable<'a> {
    pub(crate) database: &'a Database,
}

impl AuditTable<'_> {
    pub async fn list(self, filter: &AuditFilter, paging: Paging) -> Result<Page<AuditEntry>, Error> {
        let mut select = QueryBuilder::new("SELECT key, body FROM audit WHERE true");
        if let Some(token) = &filter.token {
            select.push(" AND token = ").push_bind(token.to_string());
        }
        if let Some(run) = &filter.run {
            select.push(" AND run = ").push_bind(run.to_string());
        }
        self.database.read_undamaged_bodies(select, paging).await
    }
}

pub(crate) async fn insert_audit_entry(
    database: &mut SqliteConnection,
    entry: &AuditEntry,
) -> sqlx::Result<()> {
    let insert = query("INSERT INTO audit (token, run, body) VALUES (?, ?, ?)");
    let insert = insert.bind(entry.token.as_ref().map_or("", TokenName::as_str));
    insert.bind(entry.run.as_ref().map(RunId::as_str)).bind(Json(entry)).execute(database).await.map(drop)
}
