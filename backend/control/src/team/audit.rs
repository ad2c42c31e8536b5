//! The log of who has changed what.

use shoal_protocol::AuditEntry;
use shoal_store::{AuditFilter, Page, Paging, Store};

use crate::Error;

pub struct Audit {
    store: Store,
}

impl Audit {
    pub(crate) fn new(store: Store) -> Self {
        Self { store }
    }

    /// Returns once the entry is durable. While the database cannot be written, the entry waits with the runs' history.
    pub async fn record(&self, entry: AuditEntry) {
        self.store.journal.record_audit(entry);
        self.store.journal.catch_up().await;
    }

    pub async fn list(&self, filter: &AuditFilter, paging: Paging) -> Result<Page<AuditEntry>, Error> {
        Ok(self.store.audit().list(filter, paging).await?)
    }
}
