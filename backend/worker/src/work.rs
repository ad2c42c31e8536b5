//! The worker loop: take a task, compute its pieces, answer.

use std::{sync::Arc, thread, time::Instant};

use shoal_protocol::{
    Answer, FromWorker, Pass, Score, Step, Summation, Task, ToWorker, Welcome, WorkerStats,
};
use shoal_wire::{Buffer, Frame, Pool, WorkerLink};
use tokio::sync::oneshot;

use crate::{DataFiles, Error, classifier::Classifier};

pub trait GradientSource {
    /// Gives a score for each piece of the task's shards and, in training, overwrites `gradients`.
    fn compute(&mut self, task: Task, weights: &[f32], gradients: &mut [Buffer]) -> Vec<Score>;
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
        serve(&mut source, welcome.spec.summation(), &pool, &link)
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
    summation: Summation,
    pool: &Pool,
    link: &WorkerLink,
) -> Result<Ending, Error> {
    let tensor_bytes = (pool.length() * size_of::<f32>()) as u64;
    let (mut stats, mut cached) = (WorkerStats::default(), None::<(Step, Arc<Buffer>)>);
    while let Some(Frame { message, mut tensors }) = link.inlet.receive() {
        let task = match message {
            ToWorker::Task(task) => task,
            ToWorker::Goodbye { reason } => return Ok(Ending::Dismissed(reason)),
            ToWorker::Expelled { reason } => return Err(Error::Expelled(reason)),
        };
        if let Some(weights) = tensors.pop() {
            cached = Some((task.plan.version, weights));
            stats.bytes_received += tensor_bytes;
        }
        let Some((_, weights)) = cached.as_ref().filter(|(version, _)| *version == task.plan.version) else {
            return Err(Error::Protocol("a task came without its weights"));
        };

        let (started, mut gradients) = (Instant::now(), Vec::new());
        if task.plan.pass != Pass::Validate {
            gradients.extend(summation.pieces(task.shards).map(|_| pool.take()));
            stats.samples_processed += summation.rows(task.plan.rows as usize, task.shards).len() as u64;
            stats.gradient_computations += 1;
            stats.bytes_sent += gradients.len() as u64 * tensor_bytes;
        }
        let scores = source.compute(task, weights, &mut gradients);
        stats.compute_time_ms += started.elapsed().as_secs_f64() * 1e3;
        stats.communication_rounds += 1;
        link.outlet
            .send(Frame { message: FromWorker::Answer(Answer { task, scores, stats }), tensors: gradients });
    }
    Ok(Ending::Disconnected)
}
