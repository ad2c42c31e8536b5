//! The part of a batch that a worker has loaded, with its targets and scores. The CPU's and the GPU's
//! workspaces each keep one.
//!
//! A batch is divided into shards, and a worker's task is a range of them. A piece is a part of that range
//! whose gradient is sent as one sum.

use std::ops::Range;

use shoal_dataset::splitmix64;
use shoal_kernels::RowScore;
use shoal_protocol::{LossSum, RowOutcome, ShardRange, Summation};

/// Where a training batch lies in the run, which decides its dropout masks.
#[derive(Clone, Copy)]
pub struct DropoutPosition {
    /// A hash of the seed and the epoch. With a row's position in the epoch, it decides which units are
    /// dropped, whichever worker computes the row.
    pub dropout_key: u64,
    /// The position of the batch's first row in the epoch.
    pub epoch_offset: u64,
}

/// The host's state for the current task. Set `training`, call `start`, and then load the workspace.
pub struct BatchState {
    pub summation: Summation,
    /// The number of rows in the whole batch.
    pub batch_rows: usize,
    /// The shards of the batch that are loaded.
    pub shards: ShardRange,
    /// Each loaded row's class index or scaled quantity: (rows).
    pub targets: Vec<f32>,
    /// Each loaded row's loss and prediction, once the loss has been computed: (rows).
    pub scores: Vec<RowScore>,
    /// The batch's position in training, or `None` in validation and prediction.
    pub training: Option<DropoutPosition>,
    /// Each class's weight in the training loss: (classes). As in a model's card, it is empty if classes are
    /// not weighted.
    pub class_weights: Vec<f32>,
}

impl BatchState {
    /// Allocates room for up to `rows` rows.
    pub fn new(summation: Summation, rows: usize) -> Self {
        Self {
            summation,
            batch_rows: 0,
            shards: ShardRange::new(0, 0),
            targets: Vec::with_capacity(rows),
            scores: Vec::with_capacity(rows),
            training: None,
            class_weights: Vec::new(),
        }
    }

    /// Starts on `shards` of a batch of `batch_rows` rows, and returns their rows' positions in that batch.
    pub fn start(&mut self, summation: Summation, batch_rows: usize, shards: ShardRange) -> Range<usize> {
        self.summation = summation;
        self.batch_rows = batch_rows;
        self.shards = shards;
        let positions = summation.rows(batch_rows, shards);
        self.targets.resize(positions.len(), 0.0);
        self.scores.resize(positions.len(), RowScore::default());
        positions
    }

    /// Returns where the rows of the shards `range` lie among the loaded rows.
    pub fn rows(&self, range: ShardRange) -> Range<usize> {
        let first = self.summation.rows(self.batch_rows, self.shards).start;
        let rows = self.summation.rows(self.batch_rows, range);
        rows.start - first..rows.end - first
    }

    /// Returns the pieces that the loaded shards make.
    pub fn pieces(&self) -> impl Iterator<Item = ShardRange> + use<> {
        self.summation.pieces(self.shards)
    }

    /// Returns the seed of each loaded row's dropout masks.
    pub fn dropout_seeds(&self) -> impl ExactSizeIterator<Item = u32> + use<> {
        let DropoutPosition { dropout_key, epoch_offset } =
            self.training.unwrap_or(DropoutPosition { dropout_key: 0, epoch_offset: 0 });
        self.summation
            .rows(self.batch_rows, self.shards)
            .map(move |row| splitmix64(dropout_key ^ splitmix64(epoch_offset + row as u64)) as u32)
    }

    /// Returns the weight of a loaded row's class, if this is training and classes are weighted.
    pub fn class_weight(&self, row: usize) -> Option<f32> {
        match self.training {
            Some(_) => self.class_weights.get(self.targets[row] as usize).copied(),
            None => None,
        }
    }

    /// Returns each loaded row's outcome. Call it after the loss has been computed.
    pub fn outcomes(&self) -> impl Iterator<Item = RowOutcome> {
        self.targets
            .iter()
            .zip(&self.scores)
            .map(|(target, score)| [*target, score.prediction, score.loss, score.log_odds])
    }

    /// Returns each piece's total loss and weight. Call it after the loss has been computed.
    pub fn piece_scores(&self) -> impl Iterator<Item = LossSum> {
        self.pieces().map(|piece| self.piece_score(piece))
    }

    /// Sums a piece's scores in the same order as its gradient.
    fn piece_score(&self, piece: ShardRange) -> LossSum {
        let mut sum = LossSum::default();
        if self.summation.along_tree && piece.len() > 1 {
            let (left, right) = piece.halves();
            sum = self.piece_score(left);
            sum += self.piece_score(right);
        } else {
            for row in self.rows(piece) {
                let weight = self.class_weight(row).map_or(1.0, f64::from);
                sum += LossSum { loss: weight * f64::from(self.scores[row].loss), weight };
            }
        }
        sum
    }
}
