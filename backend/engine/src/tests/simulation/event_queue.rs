//! The simulation's clock, and the events that are due later.

use std::{collections::BTreeMap, time::Instant};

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

#[derive(Default)]
pub struct EventQueue {
    /// The number in each key keeps events of the same instant in the order in which they were scheduled.
    events: BTreeMap<(Instant, u64), SimEvent>,
    scheduled: u64,
}

impl EventQueue {
    pub fn schedule(&mut self, at: Instant, event: SimEvent) {
        self.scheduled += 1;
        self.events.insert((at, self.scheduled), event);
    }

    /// Removes the next event, if it is due by `deadline`.
    pub fn pop_due(&mut self, deadline: Instant) -> Option<(Instant, SimEvent)> {
        let next = self.events.first_entry().filter(|next| next.key().0 <= deadline)?;
        let ((at, _), event) = next.remove_entry();
        Some((at, event))
    }
}
