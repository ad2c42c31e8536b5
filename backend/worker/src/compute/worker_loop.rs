//! The loop that pulls each task and has a `GradientSource` compute it.

use shoal_protocol::{SyncSpec, WorkerWelcome};
use shoal_wire::session::LinkEnd;

use super::{
    local_steps::LocalSteps,
    source::{ComputeError, GradientSource},
};
use crate::{Error, TaskQueue, tasks::Work};

/// Computes tasks until the link ends. The caller has reported `TaskQueue::ready` before.
pub fn compute_tasks(
    welcome: &WorkerWelcome,
    mut tasks: TaskQueue,
    mut source: Box<dyn GradientSource>,
) -> Result<LinkEnd, Error> {
    if let SyncSpec::Local { .. } = welcome.spec.sync {
        source = Box::new(LocalSteps::new(source, &welcome.spec, &welcome.layout));
    }
    while let Some(work) = tasks.next_work() {
        match work {
            Work::Task(task) => match source.compute(task, &mut tasks) {
                Ok(result) => tasks.answer(result),
                Err(ComputeError::Cancelled) => {}
                Err(ComputeError::Fatal(error)) => return Err(error),
            },
            Work::Fused(order) => source.follow_order(order, &tasks)?,
        }
    }
    tasks.finish()
}
