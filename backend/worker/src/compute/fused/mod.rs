//! The thread that takes a run's steps while all its workers are threads of the server.
//!
//! It holds the weights and the optimizer's state, and leads a team that has as many threads as those workers have
//! together. It belongs to the run and not to a worker, so any worker can leave at no cost. `trainer.rs` takes the steps.

mod trainer;

use std::{
    collections::HashMap,
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    thread,
};

use shoal_buffers::{BufferPool, FusedOrder, FusedReport, spin_then_receive};
use shoal_model::{ModelCard, Network};
use shoal_protocol::{Spec, WorkerId};
use trainer::FusedTrainer;

use crate::{DataFiles, Error, connection::panic_message};

pub struct FusedSetup {
    pub spec: Spec,
    pub card: ModelCard,
    pub network: Network,
    pub files: DataFiles,
    /// The pool that copies of the state are written to.
    pub pool: BufferPool,
}

/// The run's end of the thread. Dropping it ends the thread, after the orders that it has been sent.
pub struct FusedThread {
    orders: flume::Sender<FusedOrder>,
}

impl FusedThread {
    pub fn start(setup: FusedSetup, report: impl Fn(FusedReport) + Send + 'static) -> io::Result<Self> {
        let (orders, received) = flume::unbounded();
        thread::Builder::new().name("fused".to_owned()).spawn(move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| serve(&setup, &received, &report)));
            if let Err(error) =
                outcome.unwrap_or_else(|panic| Err(Error::Panicked(panic_message(&*panic).to_owned())))
            {
                report(FusedReport::Lost(error.to_string()));
            }
        })?;
        Ok(Self { orders })
    }

    /// An order to a thread that has reported `FusedReport::Lost` is dropped.
    pub fn send(&self, order: FusedOrder) {
        self.orders.send(order).ok();
    }
}

fn serve(
    setup: &FusedSetup,
    orders: &flume::Receiver<FusedOrder>,
    report: &dyn Fn(FusedReport),
) -> Result<(), Error> {
    const NOT_LOADED: &str = "the state is loaded before it is used";
    let mut trainer: Option<FusedTrainer> = None;
    let mut cpus: HashMap<WorkerId, Vec<u32>> = HashMap::new();
    while let Some(order) = spin_then_receive(orders) {
        match order {
            FusedOrder::Place(worker, worker_cpus) => drop(cpus.insert(worker, worker_cpus)),
            FusedOrder::Load(blocks) => match &mut trainer {
                Some(trainer) => trainer.load(&blocks),
                None => trainer.insert(FusedTrainer::open(setup)?).load(&blocks),
            },
            FusedOrder::Steps { plans, workers } => {
                let trainer = trainer.as_mut().expect(NOT_LOADED);
                let placement = workers.iter().map(|worker| cpus.get(worker).cloned().unwrap_or_default());
                let mut steps = Vec::with_capacity(plans.len());
                let outcome = trainer.use_workers(placement.collect()).and_then(|()| {
                    plans.into_iter().try_for_each(|plan| trainer.step(plan).map(|step| steps.push(step)))
                });
                report(FusedReport::Steps { steps, failure: outcome.err().map(|error| error.to_string()) });
            }
            FusedOrder::Fetch => {
                report(FusedReport::State(trainer.as_ref().expect(NOT_LOADED).copy_state(&setup.pool)))
            }
            FusedOrder::Release => trainer = None,
        }
    }
    Ok(())
}
