//! Finds out whose token a request presents, and notices when that token ends.

use std::sync::Arc;

use axum::{
    extract::{FromRequestParts, Request, State},
    http::{StatusCode, request::Parts},
    middleware::Next,
    response::Response,
};
use shoal_control::{Actor, Control, Error, Keys, ShareGrant, TokenGrant, is_share_token, tokens_match};
use shoal_protocol::{LAUNCH_TICKET_PREFIX, Run, TokenName, TokenRole};

use super::presented::checked_token;
use crate::{problem::Problem, request_body::refuse, state::AppState};

/// The kinds of token.
pub enum Credential {
    /// The server's own token, which is an admin's.
    Server,
    Named(TokenGrant),
    /// The read token, which is a viewer's.
    Read,
    Share(ShareGrant),
    /// A ticket joins one run. It ends with the named token that asked for it.
    Ticket {
        run: Box<Run>,
        issuer: Option<TokenGrant>,
    },
    /// A launch ticket is exchanged once for a run's ticket. Only the handler that does so can check it.
    Launch(Vec<u8>),
}

/// Who makes a request.
#[derive(Clone)]
pub struct Caller {
    pub(super) control: Arc<Control>,
    credential: Arc<Credential>,
}

impl Caller {
    pub fn credential(&self) -> &Credential {
        &self.credential
    }

    /// Returns the named token that the request presents, or that its ticket came from.
    pub fn named_token(&self) -> Option<&TokenGrant> {
        match self.credential() {
            Credential::Named(grant) | Credential::Ticket { issuer: Some(grant), .. } => Some(grant),
            _ => None,
        }
    }

    pub fn name(&self) -> Option<TokenName> {
        match self.credential() {
            Credential::Server => Some(TokenName::server()),
            _ => self.named_token().map(|grant| grant.token.name.clone()),
        }
    }

    pub fn role(&self) -> Option<TokenRole> {
        match self.credential() {
            Credential::Server => Some(TokenRole::Admin),
            Credential::Named(grant) => Some(grant.token.role),
            Credential::Read => Some(TokenRole::Viewer),
            Credential::Share(_) | Credential::Ticket { .. } | Credential::Launch(_) => None,
        }
    }

    /// Returns the caller as the maker of a change, on a route that only tokens with a name may use.
    pub fn actor(&self) -> Result<Actor, Problem> {
        let name =
            self.name().ok_or_else(|| Problem::new(StatusCode::FORBIDDEN, "this token has no name"))?;
        Ok(Actor { name, is_admin: self.role() == Some(TokenRole::Admin) })
    }

    /// Resolves with the reason once the token is no longer valid.
    pub async fn ended(&self) -> &'static str {
        match (self.credential(), self.named_token()) {
            (Credential::Share(share), _) => {
                self.control.shares.ended(share).await;
                SHARE_ENDED
            }
            (_, Some(grant)) => {
                grant.ended().await;
                "this token has expired or was revoked"
            }
            _ => std::future::pending().await,
        }
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        parts.extensions.get().cloned().ok_or_else(unknown_token)
    }
}

const SHARE_ENDED: &str = "this share has expired or was revoked, or its run was deleted";

pub(super) fn unknown_token() -> Problem {
    Problem::new(StatusCode::UNAUTHORIZED, "the token is not this server's, or has expired or was revoked")
}

/// The middleware that refuses an unknown token, and otherwise gives the request its [`Caller`].
pub async fn authenticate(
    State(app): State<AppState>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let presented = checked_token(request.headers(), app.addresses.public_url.as_ref())?;
    let credential = match identify(&app.control, presented).await {
        Ok(credential) => Arc::new(credential),
        Err(problem) => return Err(refuse(request, problem)),
    };
    let caller = Caller { control: app.control, credential };
    request.extensions_mut().insert(caller.clone());
    // A request may wait for a run to end, which can be long after its token has ended. An admin may revoke their own.
    let is_revoking = request.method() == "DELETE";
    tokio::select! {
        response = next.run(request) => Ok(response),
        reason = caller.ended(), if !is_revoking => Err(Problem::new(StatusCode::UNAUTHORIZED, reason)),
    }
}

async fn identify(control: &Control, presented: Vec<u8>) -> Result<Credential, Problem> {
    Ok(if tokens_match(&presented, &control.keys().token) {
        Credential::Server
    } else if tokens_match(&presented, &control.keys().read_token) {
        Credential::Read
    } else if let Some(grant) = control.tokens.check(&presented) {
        Credential::Named(grant)
    } else if is_share_token(&presented) {
        let share = control.shares.check_token(&presented).await?;
        Credential::Share(share.ok_or_else(|| Problem::new(StatusCode::UNAUTHORIZED, SHARE_ENDED))?)
    } else if presented.starts_with(LAUNCH_TICKET_PREFIX.as_bytes()) {
        Credential::Launch(presented)
    } else {
        identify_ticket(control, &presented).await?
    })
}

async fn identify_ticket(control: &Control, presented: &[u8]) -> Result<Credential, Problem> {
    let (id, issuer) =
        str::from_utf8(presented).ok().and_then(Keys::parse_ticket).ok_or_else(unknown_token)?;
    let run = match control.runs.get(&id).await {
        Ok(run) if tokens_match(presented, &control.keys().run_ticket(&run, issuer)) => run.into(),
        Ok(_) | Err(Error::NotFound { .. }) => return Err(unknown_token()),
        Err(error) => return Err(error.into()),
    };
    let issuer = issuer.map(|id| control.tokens.with_id(id).ok_or_else(unknown_token)).transpose()?;
    Ok(Credential::Ticket { run, issuer })
}
