//! The types that every part of Shoal shares: ids, a run's spec, the API's resources, the events of a run's log, and
//! the messages between processes. This crate does no I/O.
//!
//! Start with `spec/mod.rs` (what a user asks for), then `shard.rs` (how a batch is divided and summed) and
//! `block.rs` (how the parameters are divided). Then read `message.rs` (what workers say) and `server.rs` (what
//! parameter servers say). `replica.rs` has what the workers of a script's run say besides, and `peers.rs` what they say
//! to sum their gradients among themselves.
//!
//! A type that derives `ToSchema` is part of the REST API. Its name and its fields' names are public, and its doc
//! comments become the descriptions in the OpenAPI document.

mod block;
mod dataset;
mod event;
mod fork;
mod fused;
mod gpu;
mod ids;
mod invalid;
mod message;
mod notice;
mod peers;
mod queue;
mod reading;
mod replica;
mod report;
mod run;
mod script_state;
mod server;
mod shard;
mod share;
mod spec;
mod team;
mod time;
mod timeline;
mod validation;
mod worker;

pub use block::*;
pub use dataset::*;
pub use event::*;
pub use fork::*;
pub use fused::*;
pub use gpu::*;
pub use ids::*;
pub use invalid::*;
pub use message::*;
pub use notice::*;
pub use peers::*;
pub use queue::*;
pub use reading::*;
pub use replica::*;
pub use report::*;
pub use run::*;
pub use script_state::*;
pub use server::*;
pub use shard::*;
pub use share::*;
pub use spec::*;
pub use team::*;
pub use time::*;
pub use timeline::*;
pub use validation::*;
pub use worker::*;
