//! The coordinator of a run: it decides who is in the group, who computes which shards, and when a step is committed.
//!
//! It is a state machine with no I/O and no clock, and it never sees a tensor. The caller reports what happened through
//! the `handle_*` and `set_*` methods, passing the time. After each call it takes the resulting [`Action`]s from
//! [`Coordinator::poll_action`], and it calls [`Coordinator::handle_timeout`] at the time that
//! [`Coordinator::poll_timeout`] gives.
//!
//! A *round* is one attempt at a training step or a validation batch. In a *shared* round the members divide one batch
//! between them. Under `bounded` and `async`, each member instead trains on a whole batch, in a round of its own. A
//! *spare* is a member that has no shards.
//!
//! Start with `action.rs` (the outputs) and `coordinator.rs` (the state, and `advance`, which the inputs end in). Then
//! read `rounds.rs` (a round from its plan to its commit) and `membership.rs` (joins, departures and evictions).
//! `bursts.rs` plans the fused steps that take the place of shared rounds while one trainer can take them.

mod action;
mod async_batches;
mod balance;
mod bursts;
mod coordinator;
mod group;
mod learning_rate;
mod membership;
mod pace;
mod placement;
mod rounds;
mod schedule;
mod shared_round;
mod speed;
#[cfg(test)]
mod tests;
mod timing;
mod worker_map;
mod worker_record;

pub use action::{Action, Activity, Commit, EvictionReason, MembershipError, WaitReason};
pub use bursts::{Burst, Trainer};
pub use coordinator::{Coordinator, CoordinatorConfig};
pub use group::Group;
pub use placement::Placement;
pub use schedule::Schedule;
pub use timing::Timers;
