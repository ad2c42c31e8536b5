//! The state that every handler can extract.

use std::sync::Arc;

use axum::extract::{FromRef, State};
use shoal_control::Control;
use tokio::sync::Semaphore;

use crate::{addresses::PublicAddresses, page_cache::PageCache};

#[derive(Clone)]
pub struct AppState {
    pub control: Arc<Control>,
    pub addresses: Arc<PublicAddresses>,
    pub page_cache: Arc<PageCache>,
    /// Each open event stream holds one of these permits.
    pub subscriber_permits: Arc<Semaphore>,
    /// A large response holds one of these permits for each of its bytes, until its client has read it.
    pub unread_byte_permits: Arc<Semaphore>,
}

/// The extractor for a handler that needs only the control plane.
pub type ControlState = State<Arc<Control>>;

impl FromRef<AppState> for Arc<Control> {
    fn from_ref(app: &AppState) -> Self {
        app.control.clone()
    }
}
