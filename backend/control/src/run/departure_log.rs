//! The server's log lines about a worker or a parameter server that has left. The caller is inside the run's span.

use shoal_protocol::{DepartureKind, ServerId, WorkerId};

/// Logs a planned departure as information, and an eviction or a failure as a warning.
pub fn log_worker_departure(id: WorkerId, departure: DepartureKind, reason: &str) {
    let worker = id.0;
    match departure {
        DepartureKind::Evicted => tracing::warn!(worker, reason, "worker evicted"),
        DepartureKind::Failed => tracing::warn!(worker, reason, "worker failed"),
        _ => tracing::info!(worker, reason, "worker left"),
    }
}

/// Logs a planned departure as information, and an eviction or a failure as a warning.
pub fn log_server_departure(id: ServerId, departure: DepartureKind, reason: &str) {
    let server = id.0;
    match departure {
        DepartureKind::Evicted => tracing::warn!(server, reason, "parameter server evicted"),
        DepartureKind::Failed => tracing::warn!(server, reason, "parameter server failed"),
        _ => tracing::info!(server, reason, "parameter server left"),
    }
}
