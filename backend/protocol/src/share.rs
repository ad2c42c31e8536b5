//! A share link, as the API lists it.

use serde::Serialize;
use utoipa::ToSchema;

use crate::{ShareId, Time};

/// A link that gives read-only access to one run until it expires.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Share {
    pub id: ShareId,
    pub created_at: Time,
    pub expires: Time,
}
