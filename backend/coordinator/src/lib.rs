//! The elastic group and the step, as a state machine with no I/O and no clock.
//!
//! The caller reports what happened, with the time, and then takes `Action`s from `poll`.

mod action;
mod balance;
mod coordinator;
mod group;
mod membership;
mod peer;
mod rates;
mod relaxed;
mod roll;
mod round;
mod schedule;
#[cfg(test)]
mod tests;
mod timing;

pub use action::{Action, Activity, Commit, Eviction, Refusal, Wait};
pub use coordinator::{Config, Coordinator};
pub use group::Group;
pub use schedule::Schedule;
pub use timing::Timers;
