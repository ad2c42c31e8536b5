//! The server's token, and the lesser ones that follow from it. They are stored nowhere, and change when it does.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use shoal_protocol::{Incarnation, LAUNCH_TICKET, Role, Run, RunId};
use subtle::ConstantTimeEq;

const TICKET: &str = "join.";

pub struct Keys {
    pub token: String,
    /// For watching, and nothing else.
    pub read_token: String,
}

fn derive(token: &str, purpose: &str) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(token.as_bytes()).expect("a key may have any length");
    hex::encode(&mac.chain_update(purpose).finalize().into_bytes()[..20])
}

/// In a time that tells nothing of the token.
pub fn is(presented: &[u8], token: &str) -> bool {
    presented.ct_eq(token.as_bytes()).into()
}

impl Keys {
    pub fn new(token: String) -> Self {
        Self { read_token: format!("read.{}", derive(&token, "read")), token }
    }

    /// For joining this run, and no later one of the same id.
    pub fn ticket(&self, run: &Run) -> String {
        format!("{TICKET}{}.{}", run.id, derive(&self.token, &format!("join {} {}", run.id, run.created_at)))
    }

    pub(crate) fn launch_ticket(&self, run: &Run, incarnation: Incarnation, role: Role) -> String {
        let purpose = format!("launch {} {} {incarnation} {role}", run.id, run.created_at);
        format!("{LAUNCH_TICKET}{}", derive(&self.token, &purpose))
    }

    /// The run that a ticket claims to be for.
    pub fn run_of(ticket: &str) -> Option<RunId> {
        ticket.strip_prefix(TICKET)?.rsplit_once('.')?.0.parse().ok()
    }
}
