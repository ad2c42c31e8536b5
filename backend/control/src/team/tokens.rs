//! Named tokens: creating, checking and revoking them. They are all in memory, so a check reads no database.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use shoal_protocol::{Invalid, Time, Token, TokenName, TokenRole};
use shoal_store::Store;
use tokio_util::sync::CancellationToken;

use crate::{Error, context::uninterrupted};

const TOKEN_PREFIX: &str = "token.";
const MAX_TOKENS: usize = 10_000;
/// A token that is in use is checked at least this often, in case the clock is set forward.
const RECHECK_INTERVAL: Duration = Duration::from_secs(60);

/// Who asks for a change.
#[derive(Clone)]
pub struct Actor {
    pub name: TokenName,
    pub is_admin: bool,
}

impl Actor {
    pub fn server() -> Self {
        Self { name: TokenName::server(), is_admin: true }
    }

    /// Fails if this actor may not change a run's priority in this way.
    pub(crate) fn check_priority(&self, from: i32, to: i32) -> Result<(), Error> {
        if self.is_admin || to <= from.max(0) { Ok(()) } else { Err(Error::PriorityForbidden) }
    }
}

/// A named token that was valid when it was presented.
#[derive(Clone)]
pub struct TokenGrant {
    pub token: Token,
    /// The token's SHA-256 in hexadecimal. Unlike the name, no later token has it.
    pub id: String,
    revoked: CancellationToken,
}

impl TokenGrant {
    /// Resolves once the token has expired or is revoked.
    pub async fn ended(&self) {
        while !self.token.has_expired() && !self.revoked.is_cancelled() {
            let left = self.token.expires.map_or(RECHECK_INTERVAL, |expires| expires.since(Time::now()));
            tokio::time::timeout(left.min(RECHECK_INTERVAL), self.revoked.cancelled()).await.ok();
        }
    }
}

#[derive(Clone)]
pub struct Tokens {
    store: Store,
    by_id: Arc<Mutex<HashMap<String, TokenGrant>>>,
    /// This keeps the database and `by_id` in step.
    changing: Arc<tokio::sync::Mutex<()>>,
}

impl Tokens {
    pub(crate) async fn load(store: Store) -> Result<Self, Error> {
        let tokens = Self { store, by_id: Arc::default(), changing: Arc::default() };
        for (sha256, token) in tokens.store.tokens().all().await? {
            tokens.insert(&sha256, token);
        }
        Ok(tokens)
    }

    /// Returns the new token and its secret. Only the secret's hash is stored, so it cannot be shown again.
    pub async fn create(
        &self,
        name: TokenName,
        role: TokenRole,
        expires: Option<Time>,
    ) -> Result<(Token, String), Error> {
        let token = Token { name, role, created_at: Time::now(), expires };
        if token.has_expired() {
            return Err(Invalid::new(
                "expires",
                format!("must be later than now, which is {}", token.created_at),
            )
            .into());
        }
        let this = self.clone();
        uninterrupted(async move {
            let _changing = this.changing.lock().await;
            let earlier = this.named(&token.name);
            if token.name == TokenName::server()
                || earlier.as_ref().is_some_and(|earlier| !earlier.token.has_expired())
            {
                return Err(Error::Conflict(format!(
                    "name: there is a token {:?} already",
                    token.name.as_str()
                )));
            }
            if earlier.is_none() && this.by_id.lock().len() >= MAX_TOKENS {
                return Err(Error::TooManyTokens(MAX_TOKENS));
            }
            let secret = format!("{TOKEN_PREFIX}{}", hex::encode(rand::random::<[u8; 24]>()));
            let sha256 = Sha256::digest(&secret);
            this.store.tokens().put(&sha256, &token).await?;
            earlier.into_iter().for_each(|earlier| this.remove(&earlier));
            this.insert(&sha256, token.clone());
            Ok((token, secret))
        })
        .await
    }

    /// Returns the tokens, oldest first. Those that have expired stay until they are revoked or replaced.
    pub fn list(&self) -> Vec<Token> {
        let mut tokens: Vec<_> = self.by_id.lock().values().map(|grant| grant.token.clone()).collect();
        tokens.sort_by_key(|token| token.created_at);
        tokens
    }

    pub async fn revoke(&self, name: TokenName) -> Result<(), Error> {
        let this = self.clone();
        uninterrupted(async move {
            let _changing = this.changing.lock().await;
            let grant =
                this.named(&name).ok_or_else(|| Error::not_found("token", format!("{:?}", name.as_str())))?;
            this.store.tokens().delete(&name).await?;
            this.remove(&grant);
            Ok(())
        })
        .await
    }

    /// Returns `None` if this is no named token's secret, or if that token has expired.
    pub fn check(&self, secret: &[u8]) -> Option<TokenGrant> {
        self.with_id(&hex::encode(Sha256::digest(secret)))
    }

    pub fn with_id(&self, id: &str) -> Option<TokenGrant> {
        self.by_id.lock().get(id).filter(|grant| !grant.token.has_expired()).cloned()
    }

    fn named(&self, name: &TokenName) -> Option<TokenGrant> {
        self.by_id.lock().values().find(|grant| grant.token.name == *name).cloned()
    }

    fn insert(&self, sha256: &[u8], token: Token) {
        let id = hex::encode(sha256);
        self.by_id.lock().insert(id.clone(), TokenGrant { token, id, revoked: CancellationToken::new() });
    }

    fn remove(&self, grant: &TokenGrant) {
        self.by_id.lock().remove(&grant.id);
        grant.revoked.cancel();
    }
}
