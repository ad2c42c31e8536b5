//! An external model's validation: weighted means of its loss and of its script's metrics.

use shoal_protocol::{Figures, Metrics, Score};

/// Further names are dropped, so that a script that makes them up cannot fill the history.
const MOST_METRICS: usize = 256;

#[derive(Default)]
pub struct Means {
    rows: u64,
    loss: Score,
    metrics: Metrics,
}

impl Means {
    pub fn add(&mut self, rows: u64, loss: Score, shards: impl Iterator<Item = Metrics>) {
        self.rows += rows;
        self.loss += loss;
        for (name, score) in shards.flatten() {
            if self.metrics.len() < MOST_METRICS || self.metrics.contains_key(&name) {
                *self.metrics.entry(name).or_default() += score;
            }
        }
    }

    /// A metric that is not finite is left out.
    pub fn figures(self) -> Figures {
        let means = self.metrics.into_iter().map(|(name, Score { loss, weight })| (name, loss / weight));
        let metrics = means.filter(|(_, mean)| mean.is_finite()).collect();
        let figures = Figures {
            rows: self.rows,
            loss: self.loss.loss / self.loss.divisor(),
            metrics,
            ..Figures::default()
        };
        Figures { accuracy: figures.metrics.get("accuracy").copied(), ..figures }
    }
}
