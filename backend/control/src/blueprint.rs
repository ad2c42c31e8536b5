//! What a spec comes to on its data: the network, the schedule, and the memory that they need.

use bytesize::ByteSize;
use shoal_coordinator::Schedule;
use shoal_dataset::{Encoder, Table};
use shoal_model::{Network, Optimizer, Workspace};
use shoal_protocol::{DataFile, DatasetId, Invalid, Spec};

use crate::{Control, Error};

#[derive(Clone)]
pub struct Blueprint {
    pub network: Network,
    pub schedule: Schedule,
    largest_batch: u64,
    pub training: DataFile,
    pub validation: Option<DataFile>,
}

impl Control {
    pub(crate) async fn blueprint(&self, spec: &Spec) -> Result<Blueprint, Error> {
        let (training, table) = self.open_dataset("dataset", &spec.dataset).await?;
        let (encoder, rows) = (Encoder::fit(table.schema()), table.schema().rows);
        let (mut validation, mut validation_rows) = (None, 0);
        if let Some(wanted) = &spec.validation {
            let (file, table) = self.open_dataset("validation.dataset", &wanted.dataset).await?;
            validation_rows =
                encoder.bind(table).map_err(|error| Invalid::new("validation.dataset", error))?.rows();
            validation = Some(file);
        }
        let network = Network::new(&spec.model, encoder.features(), encoder.classes().len());
        Ok(Blueprint {
            network,
            largest_batch: rows.max(validation_rows).min(spec.largest_batch().into()),
            schedule: Schedule::new(spec, rows, validation_rows),
            training,
            validation,
        })
    }

    async fn open_dataset(&self, field: &str, id: &DatasetId) -> Result<(DataFile, Table), Error> {
        let unknown = || Invalid::new(field, Error::not_found("data set", id));
        let dataset = self.store.dataset(id).await?.ok_or_else(unknown)?;
        let table = Table::open(&self.store.folder.dataset(id))?;
        Ok((DataFile { id: dataset.id, sha256: dataset.sha256, bytes: dataset.bytes }, table))
    }
}

impl Blueprint {
    /// Refuses a run that would not fit with `workers` on this machine.
    pub fn check_memory(&self, spec: &Spec, workers: u32) -> Result<(), Invalid> {
        // The old, new and best weights, the optimizer's state, and a checkpoint's copy of them.
        let vectors = 5 + 2 * Optimizer::vectors(&spec.optimizer.rule) as u64;
        self.fits("model", vectors * 4 * self.network.parameters() as u64, workers)
    }

    pub fn check_memory_for_more(&self, workers: u32) -> Result<(), Invalid> {
        self.fits("workers", 0, workers)
    }

    fn fits(&self, field: &str, server: u64, workers: u32) -> Result<(), Invalid> {
        let worker = Workspace::worker_bytes(&self.network, self.largest_batch as usize);
        let needed = ByteSize(worker.saturating_mul(workers.into()).saturating_add(server));
        let available = ByteSize(shoal_hardware::available_memory());
        if needed <= available {
            return Ok(());
        }
        let parameters = self.network.parameters();
        Err(Invalid::new(
            field,
            format!(
                "{parameters} parameters on {workers} workers need about {needed} of memory, and {available} is \
                 available; use narrower layers (model.hidden), a smaller batch_size or fewer workers"
            ),
        ))
    }
}
