//! What a spec comes to on its data: the network, the schedule, and the memory that they need.

use bytesize::ByteSize;
use shoal_coordinator::Schedule;
use shoal_dataset::{Encoder, Table};
use shoal_hardware::Hardware;
use shoal_model::{Network, Optimizer, Workspace};
use shoal_protocol::{DataFile, DataPlacement, DatasetId, Invalid, Spec};

use crate::{Control, Error, budget::Demand, tuning::Tuning};

#[derive(Clone)]
pub struct Blueprint {
    pub network: Network,
    pub schedule: Schedule,
    pub tuning: Tuning,
    pub largest_batch: u64,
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
            tuning: Tuning::new(&spec.parallel, &Hardware::detect(), &self.settings),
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
    /// With this many workers on the server's machine. Their buffers are all allocated before the first step.
    pub fn demand(&self, spec: &Spec, workers: u32) -> Demand {
        // The old, new, forecast and best weights, and the state on the servers, as saved, and being saved.
        let vectors = 7 + 3 * Optimizer::vectors(&spec.server_optimizer().rule) as u64;
        let files = [&self.training].into_iter().chain(&self.validation);
        let resident =
            files.filter(|_| spec.parallel.memory.data == DataPlacement::Resident).map(|file| file.bytes);
        let shared = vectors * 4 * self.network.parameters() as u64 + resident.sum::<u64>();
        let worker =
            Workspace::worker_bytes(&self.network, self.largest_batch as usize, spec.workers.threads);
        Demand {
            threads: u64::from(workers) * u64::from(spec.workers.threads),
            bytes: worker.saturating_mul(workers.into()).saturating_add(shared),
        }
    }

    /// Refuses `workers` that would pass the run's limit, or the machine's memory beyond the `held` bytes.
    pub fn check_memory(&self, field: &str, spec: &Spec, workers: u32, held: u64) -> Result<(), Invalid> {
        let needed = ByteSize(self.demand(spec, workers).bytes);
        let available = ByteSize(shoal_hardware::available_memory().saturating_add(held));
        let room = match ByteSize(self.tuning.memory_limit) {
            limit if needed > limit && limit < available => {
                format!("parallel.memory.limit_bytes allows {limit}")
            }
            _ if needed > available => format!("{available} is available"),
            _ => return Ok(()),
        };
        let parameters = self.network.parameters();
        let data = match spec.parallel.memory.data {
            DataPlacement::Resident => ", `mapped` for parallel.memory.data",
            DataPlacement::Mapped => "",
        };
        Err(Invalid::new(
            field,
            format!(
                "{parameters} parameters on {workers} workers need about {needed} of memory, and {room}; use narrower \
                 layers (model.hidden), a smaller batch_size{data} or fewer workers"
            ),
        ))
    }
}
