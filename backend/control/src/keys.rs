//! The server's token, and the weaker ones that are derived from it. Those are stored nowhere, and change when it does.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use shoal_protocol::{Incarnation, LAUNCH_TICKET_PREFIX, Role, Run, RunId};
use subtle::ConstantTimeEq;

const RUN_TICKET_PREFIX: &str = "join.";
/// No run's id has this character.
const ISSUER_END: char = '+';

pub struct Keys {
    pub token: String,
    /// This token may watch every run, and change nothing.
    pub read_token: String,
}

fn derive(token: &str, purpose: &str) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(token.as_bytes()).expect("a key may have any length");
    hex::encode(&mac.chain_update(purpose).finalize().into_bytes()[..20])
}

/// Compares in constant time, so that the time taken reveals nothing of `token`.
pub fn tokens_match(presented: &[u8], token: &str) -> bool {
    presented.ct_eq(token.as_bytes()).into()
}

impl Keys {
    pub fn new(token: String) -> Self {
        Self { read_token: format!("read.{}", derive(&token, "read")), token }
    }

    /// Returns the token that may join this run, and no later one of the same id. If a named token with the id `issuer`
    /// asks for it, the ticket says so, and is valid only while that token is.
    pub fn run_ticket(&self, run: &Run, issuer: Option<&str>) -> String {
        let issuer = issuer.map(|id| format!("{id}{ISSUER_END}")).unwrap_or_default();
        let secret = derive(&self.token, &format!("join {issuer}{} {}", run.id, run.created_at));
        format!("{RUN_TICKET_PREFIX}{}.{issuer}{secret}", run.id)
    }

    /// Returns what a run's workers present to its parameter servers. The API does not accept it, so a worker whose token
    /// is revoked cannot join again with it.
    pub(crate) fn group_key(&self, run: &Run) -> String {
        derive(&self.token, &format!("group {} {}", run.id, run.created_at))
    }

    pub fn webhook_secret(&self) -> String {
        derive(&self.token, "webhooks")
    }

    /// Returns the token that one launched job exchanges for the run's ticket.
    pub(crate) fn launch_ticket(&self, run: &Run, incarnation: Incarnation, role: Role) -> String {
        let purpose = format!("launch {} {} {incarnation} {role}", run.id, run.created_at);
        format!("{LAUNCH_TICKET_PREFIX}{}", derive(&self.token, &purpose))
    }

    /// Returns the run that a ticket claims to be for, and the issuer that it claims to have.
    pub fn parse_ticket(ticket: &str) -> Option<(RunId, Option<&str>)> {
        let (run, secret) = ticket.strip_prefix(RUN_TICKET_PREFIX)?.rsplit_once('.')?;
        Some((run.parse().ok()?, secret.split_once(ISSUER_END).map(|(issuer, _)| issuer)))
    }
}
