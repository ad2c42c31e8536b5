//! Opens a run's data, and finds the rows of a task.

use std::path::PathBuf;

use shoal_dataset::{EncodedTable, RowOrder, StoredTable, splitmix64};
use shoal_model::{BatchState, CpuWorkspace, DropoutPosition, ModelCard, split_for_validation};
use shoal_protocol::{DataPlacement, Pass, RoundPlan, Spec, Task};

use super::files::DataFiles;
use crate::{Error, ProtocolViolation};

pub struct RunData {
    pub training: EncodedTable,
    pub validation: Option<EncodedTable>,
    seed: u64,
}

impl RunData {
    pub fn open(
        spec: &Spec,
        card: &ModelCard,
        files: &DataFiles,
        log: impl Fn(String),
    ) -> Result<Self, Error> {
        let open = |path: &PathBuf| {
            StoredTable::open(path).inspect(|table| {
                if spec.parallel.memory.data == DataPlacement::Resident
                    && let Err(error) = table.make_resident()
                {
                    log(format!("the data was read, but may be paged out ({error}); raise `ulimit -l`"));
                }
            })
        };
        let mut tables = files.0.iter().map(open);
        let training = tables.next().ok_or(ProtocolViolation::NoData)??;
        let (training, validation) = split_for_validation(spec, training, tables.next().transpose()?);
        let encode = |(table, rows)| card.encoder.bind(table, rows);
        Ok(Self {
            training: encode(training)?,
            validation: validation.map(encode).transpose()?,
            seed: spec.seed,
        })
    }

    /// Starts the workspace's batch on a task, and loads its rows.
    pub fn load_batch(&self, task: Task, workspace: &mut CpuWorkspace) -> Result<(), Error> {
        let (table, row) = self.start_batch(task, &mut workspace.batch);
        workspace.load_in_parts(|part, features, targets| {
            let rows: Vec<u64> = part.map(&row).collect();
            table.prefetch(&rows);
            table.gather(&mut rows.into_iter(), features, targets);
        });
        Ok(table.check_intact()?)
    }

    /// Returns an epoch's order, and what decides the dropout of the batch at this offset in it.
    pub fn training_position(&self, epoch: u32, epoch_offset: u64) -> (RowOrder, DropoutPosition) {
        let dropout_key = splitmix64(splitmix64(!self.seed) ^ u64::from(epoch));
        (RowOrder::new(self.training.rows(), self.seed, epoch), DropoutPosition { dropout_key, epoch_offset })
    }

    /// Sets `batch` up for a task. Returns the table that the task reads, and a function that gives the index there
    /// of each of the task's rows.
    pub fn start_batch(
        &self,
        task: Task,
        batch: &mut BatchState,
    ) -> (&EncodedTable, impl Fn(usize) -> u64 + Clone + use<>) {
        let RoundPlan { pass, offset, rows, summation, .. } = task.plan;
        let (table, shuffle) = match pass {
            Pass::Train { epoch } => {
                let (order, position) = self.training_position(epoch, offset);
                batch.training = Some(position);
                (&self.training, Some(order))
            }
            Pass::Validate => {
                batch.training = None;
                (self.validation.as_ref().expect("only a run with validation data validates"), None)
            }
        };
        let first = offset + batch.start(summation, rows as usize, task.shards).start as u64;
        let position = move |row: usize| first + row as u64;
        (table, move |row| shuffle.map_or(position(row), |shuffle| shuffle.row(position(row))))
    }
}
