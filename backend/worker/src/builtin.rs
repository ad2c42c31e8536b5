//! The gradients of Shoal's own models, on a stored data set.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use bytesize::ByteSize;
use shoal_dataset::{Batches, RowOrder, Table, mix};
use shoal_model::{Card, Training, Workspace, parts};
use shoal_protocol::{DataFile, DataPlacement, Layout, Pass, Plan, Spec, Stamp, Step, Task, Welcome};

use crate::{Computed, Error, Exchange, GradientSource, Interrupted, source::Private};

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

pub struct Builtin {
    training: Batches,
    validation: Option<Batches>,
    workspace: Workspace,
    seed: u64,
    /// The first batch, at its largest.
    rehearsal: Task,
}

impl Builtin {
    pub fn open(
        spec: &Spec,
        card: &str,
        files: &DataFiles,
        threads: u32,
        log: impl Fn(String),
    ) -> Result<Self, Error> {
        let open = |path: &Path| {
            Table::open(path).inspect(|table| {
                if spec.parallel.memory.data == DataPlacement::Resident
                    && let Err(error) = table.make_resident()
                {
                    log(format!("the data was read, but may be paged out ({error}); raise `ulimit -l`"));
                }
            })
        };
        let card = Card::parse(card.as_bytes())
            .map_err(|_| Error::Protocol("the model's description is unreadable"))?;
        let network = card.network().map_err(|_| Error::Protocol("the model does not fit its data"))?;
        let (training, validation) =
            parts(spec, open(&files.training)?, files.validation.as_deref().map(open).transpose()?);
        let bind = |(table, rows)| card.encoder.bind(table, rows);
        let (training, validation) = (bind(training)?, validation.map(bind).transpose()?);
        let largest = u64::from(spec.largest_batch());
        let rows = largest.min(training.rows().max(validation.as_ref().map_or(0, Batches::rows))) as usize;

        let needed = ByteSize(Workspace::worker_bytes(&network, rows, threads));
        let available = ByteSize(shoal_hardware::available_memory());
        if needed > available {
            return Err(Error::Memory { needed, available });
        }
        let mut workspace = Workspace::new(network, spec.summation(), rows);
        workspace
            .team
            .grow_to(threads as usize)
            .map_err(|error| Error::Threads(threads, error.to_string()))?;
        workspace.class_weights = card.class_weights;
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
    pub fn warm_up(&mut self, layout: &Layout) -> Duration {
        let ([weights, gradient], started) =
            (&mut [(); 2].map(|()| vec![0.0; layout.parameters()]), Instant::now());
        self.compute(self.rehearsal, &mut Private { layout, weights, gradient }).ok();
        started.elapsed()
    }
}

impl GradientSource for Builtin {
    fn compute(&mut self, task: Task, exchange: &mut dyn Exchange) -> Result<Computed, Interrupted> {
        let Plan { pass, offset, rows, summation, .. } = task.plan;
        self.workspace.training = match pass {
            Pass::Train { epoch } => Some(Training { key: mix(mix(!self.seed) ^ u64::from(epoch)), offset }),
            Pass::Validate => None,
        };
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
        let (mut scores, layers) = (Vec::new(), 0..self.workspace.layers());
        for layer in layers.clone() {
            self.workspace.forward_through(layer, &exchange.weights(layer)?);
        }
        self.workspace.judge(&mut scores);
        for layer in layers.rev().filter(|_| pass != Pass::Validate) {
            exchange.push(layer, &mut |piece, sums| {
                let piece = summation.pieces(task.shards).nth(piece).expect("it is one of the task's");
                self.workspace.gradient(layer, piece, sums);
            });
            self.workspace.backward_through(layer, &exchange.weights(layer)?);
        }
        let outcomes = self.workspace.outcomes().filter(|_| pass == Pass::Validate).collect();
        Ok(Computed { scores, outcomes, rows: task.rows() as u64, passes: 1 })
    }
}
