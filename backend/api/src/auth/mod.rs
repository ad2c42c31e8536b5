//! Decides who may make each request, except those for the dashboard's files and the health check.
//!
//! `presented.rs` finds the token in a request, and `caller.rs` finds out whose it is. Each route has a `Rule`, which
//! `rules.rs` enforces. `audit.rs` records the changes.

mod audit;
mod caller;
mod presented;
mod rules;

pub use audit::{Auditing, Concerns};
pub use caller::{Caller, Credential, authenticate};
pub use presented::WEBSOCKET_PROTOCOL;
pub use rules::{Allow, Rule};
