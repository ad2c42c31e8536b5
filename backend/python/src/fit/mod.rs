//! The worker of a script that calls `shoal.fit`, whose weights and optimizer are on the parameter servers.
//!
//! This file prepares the script's model. `source.rs` computes tasks with it, and `flat_buffers.rs` moves values to and
//! from its tensors.

mod flat_buffers;
mod source;

use std::{sync::Arc, time::Instant};

use flat_buffers::FlatBuffers;
use pyo3::prelude::*;
use shoal_model::ScriptManifest;
use shoal_protocol::{Device, Summation, WorkerWelcome};
use shoal_worker::{
    Error, ProtocolViolation, TaskQueue, WarmUp, WorkerMain,
    compute::{compute_tasks, warm_up_plan},
};
use source::{ScriptSource, format_exception};

pub fn script_worker(script: Arc<Py<PyAny>>) -> WorkerMain {
    Box::new(move |welcome, tasks| {
        let source = prepare(script, welcome, &tasks)?;
        compute_tasks(welcome, tasks, Box::new(source))
    })
}

fn prepare(
    script: Arc<Py<PyAny>>,
    welcome: &WorkerWelcome,
    tasks: &TaskQueue,
) -> Result<ScriptSource, Error> {
    let WorkerWelcome { spec, layout, card, device, .. } = welcome;
    let manifest = ScriptManifest::parse(card).map_err(|error| Error::Script(error.to_string()))?;
    let (weights, gradient, threads, arithmetic): (_, _, u32, String) = Python::attach(|py| {
        let prepared = script.call_method1(py, "prepare", (card,)).and_then(|prepared| prepared.extract(py));
        prepared.map_err(|error| {
            format_exception(py, &error).lines().for_each(|line| tasks.log(line.to_owned()));
            Error::Script(error.value(py).to_string())
        })
    })?;
    let buffers = FlatBuffers::new(weights, gradient, layout.parameters())
        .ok_or(ProtocolViolation::ScriptBufferSize)?;
    let mut source = ScriptSource::new(script, buffers, layout.clone(), manifest.rows, spec.seed);

    let summation = Summation { shards: spec.shards, along_tree: true };
    let plan = warm_up_plan(summation, manifest.rows.min(spec.batch_size.into()) as u32);
    let started = Instant::now();
    // Rows that raise an exception will do so again in the first step, where the run can tell whose fault that is.
    let gradient = source.first_shard_gradient(plan).ok();
    let duration = started.elapsed() * spec.shards;
    let fingerprint = gradient.map(|gradient| {
        // A GPU's kernels need not give the same bits twice, so only its description counts.
        let reproducible_values = if *device == Device::Cpu { &gradient[..] } else { &[] };
        crc32fast::hash(bytemuck::cast_slice(reproducible_values)) ^ crc32fast::hash(arithmetic.as_bytes())
    });
    let adapter = (*device == Device::Gpu).then(|| arithmetic.clone());
    tasks.ready(WarmUp { fingerprint, arithmetic, duration, threads, adapter });
    Ok(source)
}
