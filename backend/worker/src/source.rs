//! What the worker loop needs of a model, and what it offers one.

use std::time::Duration;

use shoal_model::PagesMut;
use shoal_protocol::{
    BLOCK_VALUES, Layout, Metrics, Outcome, Pass, Plan, Score, Stamp, Step, Summation, Task,
};

use crate::Error;

/// A source that has warmed up.
pub struct Prepared {
    pub source: Box<dyn GradientSource>,
    /// Of its arithmetic, as a checksum and in words.
    pub fingerprint: Option<u32>,
    pub arithmetic: String,
    /// Its time for one whole batch.
    pub warm_up: Duration,
    pub threads: u32,
    pub adapter: Option<String>,
}

/// The run's first batch, for a source to warm up on.
pub fn rehearsal(summation: Summation, rows: u32) -> Plan {
    let (stamp, pass) = (Stamp::default(), Pass::Train { epoch: 0 });
    Plan { stamp, version: Step(0), pass, offset: 0, rows, summation, lr: 0.0 }
}

pub trait GradientSource {
    /// In training, pushes each layer as soon as it is finished.
    fn compute(&mut self, task: Task, exchange: &mut dyn Exchange) -> Result<Computed, Interrupted>;
}

pub trait Exchange {
    /// A layer's blocks, once they have arrived.
    fn weights(&mut self, layer: usize) -> Result<Vec<&[f32]>, Interrupted>;
    /// Sends a layer's gradient. `fill` is given each piece's number, and overwrites that piece's blocks.
    fn push(&mut self, layer: usize, fill: &mut dyn FnMut(usize, PagesMut));
}

#[derive(Debug)]
pub enum Interrupted {
    /// The task is void, or the worker is to end.
    Void,
    /// A script's code raised on these rows, with this traceback.
    Raised(String),
    /// The source can compute nothing more.
    Failed(Error),
}

#[derive(Default)]
pub struct Computed {
    /// One for each piece.
    pub scores: Vec<Score>,
    /// In validation, one for each row.
    pub outcomes: Vec<Outcome>,
    /// In an external model's validation, one for each shard.
    pub metrics: Vec<Metrics>,
    pub rows: u64,
    /// How many times the model was run.
    pub passes: u64,
}

/// Flat weights that are all at hand, and the flat gradient of one piece, which goes nowhere.
pub struct Private<'a> {
    pub layout: &'a Layout,
    pub weights: &'a [f32],
    pub gradient: &'a mut [f32],
}

impl Exchange for Private<'_> {
    fn weights(&mut self, layer: usize) -> Result<Vec<&[f32]>, Interrupted> {
        Ok(self.weights[self.layout.values_of(layer)].chunks(BLOCK_VALUES).collect())
    }

    fn push(&mut self, layer: usize, fill: &mut dyn FnMut(usize, PagesMut)) {
        fill(
            0,
            &mut self.gradient[self.layout.values_of(layer)].chunks_mut(BLOCK_VALUES).collect::<Vec<_>>(),
        );
    }
}
