//! The gradients of Shoal's own models, on a stored data set.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use bytesize::ByteSize;
use shoal_dataset::{Batches, Encoder, RowOrder, Table};
use shoal_model::{Network, Workspace};
use shoal_protocol::{DataFile, Pass, Plan, Spec, Stamp, Step, Task, Welcome};
use shoal_wire::{Buffer, Pool};

use crate::{Computed, Error, GradientSource};

pub struct DataFiles {
    pub training: PathBuf,
    pub validation: Option<PathBuf>,
}

impl DataFiles {
    /// The server's own files, for a worker on its machine.
    pub fn in_folder(folder: &Path, welcome: &Welcome) -> Self {
        let path = |file: &DataFile| folder.join(file.id.file_name());
        Self { training: path(&welcome.training), validation: welcome.validation.as_ref().map(path) }
    }
}

pub struct Classifier {
    training: Batches,
    validation: Option<Batches>,
    workspace: Workspace,
    seed: u64,
    /// The first batch, at its largest.
    rehearsal: Task,
}

impl Classifier {
    pub fn open(spec: &Spec, files: &DataFiles) -> Result<Self, Error> {
        let table = Table::open(&files.training)?;
        let encoder = Encoder::fit(table.schema());
        let training = encoder.bind(table)?;
        let validation = match &files.validation {
            Some(path) => Some(encoder.bind(Table::open(path)?)?),
            None => None,
        };
        let network = Network::new(&spec.model, encoder.features(), encoder.classes().len());
        let largest = u64::from(spec.largest_batch());
        let rows = largest.min(training.rows().max(validation.as_ref().map_or(0, Batches::rows))) as usize;

        let needed = ByteSize(Workspace::worker_bytes(&network, rows));
        let available = ByteSize(shoal_hardware::available_memory());
        if needed > available {
            return Err(Error::Memory { needed, available });
        }
        let workspace = Workspace::new(network, spec.summation(), rows);
        let plan = Plan {
            stamp: Stamp::default(),
            version: Step(0),
            pass: Pass::Train { epoch: 0 },
            offset: 0,
            rows: largest.min(training.rows()) as u32,
            summation: spec.summation(),
            lr: 0.0,
        };
        Ok(Self {
            training,
            validation,
            workspace,
            seed: spec.seed,
            rehearsal: Task { plan, shards: plan.summation.root() },
        })
    }

    /// Computes one whole batch, so that the first real one finds its pages and buffers in place.
    pub fn warm_up(&mut self, pool: &Pool) -> Duration {
        let (weights, mut gradient, started) = (pool.take(), [pool.take()], Instant::now());
        self.compute(self.rehearsal, &weights, &mut gradient);
        started.elapsed()
    }
}

impl GradientSource for Classifier {
    fn compute(&mut self, task: Task, weights: &[f32], gradients: &mut [Buffer]) -> Computed {
        let Plan { pass, offset, rows, summation, .. } = task.plan;
        self.workspace.load(summation, rows as usize, task.shards, |places, features, labels| {
            let mut places = places.map(|place| offset + place as u64);
            match pass {
                Pass::Train { epoch } => {
                    let order = RowOrder::new(self.training.rows(), self.seed, epoch);
                    self.training.gather(&mut places.map(|place| order.row(place)), features, labels);
                }
                Pass::Validate => {
                    let rows = self.validation.as_ref().expect("only a run with validation data validates");
                    rows.gather(&mut places, features, labels);
                }
            }
        });
        let mut scores = Vec::new();
        self.workspace.forward(weights, &mut scores);
        if pass != Pass::Validate {
            self.workspace.backward(weights, gradients);
        }
        Computed { scores, rows: task.rows() as u64, passes: 1 }
    }
}
