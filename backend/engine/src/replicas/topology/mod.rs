//! Decides where each pass of a script's run is summed, and how it is divided.
//!
//! | part | what it knows |
//! |---|---|
//! | `links.rs` | where each replica runs, and which pairs have a link |
//! | `shares.rs` | the links' speeds, and the slices that follow from them |
//! | `choice.rs` | whether the server or the peers are faster |
//! | `server_sample.rs` | how fast the server's own link is |

mod choice;
mod links;
mod server_sample;
mod shares;

use std::{
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use choice::{Chooser, Situation};
pub use links::Layout;
use links::Links;
use server_sample::ServerSample;
use shares::Rates;
use shoal_coordinator::Placement;
use shoal_param_server::BlockCodec;
use shoal_protocol::{Choice, Cut, LinkRates, MissingLink, PeerHello, PeerLinks, Topology, WorkerId};

use super::Outputs;
use crate::{EngineOutput, PeerStatus};

/// On one machine, the server sums a gradient with fewer blocks than this sooner than peers exchange their messages.
const SMALL_GRADIENT_BLOCKS: usize = 64;
/// `Placement::piece_cost` follows the measurements only when they differ from it by this factor, so that shards stay put.
const PIECE_COST_TOLERANCE: f64 = 2.0;
/// A worker's reason for a missing link is cut to this length.
const MAX_REASON_BYTES: usize = 500;

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut sorted: Vec<f64> = values.collect();
    sorted.sort_by(f64::total_cmp);
    sorted.get(sorted.len() / 2).copied()
}

/// How the peers sum a round.
#[derive(Clone)]
pub struct PeerPlan {
    pub layout: Arc<Layout>,
    pub cut: Arc<Cut>,
}

pub struct TopologyPlanner {
    setting: Topology,
    server_machine: String,
    codec: BlockCodec,
    /// The length of the longest pass so far.
    values: usize,
    links: Links,
    rates: Rates,
    /// It is `None` while a member is alone.
    chooser: Option<(Chooser, Arc<Layout>)>,
    announced: Option<Choice>,
    server_sample: Option<ServerSample>,
    /// The time that a member took for one shard in the latest pass.
    shard_time: Option<Duration>,
    piece_cost: f64,
    /// The links between members that have broken since the last commit, each with its reason.
    breaks: Vec<([WorkerId; 2], String)>,
}

/// What the replicas report.
impl TopologyPlanner {
    pub fn new(setting: Topology, server_machine: String, codec: BlockCodec) -> Self {
        Self {
            setting,
            server_machine,
            codec,
            values: 0,
            links: Links::default(),
            rates: Rates::default(),
            chooser: None,
            announced: None,
            server_sample: None,
            shard_time: None,
            piece_cost: 0.0,
            breaks: Vec::new(),
        }
    }

    pub fn handle_hello(&mut self, worker: WorkerId, hello: PeerHello, outputs: &mut Outputs, now: Instant) {
        self.links.add(worker, hello, outputs, now);
    }

    pub fn handle_linked(&mut self, worker: WorkerId, peer: WorkerId) {
        self.links.update(worker, peer, None);
    }

    /// Returns whether a working link has broken.
    pub fn handle_unlinked(&mut self, worker: WorkerId, peer: WorkerId, mut reason: String) -> bool {
        reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
        let has_broken = self.links.update(worker, peer, Some(reason));
        if has_broken && self.uses_peers() {
            self.breaks.push(([worker, peer], self.links.explain(worker, peer)));
        }
        has_broken
    }

    pub fn handle_end_of_sample(&mut self, worker: WorkerId, now: Instant) {
        self.server_sample.iter_mut().for_each(|sample| sample.finish(worker, now));
    }

    pub fn record_rates(&mut self, member: WorkerId, rates: LinkRates) {
        self.rates.record(member, rates);
    }

    pub fn record_shard_time(&mut self, time: Duration) {
        self.shard_time = Some(time);
    }

