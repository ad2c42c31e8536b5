//! A run's warnings, each with the kind that says when it ends.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Run;

const MAX_NOTICES: usize = 20;

/// A warning that is true now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Notice {
    pub kind: NoticeKind,
    pub message: String,
}

/// The first five kinds are states, which end when they stop being true. The others tell of the past, and stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum NoticeKind {
    IdleSpares,
    SlowerWithMoreWorkers,
    LaunchesFailed,
    CheckpointFailed,
    ModelNotStored,
    Irreproducible,
    Rewound,
    WorkerEvicted,
    ValidatesOnTrainingData,
    Other,
}

impl NoticeKind {
    /// The states that only a run which has not ended can be in.
    pub const OF_LIVE_RUNS: [Self; 4] =
        [Self::IdleSpares, Self::SlowerWithMoreWorkers, Self::LaunchesFailed, Self::CheckpointFailed];

    pub fn saying(self, message: impl Into<String>) -> Notice {
        Notice { kind: self, message: message.into() }
    }
}

impl Run {
    pub fn has_notice(&self, kind: NoticeKind) -> bool {
        self.notices.iter().any(|notice| notice.kind == kind)
    }

    /// A failed checkpoint's notice takes the place of an earlier one's.
    pub fn add_notice(&mut self, notice: Notice) {
        if notice.kind == NoticeKind::CheckpointFailed {
            self.end_notices(notice.kind);
        }
        if !self.notices.contains(&notice) {
            self.notices.push(notice);
            self.notices.drain(..self.notices.len().saturating_sub(MAX_NOTICES));
            self.copy_notices_to_warnings();
        }
    }

    pub fn end_notices(&mut self, kind: NoticeKind) {
        self.notices.retain(|notice| notice.kind != kind);
        self.copy_notices_to_warnings();
    }

    fn copy_notices_to_warnings(&mut self) {
        self.warnings = self.notices.iter().map(|notice| notice.message.clone()).collect();
    }
}
