//! The operator's configuration: the server's timeouts and limits, with their defaults.

use std::time::Duration;

use bytesize::ByteSize;
use serde::{Deserialize, de::IgnoredAny};
use shoal_coordinator::Timers;
use shoal_protocol::Invalid;

use crate::team::WebhookSettings;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub timeouts: Timeouts,
    pub checkpoints: CheckpointSettings,
    pub history: HistorySettings,
    pub limits: Limits,
    pub webhooks: Vec<WebhookSettings>,
    /// The crate `shoal-providers` reads this section itself.
    pub providers: IgnoredAny,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HistorySettings {
    /// How many of a run's latest steps are kept one by one. Older ones are compacted into buckets.
    pub keep_steps: u64,
    /// How many samples of a run's workers' statistics are kept one by one, and for how long.
    pub keep_statistics: u64,
    #[serde(with = "humantime_serde")]
    pub keep_statistics_for: Duration,
}

impl Default for HistorySettings {
    fn default() -> Self {
        Self {
            keep_steps: 1_000_000,
            keep_statistics: 100_000,
            keep_statistics_for: Duration::from_secs(24 * 3600),
        }
    }
}

/// The first seven fields are the coordinator's, and `Timers` explains them.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    #[serde(with = "humantime_serde")]
    pub heartbeat: Duration,
    #[serde(with = "humantime_serde")]
    pub eviction: Duration,
    #[serde(with = "humantime_serde")]
    pub steal: Duration,
    #[serde(with = "humantime_serde")]
    pub answer: Duration,
    #[serde(with = "humantime_serde")]
    pub launch: Duration,
    #[serde(with = "humantime_serde")]
    pub prepare: Duration,
    #[serde(with = "humantime_serde")]
    pub first_step: Duration,
    /// This takes the place of `answer` in a script's run, whose group also waits this long for a worker that is alive and
    /// busy outside its passes.
    #[serde(with = "humantime_serde")]
    pub lag: Duration,
    /// How long a run waits for a missing parameter server, before it fails.
    #[serde(with = "humantime_serde")]
    pub param_server: Duration,
    /// A subscriber that takes no message for this long is dropped.
    #[serde(with = "humantime_serde")]
    pub subscriber: Duration,
    /// A stream that has been idle for this long is pinged, so that a proxy keeps it open.
    #[serde(with = "humantime_serde")]
    pub ping: Duration,
    /// How long a run's ticket still reads the run and its model after it has ended.
    #[serde(with = "humantime_serde")]
    pub ticket: Duration,
    /// How long a connection may take to send a request's headers, or may be idle between two requests.
    #[serde(with = "humantime_serde")]
    pub headers: Duration,
    /// A run that has been waiting for this long is stalled.
    #[serde(with = "humantime_serde")]
    pub stalled: Duration,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CheckpointSettings {
    #[serde(with = "humantime_serde")]
    pub interval: Duration,
    /// How many of a run's newest checkpoints are kept.
    pub keep: usize,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The free space that uploads and new runs must leave. `DiskSpace::new` has the default.
    pub disk_reserve: Option<ByteSize>,
    pub upload: ByteSize,
    /// The largest size of an upload once it is decompressed.
    pub decompressed: ByteSize,
    /// How many uploads are converted at one time. The others wait in a queue.
    pub conversions: usize,
    /// How many records may wait for the database before runs pause.
    pub history_queue: u64,
    pub live_runs: usize,
    pub subscribers: usize,
    /// How many clients may be connected. It is lowered to a fifth of the files that the process may open.
    pub connections: usize,
    /// The threads and the memory of all runs together. `Scheduler::new` has the defaults.
    pub threads: Option<u64>,
    pub memory: Option<ByteSize>,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            heartbeat: Duration::from_secs(1),
            eviction: Duration::from_secs(10),
            steal: Duration::from_millis(50),
            answer: Duration::from_secs(60),
            launch: Duration::from_secs(60),
            prepare: Duration::from_secs(3600),
            first_step: Duration::from_secs(30),
            lag: Duration::from_secs(600),
            param_server: Duration::from_secs(600),
            ping: Duration::from_secs(20),
            ticket: Duration::from_secs(120),
            headers: Duration::from_secs(30),
            stalled: Duration::from_secs(600),
            subscriber: Duration::from_secs(30),
        }
    }
}

