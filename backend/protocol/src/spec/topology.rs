//! The spec's `topology`.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Spec;
use crate::Invalid;

/// Where the gradients of a script's run are summed. The model's bits do not depend on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Topology {
    /// The run uses the faster of the other two. With `param_servers`, or a built-in model, this means `server`.
    #[default]
    Auto,
    /// The server sums them, or else the run's parameter servers do. Workers open no port.
    Server,
    /// Each worker sums a slice, and exchanges blocks directly with the others.
    Peers,
}

impl Spec {
    /// Returns `topology`, or `Server` if the rest of the spec leaves no choice.
    pub fn topology_in_force(&self) -> Topology {
        if self.is_external() && self.param_servers.count == 0 { self.topology } else { Topology::Server }
    }

    pub(super) fn check_topology(&self) -> Result<(), Invalid> {
        if self.topology != Topology::Peers || self.topology_in_force() == Topology::Peers {
            return Ok(());
        }
        let problem = if self.is_external() {
            "`peers` cannot go with param_servers, which would have nothing to sum"
        } else {
            "`peers` is for a script's run, since parameter servers hold a built-in model's weights"
        };
        Err(Invalid::new("topology", problem))
    }
}
