//! What can happen in a simulation.

use shoal_protocol::{Incarnation, ServerId, Task, WorkerId};

use crate::tests::toy_job::PieceSum;

#[derive(Debug)]
pub enum SimEvent {
    WorkerReady(WorkerId),
    ResultArrives(WorkerResult),
    /// The oldest frame on one of a server's links arrives.
    FrameArrives(ServerId, ServerLink),
    /// A new parameter server starts in this slot, unless `shoal serve` has restarted since this incarnation.
    ServerReplaced(usize, Incarnation),
    WorkerThaws(WorkerId),
    /// The oldest report of the threads' trainer arrives.
    TrainerReports,
    /// The oldest frame from a worker's GPU arrives.
    GpuReports(WorkerId),
    HoldEnds,
    Fault,
}

/// What a worker sends to one server for one task.
#[derive(Clone, Debug)]
pub struct WorkerResult {
    pub from: WorkerId,
    pub to: ServerId,
    pub task: Task,
    pub sums: Vec<PieceSum>,
}

#[derive(Clone, Copy, Debug)]
pub enum ServerLink {
    FromEngine,
    ToEngine,
    ToWorkers,
}
