//! The links between the simulated replicas. Frames overtake each other, and are lost when their link breaks.

use std::{collections::BTreeMap, fmt, time::Duration};

use shoal_buffers::PeerFrame;
use shoal_protocol::WorkerId;

use super::world::{SimEvent, World};
use crate::tests::toy_job::MILLISECOND;

/// Which other machines a replica can link with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Open,
    /// It can dial, and cannot be dialled.
    BehindNat,
    ServerOnly,
}

#[derive(Default)]
pub struct Mesh {
    /// The number of the working link of each pair, the lower id first.
    links: BTreeMap<(WorkerId, WorkerId), u64>,
    last_link: u64,
    /// What becomes of the next frame.
    pub mishap: Option<Mishap>,
    pub has_damaged_frame: bool,
    /// The blocks that each machine has sent to others, and received from them.
    pub traffic: BTreeMap<u32, [usize; 2]>,
}

#[derive(Clone, Copy)]
pub enum Mishap {
    Malformed,
    /// Neither end notices.
    Lost,
}

pub struct InFlight {
    from: WorkerId,
    link: u64,
    frame: PeerFrame,
}

impl fmt::Debug for InFlight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} from {}", self.frame.message, self.from)
    }
}

fn pair(first: WorkerId, second: WorkerId) -> (WorkerId, WorkerId) {
    (first.min(second), first.max(second))
}

impl World {
    /// Links two replicas, if they can reach each other. Each end learns of that a little later.
    pub fn link(&mut self, first: WorkerId, second: WorkerId) {
        let Some((one, other)) = self.processes.get(&first).zip(self.processes.get(&second)) else { return };
        let (one, other) = (one.host, other.host);
        let can_link = one.machine == other.machine
            || (one.reach.min(other.reach) == Reach::Open && one.reach.max(other.reach) != Reach::ServerOnly);
        if can_link && !self.mesh.links.contains_key(&pair(first, second)) {
            self.mesh.last_link += 1;
            self.mesh.links.insert(pair(first, second), self.mesh.last_link);
            for (worker, peer) in [(first, second), (second, first)] {
                self.schedule_within(
                    2 * MILLISECOND,
                    SimEvent::LinkOpens { worker, peer, link: self.mesh.last_link },
                );
            }
        }
    }

    /// Frames are lost from now on. Each end notices within `delay`, and they may link again later.
    pub fn break_link(&mut self, first: WorkerId, second: WorkerId, delay: Duration) {
        if self.mesh.links.remove(&pair(first, second)).is_some() {
            for (worker, peer) in [(first, second), (second, first)] {
                self.schedule_within(delay, SimEvent::LinkCloses { worker, peer });
            }
            let pause = Duration::from_millis([5, 50, 100_000][self.rng.usize(..3)]);
            self.events.schedule(self.now + delay + pause, SimEvent::Dial(first, second));
        }
    }

    pub fn handle_link_event(&mut self, worker: WorkerId, peer: WorkerId, opened: Option<u64>) {
        let is_current = opened.is_some() && opened == self.mesh.links.get(&pair(worker, peer)).copied();
        let network = &mut self.processes.get_mut(&worker).unwrap().network;
        // An end takes a new link only after it has seen the old one close.
        if is_current || opened.is_none() {
            network.set_linked(peer, false);
        }
        if is_current {
            network.set_linked(peer, true);
        }
    }

    pub fn send_to_peer(&mut self, from: WorkerId, to: WorkerId, mut frame: PeerFrame) {
        let Some((&link, receiver)) = self.mesh.links.get(&pair(from, to)).zip(self.processes.get(&to))
        else {
            return;
        };
        let machines = [self.processes[&from].host.machine, receiver.host.machine];
        for (direction, machine) in machines.into_iter().enumerate().filter(|_| machines[0] != machines[1]) {
            self.mesh.traffic.entry(machine).or_default()[direction] += 1;
        }
        match self.mesh.mishap.take() {
            Some(Mishap::Lost) => return self.invariants.has_lost_frame = true,
            Some(Mishap::Malformed) => {
                self.mesh.has_damaged_frame = true;
                match self.rng.bool() {
                    true => frame.message.block += 1000,
                    false => frame.tensors.push(frame.tensors[0].clone()),
                }
            }
            None => {}
        }
        self.schedule_within(
            4 * MILLISECOND,
            SimEvent::PeerReads(to, Box::new(InFlight { from, link, frame })),
        );
    }

    pub fn receive_from_peer(&mut self, worker: WorkerId, InFlight { from, link, frame }: InFlight) {
        if self.mesh.links.get(&pair(worker, from)) == Some(&link) {
            self.processes.get_mut(&worker).unwrap().network.handle_peer_frame(from, frame);
        }
    }

    /// Breaks the links of a replica that is gone.
    pub fn unlink(&mut self, worker: WorkerId) {
        for peer in self.processes.keys().copied().collect::<Vec<_>>() {
            self.break_link(worker, peer, 2 * MILLISECOND);
        }
    }
}
