//! Times the server's link by having all members send it a part of a gradient's size at once, between two steps.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use shoal_protocol::{PeerOrder, WorkerId};

use crate::replicas::{Outputs, send_peer_order};

/// Together the members send a gradient's size divided by this, and each at most `MAX_BUFFERS`.
const GRADIENT_DIVISOR: usize = 2;
const MAX_BUFFERS: usize = 128;

pub struct ServerSample {
    members: usize,
    /// The number of buffers that each member was asked for.
    buffers: usize,
    awaited: BTreeSet<WorkerId>,
    started: Instant,
    /// The group waits no longer than this.
    deadline: Instant,
    elapsed: Option<Duration>,
}

impl ServerSample {
    pub fn start(
        members: &[WorkerId],
        gradient_buffers: usize,
        patience: Duration,
        outputs: &mut Outputs,
        now: Instant,
    ) -> Self {
        let buffers = gradient_buffers.div_ceil(GRADIENT_DIVISOR * members.len()).clamp(1, MAX_BUFFERS);
        members
            .iter()
            .for_each(|member| send_peer_order(*member, PeerOrder::SendSample { buffers }, outputs));
        let awaited = members.iter().copied().collect();
        Self {
            members: members.len(),
            buffers,
            awaited,
            started: now,
            deadline: now + patience,
            elapsed: None,
        }
    }

    /// Call this when a member's last buffer has arrived, or the member is gone.
    pub fn finish(&mut self, member: WorkerId, now: Instant) {
        if self.awaited.remove(&member) && self.awaited.is_empty() {
            self.elapsed = Some(now - self.started);
        }
    }

    /// Returns until when the group should wait for the sample, if it should.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        Some(self.deadline).filter(|deadline| self.elapsed.is_none() && now < *deadline)
    }

    /// Whether the sample tells about a group of this size.
    pub fn covers(&self, members: usize) -> bool {
        members <= self.members
    }

    /// Returns the least time in which this many members could each send the server a whole gradient.
    pub fn predict(&self, members: usize, gradient_buffers: usize) -> Option<Duration> {
        let sampled = (self.members * self.buffers) as f64;
        Some(self.elapsed?.mul_f64((members * gradient_buffers) as f64 / sampled))
    }
}