    pub fn record_step(&mut self, time: Duration) {
        let buffers = self.gradient_buffers();
        if let Some((chooser, layout)) = &mut self.chooser {
            let server_time =
                self.server_sample.as_ref().and_then(|sample| sample.predict(layout.members.len(), buffers));
            chooser.record_step(time, server_time);
        }
    }

    pub fn remove(&mut self, worker: WorkerId, outputs: &mut Outputs, now: Instant) {
        self.links.remove(worker, outputs);
        self.rates.remove(worker);
        self.handle_end_of_sample(worker, now);
    }

    /// Returns the warnings for the links that have broken although both ends have stayed members. Call it at a commit,
    /// by which time a member that has died or frozen is gone.
    pub fn take_warnings(&mut self, is_member: impl Fn(WorkerId) -> bool) -> Vec<String> {
        let lasting = mem::take(&mut self.breaks)
            .into_iter()
            .filter(|(ends, _)| ends.iter().all(|end| is_member(*end)));
        lasting
            .map(|(_, reason)| format!("{reason}; their blocks take another way until they have one again"))
            .collect()
    }
}

/// The decisions.
impl TopologyPlanner {
    fn uses_peers(&self) -> bool {
        self.chooser.as_ref().is_some_and(|(chooser, _)| chooser.uses_peers())
    }

    fn gradient_buffers(&self) -> usize {
        self.codec.sent_bytes(self.values).div_ceil(4 * self.codec.pool.capacity() as u64) as usize
    }

    pub fn are_beside_server(&self, members: &[WorkerId]) -> bool {
        members.iter().all(|member| self.links.machine(*member) == Some(&self.server_machine))
    }

    /// Brings the choice up to date with the members and their links.
    fn choose(&mut self, members: &[WorkerId]) {
        if self.setting == Topology::Server || members.len() < 2 {
            self.chooser = None;
            return;
        }
        let layout = self.links.layout(members);
        let situation = Situation {
            members: members.len(),
            hosts: layout.hosts.len(),
            relayed_hosts: layout.relayed_hosts(),
            has_links: layout.has_links(),
            is_beside_server: self.are_beside_server(members),
            is_small: self.codec.blocks(self.values) < SMALL_GRADIENT_BLOCKS,
        };
        let earlier = self
            .chooser
            .take()
            .map(|(chooser, _)| chooser)
            .filter(|chooser| chooser.situation() == situation);
        self.chooser = Some((earlier.unwrap_or_else(|| Chooser::new(self.setting, situation)), layout));
    }

    /// Returns until when the next step should wait, for new members' links to open or for the server's to be timed.
    pub fn hold_step(
        &mut self,
        members: &[WorkerId],
        heartbeat: Duration,
        outputs: &mut Outputs,
        now: Instant,
    ) -> Option<Instant> {
        let needs_links = match self.setting {
            Topology::Auto => !self.are_beside_server(members),
            setting => setting == Topology::Peers,
        };
        if !needs_links || members.len() < 2 {
            return None;
        }
        let linked_by = self.links.incomplete_since(members).map(|introduced| introduced + heartbeat / 2);
        if linked_by.is_some_and(|deadline| now < deadline) {
            return linked_by;
        }
        self.choose(members);
        let (chooser, _) = self.chooser.as_ref()?;
        let has_sample = self.server_sample.as_ref().is_some_and(|sample| sample.covers(members.len()));
        if chooser.needs_server_time() && self.values > 0 && !has_sample {
            self.server_sample =
                Some(ServerSample::start(members, self.gradient_buffers(), 2 * heartbeat, outputs, now));
        }
        self.server_sample.as_ref()?.deadline(now)
    }

