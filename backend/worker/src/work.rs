//! The worker loop: take a task, compute its pieces, answer.

use std::{sync::Arc, thread, time::Instant};

use shoal_protocol::{Answer, FromWorker, Pass, Score, Step, SyncSpec, Task, ToWorker, Welcome, WorkerStats};
use shoal_wire::{Buffer, Compressor, Frame, Pool, WorkerLink};
use tokio::sync::oneshot;

use crate::{DataFiles, Error, classifier::Classifier, local::LocalSteps};

pub trait GradientSource {
    /// In training, overwrites `gradients` with one for each piece of the task's shards.
    fn compute(&mut self, task: Task, weights: &[f32], gradients: &mut [Buffer]) -> Computed;
}

pub struct Computed {
    /// One for each piece.
    pub scores: Vec<Score>,
    pub rows: u64,
    /// How many times the model was run.
    pub passes: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Ending {
    Dismissed(String),
    Disconnected,
}

/// Prepares, and then works on a thread of its own until the link ends.
pub async fn work(welcome: Welcome, files: DataFiles, link: WorkerLink) -> Result<Ending, Error> {
    let (done, finished) = oneshot::channel::<()>();
    let outlet = link.outlet.clone();
    let thread = thread::Builder::new().name(format!("worker-{}", welcome.worker)).spawn(move || {
        let _dropped_even_by_a_panic = done;
        let pool = Pool::new(welcome.parameters);
        let mut source = Classifier::open(&welcome.spec, &files)?;
        let warm_up = source.warm_up(&pool);
        link.outlet.send(FromWorker::Log(format!("warmed up on one batch in {warm_up:.1?}")).into());
        link.outlet.send(FromWorker::Ready { fingerprint: shoal_model::fingerprint(), warm_up }.into());
        let compressor = Compressor::new(welcome.spec.compression.codec, pool.length());
        match welcome.spec.sync {
            SyncSpec::Local { .. } => {
                serve(&mut LocalSteps::new(source, &welcome.spec, pool.clone()), compressor, &pool, &link)
            }
            _ => serve(&mut source, compressor, &pool, &link),
        }
    });
    finished.await.ok();
    let outcome =
        thread.map_err(|error| Error::Panicked(error.to_string()))?.join().unwrap_or_else(|panic| {
            let text =
                panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(Error::Panicked(text.unwrap_or_default().to_owned()))
        });
    outcome.inspect_err(|error| outlet.send(FromWorker::Failed(error.to_string()).into()))
}

fn serve(
    source: &mut dyn GradientSource,
    mut compressor: Compressor,
    pool: &Pool,
    link: &WorkerLink,
) -> Result<Ending, Error> {
    let (mut stats, mut cached) = (WorkerStats::default(), None::<(Step, Arc<Buffer>)>);
    while let Some(Frame { message, mut tensors }) = link.inlet.receive() {
        let task = match message {
            ToWorker::Task(task) => task,
            ToWorker::Goodbye { reason } => return Ok(Ending::Dismissed(reason)),
            ToWorker::Expelled { reason } => return Err(Error::Expelled(reason)),
        };
        if let Some(weights) = tensors.pop() {
            stats.bytes_received += size_of_val(&weights[..]) as u64;
            cached = Some((task.plan.version, weights));
        }
        let Some((_, weights)) = cached.as_ref().filter(|(version, _)| *version == task.plan.version) else {
            return Err(Error::Protocol("a task came without its weights"));
        };

        let (started, trains) = (Instant::now(), task.plan.pass != Pass::Validate);
        let pieces = task.plan.summation.pieces(task.shards);
        let mut gradients: Vec<Buffer> = pieces.filter(|_| trains).map(|_| pool.take()).collect();
        let Computed { scores, rows, passes } = source.compute(task, weights, &mut gradients);
        if trains {
            stats.samples_processed += rows;
            stats.gradient_computations += passes;
        }
        let gradients: Vec<Buffer> =
            gradients.into_iter().map(|gradient| compressor.compress(gradient)).collect();
        stats.bytes_sent += gradients.iter().map(|gradient| size_of_val(&gradient[..]) as u64).sum::<u64>();
        stats.compute_time_ms += started.elapsed().as_secs_f64() * 1e3;
        stats.communication_rounds += 1;
        link.outlet
            .send(Frame { message: FromWorker::Answer(Answer { task, scores, stats }), tensors: gradients });
    }
    Ok(Ending::Disconnected)
}
