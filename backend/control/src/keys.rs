//! The server's token, and the weaker ones that are derived from it. Those are stored nowhere, and change when it does.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use shoal_protocol::{Incarnation, LAUNCH_TICKET_PREFIX, Role, Run, RunId};
use subtle::ConstantTimeEq;

const RUN_TICKET_PREFIX: &str = "join.";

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

    /// Returns the token that may join this run, and no later one of the same id.
    pub fn run_ticket(&self, run: &Run) -> String {
        let secret = derive(&self.token, &format!("join {} {}", run.id, run.created_at));
        format!("{RUN_TICKET_PREFIX}{}.{secret}", run.id)
    }

    /// Returns the token that one launched job exchanges for the run's ticket.
    pub(crate) fn launch_ticket(&self, run: &Run, incarnation: Incarnation, role: Role) -> String {
        let purpose = format!("launch {} {} {incarnation} {role}", run.id, run.created_at);
        format!("{LAUNCH_TICKET_PREFIX}{}", derive(&self.token, &purpose))
    }

    /// Returns the run that a ticket claims to be for.
    pub fn run_of(ticket: &str) -> Option<RunId> {
        ticket.strip_prefix(RUN_TICKET_PREFIX)?.rsplit_once('.')?.0.parse().ok()
    }
}