impl Default for CheckpointSettings {
    fn default() -> Self {
        Self { interval: Duration::from_secs(30), keep: 3 }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            disk_reserve: None,
            upload: ByteSize::gib(64),
            decompressed: ByteSize::tib(1),
            conversions: 2,
            history_queue: 200_000,
            live_runs: 256,
            subscribers: 1000,
            connections: 2000,
            threads: None,
            memory: None,
        }
    }
}

impl Timeouts {
    pub(crate) fn timers(&self) -> Timers {
        let Self { heartbeat, eviction, steal, answer, launch, prepare, first_step, .. } = *self;
        Timers { heartbeat, eviction, steal, answer, launch, prepare, first_step }
    }
}

impl Settings {
    pub fn check(&self) -> Result<(), Invalid> {
        let Self { timeouts, checkpoints, history, limits, .. } = self;
        let durations = [
            ("timeouts.heartbeat", timeouts.heartbeat),
            ("timeouts.eviction", timeouts.eviction),
            ("timeouts.steal", timeouts.steal),
            ("timeouts.answer", timeouts.answer),
            ("timeouts.launch", timeouts.launch),
            ("timeouts.prepare", timeouts.prepare),
            ("timeouts.first_step", timeouts.first_step),
            ("timeouts.lag", timeouts.lag),
            ("timeouts.param_server", timeouts.param_server),
            ("timeouts.ping", timeouts.ping),
            ("timeouts.ticket", timeouts.ticket),
            ("timeouts.headers", timeouts.headers),
            ("timeouts.stalled", timeouts.stalled),
            ("history.keep_statistics_for", history.keep_statistics_for),
            ("timeouts.subscriber", timeouts.subscriber),
            ("checkpoints.interval", checkpoints.interval),
        ];
        let allowed = Duration::from_millis(1)..=Duration::from_secs(30 * 24 * 3600);
        let rules = durations.map(|(key, time)| (key, allowed.contains(&time), "must be from 1ms to 30days"));
        let others = [
            (
                "timeouts.eviction",
                timeouts.eviction / 3 >= timeouts.heartbeat,
                "must be three heartbeats or more",
            ),
            ("history.keep_steps", history.keep_steps > 0, "must be 1 or more"),
            ("limits.subscribers", (1..=1 << 20).contains(&limits.subscribers), "must be from 1 to 1048576"),
            (
                "history.keep_statistics",
                (1..=1 << 40).contains(&history.keep_statistics),
                "must be from 1 to 1099511627776",
            ),
            ("limits.connections", (1..=1 << 20).contains(&limits.connections), "must be from 1 to 1048576"),
            ("checkpoints.keep", checkpoints.keep > 0, "must be 1 or more"),
            ("limits.history_queue", limits.history_queue >= 100, "must be 100 or more"),
            ("limits.threads", limits.threads != Some(0), "must be 1 or more"),
            ("limits.memory", limits.memory != Some(ByteSize(0)), "must be above 0"),
            ("limits.conversions", (1..=1024).contains(&limits.conversions), "must be from 1 to 1024"),
            ("limits.live_runs", limits.live_runs > 0, "must be 1 or more"),
        ];
        for (index, webhook) in self.webhooks.iter().enumerate() {
            webhook.checked_url(index)?;
        }
        let broken = rules.into_iter().chain(others).find(|(_, holds, _)| !holds);
        broken.map_or(Ok(()), |(key, _, rule)| Err(Invalid::new(key, rule)))
    }
}
