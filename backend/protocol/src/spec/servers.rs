//! The `param_servers` section of a spec.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Invalid, check_range};

/// How many parameter servers a run has, and where they come from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object such as {\"count\": 2}")]
pub struct ServersSpec {
    /// The number of parameter server processes. With 0, the run uses the one inside `shoal serve`.
    pub count: u32,
    /// What starts them: `process`, a name from the server's configuration, or `manual` if you start them.
    pub provider: String,
}

impl Default for ServersSpec {
    fn default() -> Self {
        Self { count: 0, provider: "process".to_owned() }
    }
}

impl ServersSpec {
    pub(super) fn check(&self) -> Result<(), Invalid> {
        check_range("param_servers.count", self.count, 0..=256)?;
        if self.count == 0 && *self != Self::default() {
            let problem = "has no effect while param_servers.count is 0, which is the embedded server";
            return Err(Invalid::new("param_servers.provider", problem));
        }
        Ok(())
    }
}
