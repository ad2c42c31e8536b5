//! The `param_servers` section of a spec.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Invalid, within};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object such as {\"count\": 2}")]
pub struct ServersSpec {
    /// 0 is the one inside `shoal serve`. Any other number is that many processes.
    pub count: u32,
    /// `process`, a name from the server's configuration, or `manual` if you start them.
    pub provider: String,
}

impl Default for ServersSpec {
    fn default() -> Self {
        Self { count: 0, provider: "process".to_owned() }
    }
}

impl ServersSpec {
    pub(super) fn check(&self) -> Result<(), Invalid> {
        within("param_servers.count", self.count, 0..=256)?;
        if self.count == 0 && *self != Self::default() {
            let problem = "has no effect while param_servers.count is 0, which is the embedded server";
            return Err(Invalid::new("param_servers.provider", problem));
        }
        Ok(())
    }
}