    /// Returns how the shards of a training pass of this length should be divided.
    pub fn place(&mut self, members: &[WorkerId], values: usize) -> Placement {
        self.values = self.values.max(values);
        self.choose(members);
        let Some((_, layout)) = self.chooser.as_ref().filter(|_| self.uses_peers()) else {
            return Placement::default();
        };
        let hosts = layout.hosts.len() as f64;
        if let Some((rate, shard_time)) = self.rates.of_typical_host(layout).zip(self.shard_time) {
            let piece_seconds = self.codec.sent_bytes(self.values) as f64 * (hosts - 1.0) / hosts / rate;
            let cost = piece_seconds / shard_time.as_secs_f64().max(1e-6);
            if !(self.piece_cost / PIECE_COST_TOLERANCE..=self.piece_cost * PIECE_COST_TOLERANCE)
                .contains(&cost)
            {
                self.piece_cost = cost;
            }
        }
        Placement { hosts: layout.hosts.clone(), piece_cost: self.piece_cost }
    }

    /// Whether it pays to push blocks during the backward pass, which costs a check of each gradient.
    pub fn pays_to_push_early(&self, members: &[WorkerId], values: usize) -> bool {
        let has_transfers = self.uses_peers() || !self.are_beside_server(members);
        members.len() > 1 && self.codec.blocks(values) > 1 && has_transfers
    }

    /// Returns how the peers sum a training round, or `None` if the server does.
    pub fn plan_round(&mut self, members: &[WorkerId], outputs: &mut Outputs) -> Option<PeerPlan> {
        self.choose(members);
        let (chooser, layout) = self.chooser.as_ref()?;
        let choice = chooser.choice();
        if self.announced.as_ref() != Some(&choice) {
            self.announced = Some(choice.clone());
            outputs.push_back(EngineOutput::Choice(choice));
        }
        chooser
            .uses_peers()
            .then(|| PeerPlan { layout: layout.clone(), cut: Arc::new(self.rates.cut(layout)) })
    }

    /// Describes the links of the latest round's members.
    pub fn status(&self) -> PeerStatus {
        let Some((chooser, layout)) = &self.chooser else { return PeerStatus::default() };
        let Situation { relayed_hosts, has_links, is_beside_server, .. } = chooser.situation();
        let has_relays = has_links && relayed_hosts > 0 && !is_beside_server;
        if !chooser.uses_peers() && !chooser.lacks_links() && !has_relays {
            return PeerStatus::default();
        }
        let cut = self.rates.cut(layout);
        let owners = || cut.hosts.iter().flatten().filter(|owner| chooser.uses_peers() && owner.weight > 0);
        let total_weight: u32 = owners().map(|owner| owner.weight).sum();
        let weight =
            |member| owners().find(|owner| owner.worker == member).map(|owner| f64::from(owner.weight));
        let describe = |member: WorkerId, host: &[WorkerId]| {
            let rates = self.rates.of_member(member);
            let missing = |&peer| MissingLink {
                worker_id: peer,
                reason: self.links.explain(member, peer),
                is_relayed: weight(member).or(weight(peer)).is_some(),
            };
            PeerLinks {
                worker_id: member,
                address: self.links.address(member).unwrap_or_default().to_owned(),
                slice: weight(member).map_or(0.0, |weight| weight / f64::from(total_weight)),
                neighbours: host.iter().copied().filter(|other| *other != member).collect(),
                send_bits_per_second: rates.map(|rates| 8.0 * rates.sending),
                receive_bits_per_second: rates.map(|rates| 8.0 * rates.receiving),
                unreachable: layout.unlinked(member).iter().map(missing).collect(),
            }
        };
        let hosts = layout.hosts.iter();
        let mut links: Vec<PeerLinks> =
            hosts.flat_map(|host| host.iter().map(|member| describe(*member, host))).collect();
        links.sort_by_key(|links| links.worker_id);
        PeerStatus {
            is_in_use: chooser.uses_peers(),
            links,
            typical_bits_per_second: self.rates.of_typical_host(layout).map(|rate| 8.0 * rate),
            slow_host: self.rates.slowest_host(layout).unwrap_or_default().to_vec(),
        }
    }
}
