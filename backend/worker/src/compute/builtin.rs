//! Prepares one of Shoal's own models: opens its data and its device, and warms up.

use std::time::{Duration, Instant};

use bytesize::ByteSize;
use shoal_model::{CpuWorkspace, ModelCard};
use shoal_protocol::{Device, Preference, Task, WorkerGpu, WorkerWelcome};

use super::{
    cpu::CpuSource,
    gpu::GpuSource,
    source::{ComputeError, GradientSource, InMemoryExchange, LoadedModel, warm_up_plan},
    worker_loop::compute_tasks,
};
use crate::{DataFiles, Error, ProtocolViolation, TaskQueue, WarmUp, WorkerMain, data::RunData};

/// The settings from a worker's own command line, which override the spec's.
#[derive(Clone, Default)]
pub struct DeviceOptions {
    pub threads: Option<u32>,
    pub gpu: Option<Preference>,
}

struct OpenDevice {
    source: Box<dyn GradientSource>,
    fingerprint: u32,
    gpu: Option<WorkerGpu>,
}

pub fn builtin_worker(files: DataFiles, options: DeviceOptions) -> WorkerMain {
    Box::new(move |welcome, tasks| {
        let source = prepare(welcome, &files, &options, &tasks)?;
        compute_tasks(welcome, tasks, source)
    })
}

fn prepare(
    welcome: &WorkerWelcome,
    files: &DataFiles,
    options: &DeviceOptions,
    tasks: &TaskQueue,
) -> Result<Box<dyn GradientSource>, Error> {
    let spec = &welcome.spec;
    let card = ModelCard::parse(welcome.card.as_bytes()).map_err(|_| ProtocolViolation::UnreadableCard)?;
    let network = card.network().map_err(|_| ProtocolViolation::UnusableCard)?;
    let data = RunData::open(spec, &card, files, |line| tasks.log(line))?;
    let largest_batch = u64::from(spec.largest_batch());
    let training_rows = data.training.rows().min(largest_batch);
    let validation_rows = data.validation.as_ref().map_or(0, |table| table.rows().min(largest_batch));
    let max_rows = training_rows.max(validation_rows) as usize;
    let threads = match welcome.device {
        Device::Cpu => options.threads.unwrap_or(spec.workers.threads),
        Device::Gpu => 1,
    };
    let needed = ByteSize(CpuWorkspace::worker_bytes(&network, max_rows, threads));
    let available = ByteSize(shoal_hardware::available_memory());
    if needed > available {
        return Err(Error::Memory { needed, available });
    }

    let model = LoadedModel { network, class_weights: card.class_weights, data, max_rows };
    let OpenDevice { mut source, fingerprint, gpu } = match welcome.device {
        Device::Cpu => open_cpu(model, welcome, threads)?,
        Device::Gpu => open_gpu(model, welcome, options, tasks)?,
    };
    tasks.ready(WarmUp {
        duration: warm_up(&mut *source, welcome, training_rows as u32)?,
        fingerprint,
        arithmetic: gpu.as_ref().map_or("its CPU", |gpu| &gpu.name).to_owned(),
        threads,
        gpu,
    });
    Ok(source)
}

fn open_cpu(model: LoadedModel, welcome: &WorkerWelcome, threads: u32) -> Result<OpenDevice, Error> {
    let mut workspace = CpuWorkspace::new(model.network, welcome.spec.summation(), model.max_rows);
    workspace.threads.spawn(threads as usize).map_err(|error| Error::Threads(threads, error.into()))?;
    workspace.batch.class_weights = model.class_weights;
    let source = Box::new(CpuSource { data: model.data, workspace });
    Ok(OpenDevice { source, fingerprint: shoal_model::fingerprint(), gpu: None })
}

fn open_gpu(
    model: LoadedModel,
    welcome: &WorkerWelcome,
    options: &DeviceOptions,
    tasks: &TaskQueue,
) -> Result<OpenDevice, Error> {
    let preference = options.gpu.as_ref().or(welcome.spec.parallel.gpu.preferred_device.as_ref());
    let usable = shoal_gpu::usable_adapters(preference).map_err(shoal_gpu::Error::Unavailable)?;
    let adapter = usable[welcome.gpu_index.unwrap_or(0) as usize % usable.len()];
    let source = GpuSource::open(adapter, model, welcome, tasks)?;
    Ok(OpenDevice { fingerprint: source.fingerprint, gpu: Some(source.describe()), source: Box::new(source) })
}

/// Computes one whole batch with zero weights, so that the first real task finds every buffer and shader in place.
fn warm_up(source: &mut dyn GradientSource, welcome: &WorkerWelcome, rows: u32) -> Result<Duration, Error> {
    let layout = &welcome.layout;
    let summation = welcome.spec.summation();
    let weights = vec![0.0; layout.parameters()];
    let mut gradient = vec![0.0; layout.parameters()];
    let task = Task { plan: warm_up_plan(summation, rows), shards: summation.root() };
    let started = Instant::now();
    match source.compute(task, &mut InMemoryExchange { layout, weights: &weights, gradient: &mut gradient }) {
        Err(ComputeError::Fatal(error)) => Err(error),
        _ => Ok(started.elapsed()),
    }
}
