//! Links that may read one run: creating, checking and revoking them.

use std::{sync::Arc, time::Duration};

use sha2::{Digest, Sha256};
use shoal_protocol::{Invalid, RunId, Share, ShareId, Time};
use shoal_store::{Page, Paging, SharedRun, Store};
use tokio::sync::Notify;

use crate::{Error, context::uninterrupted, registry::RunRegistry};

const TOKEN_PREFIX: &str = "share.";
const DEFAULT_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
const MAX_SHARES_PER_RUN: u32 = 1000;
/// A share that is in use is checked at least this often, in case the clock is set forward.
const RECHECK_INTERVAL: Duration = Duration::from_secs(60);

/// A share whose token was presented and is valid.
#[derive(Clone)]
pub struct ShareGrant {
    pub run: RunId,
    pub expires: Time,
    token_sha256: [u8; 32],
}

pub fn is_share_token(presented: &[u8]) -> bool {
    presented.starts_with(TOKEN_PREFIX.as_bytes())
}

#[derive(Clone)]
pub struct Shares {
    store: Store,
    registry: RunRegistry,
    /// This is notified when any share is revoked.
    revoked: Arc<Notify>,
}

impl Shares {
    pub(crate) fn new(store: Store, registry: RunRegistry) -> Self {
        Self { store, registry, revoked: Arc::default() }
    }

    /// Returns the new share and its token. Only the token's hash is stored, so it cannot be shown again.
    pub async fn create(&self, run: &RunId, expires: Option<Time>) -> Result<(Share, String), Error> {
        let (key, _) = self.registry.find(run).await?;
        let created_at = Time::now();
        let expires = expires.unwrap_or(created_at.after(DEFAULT_LIFETIME));
        if expires <= created_at {
            return Err(
                Invalid::new("expires", format!("must be later than now, which is {created_at}")).into()
            );
        }
        let share = Share { id: ShareId::random(), created_at, expires };
        let token = format!("{TOKEN_PREFIX}{}", hex::encode(rand::random::<[u8; 24]>()));
        if !self.store.shares().add(key, &share, &Sha256::digest(&token), MAX_SHARES_PER_RUN).await? {
            return Err(Error::TooManyShares(MAX_SHARES_PER_RUN));
        }
        Ok((share, token))
    }

    pub async fn list(&self, run: &RunId, paging: Paging) -> Result<Page<Share>, Error> {
        let (key, _) = self.registry.find(run).await?;
        Ok(self.store.shares().list(key, paging).await?)
    }

    pub async fn revoke(&self, run: &RunId, share: ShareId) -> Result<(), Error> {
        let (key, _) = self.registry.find(run).await?;
        let this = self.clone();
        uninterrupted(async move {
            let existed = this.store.shares().delete(key, &share).await?;
            this.revoked.notify_waiters();
            if existed { Ok(()) } else { Err(Error::not_found("share", share)) }
        })
        .await
    }

    /// Returns `None` if the token is no share's, or if its share has expired or was revoked.
    pub async fn check_token(&self, token: &[u8]) -> Result<Option<ShareGrant>, Error> {
        let token_sha256: [u8; 32] = Sha256::digest(token).into();
        let shared = self.store.shares().find_run(&token_sha256).await?;
        Ok(shared.map(|SharedRun { run, expires }| ShareGrant { run, expires, token_sha256 }))
    }

    /// Resolves once the share has expired or is revoked.
    pub async fn ended(&self, grant: &ShareGrant) {
        loop {
            let revoked = self.revoked.notified();
            if !matches!(self.store.shares().find_run(&grant.token_sha256).await, Ok(Some(_))) {
                return;
            }
            tokio::time::timeout(grant.expires.since(Time::now()).min(RECHECK_INTERVAL), revoked).await.ok();
        }
    }
}
