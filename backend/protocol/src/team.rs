//! Named tokens, and the log of what they have changed.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{DatasetId, RunId, Time};

const MAX_NAME_CHARS: usize = 64;

#[derive(Debug, thiserror::Error)]
#[error(
    "a token's name has 1 to {MAX_NAME_CHARS} characters and no control character, is not only dots, and neither starts \
     nor ends with a space"
)]
pub struct InvalidTokenName;

/// The name of a token. `server` is the name of the server's own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String")]
pub struct TokenName(String);

impl TokenName {
    pub fn server() -> Self {
        Self("server".to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for TokenName {
    type Error = InvalidTokenName;

    fn try_from(text: String) -> Result<Self, InvalidTokenName> {
        // A URL cannot have `.` or `..` as a segment of its path.
        let is_valid = text.chars().count() <= MAX_NAME_CHARS
            && text.trim() == text
            && !text.contains(char::is_control)
            && text.contains(|character| character != '.');
        if is_valid { Ok(Self(text)) } else { Err(InvalidTokenName) }
    }
}

impl fmt::Display for TokenName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a token may do. An `admin` does everything. A `member` reads everything, makes runs and data sets, and changes
/// their own. A `viewer` reads, and a `worker` only joins runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TokenRole {
    Admin,
    Member,
    Viewer,
    Worker,
}

impl fmt::Display for TokenRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A named token, without its secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub name: TokenName,
    pub role: TokenRole,
    pub created_at: Time,
    /// It is null if the token never expires.
    #[schema(required)]
    pub expires: Option<Time>,
}

impl Token {
    pub fn has_expired(&self) -> bool {
        self.expires.is_some_and(|expires| expires <= Time::now())
    }
}

/// One change, and who made it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    pub time: Time,
    /// The token that made the change. It is null for a ticket that the server's token or a provider handed out.
    #[schema(required)]
    pub token: Option<TokenName>,
    /// The id of the route's operation, such as `stop` or `create_token`.
    pub action: String,
    /// The request's method, and its path below `/api/v1`.
    pub request: String,
    #[schema(required)]
    pub run: Option<RunId>,
    #[schema(required)]
    pub dataset: Option<DatasetId>,
    /// The request's JSON, if that was short.
    #[schema(required)]
    pub detail: Option<serde_json::Value>,
}
