//! Where each replica runs, and which pairs of them have a link.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use sha2::{Digest, Sha256};
use shoal_protocol::{Introduction, PeerHello, PeerOrder, Secret, WorkerId};

use crate::replicas::{Outputs, send_peer_order};

/// The members of a round, as their links connect them.
#[derive(Debug, Default)]
pub struct Layout {
    pub members: Vec<WorkerId>,
    /// Each group of members that share a machine and are all linked, the largest first.
    pub hosts: Vec<Vec<WorkerId>>,
    /// For each member that lacks a link to some others, those others.
    unlinked: BTreeMap<WorkerId, Vec<WorkerId>>,
    fewest_unlinked: usize,
}

impl Layout {
    pub fn unlinked(&self, member: WorkerId) -> &[WorkerId] {
        self.unlinked.get(&member).map_or(&[], Vec::as_slice)
    }

    pub fn has_links(&self) -> bool {
        self.fewest_unlinked + 1 < self.members.len()
    }

    /// A slice's owner exchanges blocks with every host, so only the best connected members get one. Two members that
    /// cannot reach each other then seldom need to.
    pub fn may_own_slice(&self, member: WorkerId) -> bool {
        self.unlinked(member).len() == self.fewest_unlinked
    }

    /// Returns the number of hosts that reach some owner only through the server.
    pub fn relayed_hosts(&self) -> usize {
        let is_relayed =
            |member: &WorkerId| self.unlinked(*member).iter().any(|peer| self.may_own_slice(*peer));
        self.hosts.iter().filter(|members| members.iter().any(is_relayed)).count()
    }
}

#[derive(Default)]
pub struct Links {
    ends: BTreeMap<WorkerId, End>,
    /// The latest layout, until a link changes.
    layout: Option<Arc<Layout>>,
}

struct End {
    hello: PeerHello,
    since: Instant,
    /// The peers to which this end has reported a link.
    linked: BTreeSet<WorkerId>,
    /// This end's latest reason for each link that it lacks.
    failures: BTreeMap<WorkerId, String>,
}

/// Only the two ends learn a pair's tokens, so a worker that has left cannot pass for another.
fn token(from: &Secret, to: &Secret) -> Secret {
    Sha256::new().chain_update(from).chain_update(to).finalize().into()
}

fn introduction(own: &PeerHello, peer: WorkerId, theirs: &PeerHello) -> Option<PeerOrder> {
    let (own_port, port) = own.port.as_ref().zip(theirs.port.as_ref())?;
    Some(PeerOrder::Introduce(Introduction {
        peer,
        address: port.address.clone(),
        certificate: port.certificate.clone(),
        is_on_same_machine: own.machine == theirs.machine,
        own_token: token(&own_port.secret, &port.secret),
        peer_token: token(&port.secret, &own_port.secret),
    }))
}

impl Links {
    /// Introduces a replica and all earlier ones to each other.
    pub fn add(&mut self, worker: WorkerId, hello: PeerHello, outputs: &mut Outputs, now: Instant) {
        if self.ends.contains_key(&worker) {
            return;
        }
        for (other, end) in &self.ends {
            let pair = [
                (*other, introduction(&end.hello, worker, &hello)),
                (worker, introduction(&hello, *other, &end.hello)),
            ];
            for (recipient, order) in pair {
                order.into_iter().for_each(|order| send_peer_order(recipient, order, outputs));
            }
        }
        self.ends
            .insert(worker, End { hello, since: now, linked: BTreeSet::new(), failures: BTreeMap::new() });
        self.layout = None;
    }

    pub fn remove(&mut self, worker: WorkerId, outputs: &mut Outputs) {
        if self.ends.remove(&worker).is_none_or(|end| end.hello.port.is_none()) {
            return;
        }
        for (other, end) in &mut self.ends {
            end.linked.remove(&worker);
            end.failures.remove(&worker);
            send_peer_order(*other, PeerOrder::Forget(worker), outputs);
        }
        self.layout = None;
    }

    /// Takes one end's report of a link, with the reason if it has none. Returns whether a working link has broken.
    pub fn update(&mut self, worker: WorkerId, peer: WorkerId, failure: Option<String>) -> bool {
        let has_broken = failure.is_some() && self.are_linked(worker, peer);
        if self.ends.contains_key(&peer)
            && let Some(end) = self.ends.get_mut(&worker)
        {
            let has_changed =
                if failure.is_some() { end.linked.remove(&peer) } else { end.linked.insert(peer) };
            match failure {
                Some(reason) => end.failures.insert(peer, reason),
                None => end.failures.remove(&peer),
            };
            self.layout.take_if(|layout| {
                has_changed && layout.members.contains(&worker) && layout.members.contains(&peer)
            });
        }
        has_broken
    }

    fn are_linked(&self, first: WorkerId, second: WorkerId) -> bool {
        let reports = |worker, peer| self.ends.get(&worker).is_some_and(|end| end.linked.contains(&peer));
        reports(first, second) && reports(second, first)
    }

    pub fn machine(&self, worker: WorkerId) -> Option<&str> {
        Some(&self.ends.get(&worker)?.hello.machine)
    }

    pub fn address(&self, worker: WorkerId) -> Option<&str> {
        Some(&self.ends.get(&worker)?.hello.port.as_ref()?.address)
    }

    /// Returns when the newest member was introduced to the others, unless every link is open.
    pub fn incomplete_since(&self, members: &[WorkerId]) -> Option<Instant> {
        let is_complete = self.ends.values().all(|end| end.linked.len() + 1 == self.ends.len());
        members.iter().filter_map(|member| Some(self.ends.get(member)?.since)).max().filter(|_| !is_complete)
    }

    /// Returns a sentence that says why two workers have no link.
    pub fn explain(&self, first: WorkerId, second: WorkerId) -> String {
        let report = |(worker, peer)| {
            Some(format!(
                "worker {worker} has no link to worker {peer}: {}",
                self.ends.get(&worker)?.failures.get(&peer)?
            ))
        };
        let mut reports = [(first, second), (second, first)].into_iter().filter_map(report);
        reports
            .next()
            .unwrap_or_else(|| format!("workers {first} and {second} are still dialling each other"))
    }

    pub fn layout(&mut self, members: &[WorkerId]) -> Arc<Layout> {
        let cached = self.layout.take().filter(|layout| layout.members == members);
        let layout = cached.unwrap_or_else(|| Arc::new(self.lay_out(members)));
        self.layout.insert(layout).clone()
    }

    fn lay_out(&self, members: &[WorkerId]) -> Layout {
        let mut layout =
            Layout { members: members.to_vec(), fewest_unlinked: usize::MAX, ..Layout::default() };
        for &member in members {
            let is_neighbour = |other: &WorkerId| {
                self.machine(*other) == self.machine(member) && self.are_linked(member, *other)
            };
            match layout.hosts.iter_mut().find(|host| host.iter().all(is_neighbour)) {
                Some(host) => host.push(member),
                None => layout.hosts.push(vec![member]),
            }
            let others = members.iter().copied().filter(|other| *other != member);
            let unlinked: Vec<WorkerId> = others.filter(|other| !self.are_linked(member, *other)).collect();
            layout.fewest_unlinked = layout.fewest_unlinked.min(unlinked.len());
            if !unlinked.is_empty() {
                layout.unlinked.insert(member, unlinked);
            }
        }
        layout.hosts.sort_by_key(|host| std::cmp::Reverse(host.len()));
        layout
    }
}
