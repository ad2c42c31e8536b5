//! Keeps the names and the latest values of a script's metrics in its run's view.

use std::time::{Duration, Instant};

use shoal_protocol::{MAX_METRICS, Metrics, Run};

/// New values are published at most this often, since that copies the whole view.
const PUBLISH_INTERVAL: Duration = Duration::from_secs(1);

/// What is due after a step's metrics have been put in the view.
#[derive(PartialEq, Eq)]
pub enum Due {
    Nothing,
    Publish,
    /// The view has a new name.
    PublishAndStore,
}

pub struct MetricTracker {
    published_at: Instant,
}

impl MetricTracker {
    pub fn new() -> Self {
        Self { published_at: Instant::now() }
    }

    /// Puts a step's metrics in the view, and drops those for whose names it has no room.
    pub fn add(&mut self, run: &mut Run, metrics: &mut Metrics) -> Due {
        let Run { metrics: names, latest_metrics, .. } = run;
        let known = names.len();
        metrics.retain(|name, value| {
            if let Some(latest) = latest_metrics.get_mut(name) {
                *latest = *value;
                return true;
            }
            if !names.contains(name) {
                if names.len() >= MAX_METRICS {
                    return false;
                }
                names.push(name.clone());
            }
            latest_metrics.insert(name.clone(), *value);
            true
        });
        if names.len() > known {
            Due::PublishAndStore
        } else if !metrics.is_empty() && self.published_at.elapsed() >= PUBLISH_INTERVAL {
            self.published_at = Instant::now();
            Due::Publish
        } else {
            Due::Nothing
        }
    }
}
