//! What lets several people share a server: their tokens, the log of their changes, the machines that they lend, the view
//! of the queue, and webhooks.

mod audit;
mod lent;
mod queue;
mod tokens;
mod webhooks;

pub use audit::Audit;
pub use lent::LentWorkers;
pub use queue::describe_queue;
pub use tokens::{Actor, TokenGrant, Tokens};
pub use webhooks::{WebhookSettings, Webhooks, start_webhooks};
