//! Each connected replica's standing and its place in the script's loop, and which one is main.

use std::collections::BTreeMap;

use shoal_protocol::{EdgeReport, JoinRequest, PassShape, Point, Step, WorkerId};

/// What a member has come to.
#[derive(Clone, Debug)]
pub enum Arrival {
    Pass(Point, PassShape),
    Edge(EdgeReport),
}

impl Arrival {
    fn point(&self) -> Point {
        match self {
            Self::Pass(point, _) => *point,
            Self::Edge(report) => report.point,
        }
    }
}

#[derive(Default)]
enum Standing {
    /// The script has not reached its loop.
    #[default]
    Starting,
    /// The group has gone on without it, and it has not asked to join again.
    Detached,
    /// It wants to be a member. It has a request for as long as it holds a state of its own.
    Waiting(Option<Box<JoinRequest>>),
    Member(Place),
}

struct Place {
    /// The latest point that the member has reported.
    reached: Point,
    arrival: Option<Arrival>,
    /// The step after which the member is waiting, if it is between two.
    edge: Option<Step>,
    has_finished: bool,
}

#[derive(Default)]
struct Replica {
    standing: Standing,
    /// Whether it can be main before it is a member, so that the code ahead of the loop has one.
    may_lead_early: bool,
    prefers_main: bool,
    is_rehearsed: bool,
    is_draining: bool,
    /// The reason with which it leaves once its state is saved.
    resignation: Option<String>,
    drifts: u32,
}

#[derive(Default)]
pub struct Roster {
    replicas: BTreeMap<WorkerId, Replica>,
    main: Option<WorkerId>,
    /// The script that has started the server.
    host: Option<WorkerId>,
    /// Whether the first step still waits for the host as well as for the launched workers.
    counts_host: bool,
}

/// Queries.
impl Roster {
    pub fn all(&self) -> impl Iterator<Item = WorkerId> {
        self.replicas.keys().copied()
    }

    fn matching(&self, condition: impl Fn(&Replica) -> bool) -> impl Iterator<Item = WorkerId> {
        self.replicas.iter().filter(move |(_, replica)| condition(replica)).map(|(worker, _)| *worker)
    }

    fn place(&self, worker: WorkerId) -> Option<&Place> {
        if let Standing::Member(place) = &self.replicas.get(&worker)?.standing { Some(place) } else { None }
    }

    /// Returns the replicas that hold the group's state, oldest first.
    pub fn members(&self) -> impl Iterator<Item = WorkerId> {
        self.matching(|replica| matches!(replica.standing, Standing::Member(_)))
    }

    /// Returns the members that get shards.
    pub fn working(&self) -> impl Iterator<Item = WorkerId> {
        self.matching(|replica| matches!(replica.standing, Standing::Member(_)) && replica.is_rehearsed)
    }

    pub fn waiting(&self) -> impl Iterator<Item = WorkerId> {
        self.matching(|replica| matches!(replica.standing, Standing::Waiting(_)))
    }

    pub fn draining(&self) -> impl Iterator<Item = WorkerId> {
        self.matching(|replica| replica.is_draining)
    }

    /// Returns the number of replicas that hold a state and have yet to ask to join again.
    pub fn detached(&self) -> u32 {
        self.matching(|replica| matches!(replica.standing, Standing::Detached)).count() as u32
    }

    /// Returns the members that have not come to this point.
    pub fn behind(&self, point: Option<Point>) -> impl Iterator<Item = WorkerId> {
        self.matching(move |replica| matches!(&replica.standing, Standing::Member(place) if Some(place.reached) < point))
    }

    pub fn resigning(&self) -> Option<(WorkerId, String)> {
        self.replicas.iter().find_map(|(worker, replica)| Some((*worker, replica.resignation.clone()?)))
    }

    pub fn is_member(&self, worker: WorkerId) -> bool {
        self.place(worker).is_some()
    }

    pub fn is_outside(&self, worker: WorkerId) -> bool {
        let standing = self.replicas.get(&worker).map(|replica| &replica.standing);
        matches!(standing, Some(Standing::Starting | Standing::Detached))
    }

    pub fn is_at_edge(&self, worker: WorkerId, step: Step) -> bool {
        self.place(worker).is_some_and(|place| place.edge == Some(step))
    }

    pub fn has_finished(&self, worker: WorkerId) -> bool {
        self.place(worker).is_some_and(|place| place.has_finished)
    }

    pub fn arrival_at(&self, worker: WorkerId, point: Point) -> Option<&Arrival> {
        self.place(worker)?.arrival.as_ref().filter(|arrival| arrival.point() == point)
    }

    /// Returns the request of a waiting replica that holds a state.
    pub fn held_state(&self, worker: WorkerId) -> Option<&JoinRequest> {
        match &self.replicas.get(&worker)?.standing {
            Standing::Waiting(request) => request.as_deref(),
            _ => None,
        }
    }

    pub fn main(&self) -> Option<WorkerId> {
        self.main
    }

    pub fn host(&self) -> Option<WorkerId> {
        self.host
    }

    pub fn counts_host(&self) -> bool {
        self.counts_host
    }

    /// Returns the replica that should become main, if there is none.
    pub fn successor(&self) -> Option<WorkerId> {
        if self.main.is_some() {
            return None;
        }
        let rank = |worker: &WorkerId| {
            let replica = &self.replicas[worker];
            (!self.is_member(*worker), replica.is_draining, !replica.is_rehearsed, !replica.prefers_main)
        };
        self.members().chain(self.matching(|replica| replica.may_lead_early)).min_by_key(rank)
    }
}

/// Changes. Those about a replica that is gone, or that is not in the standing that they apply to, do nothing.
impl Roster {
    fn update(&mut self, worker: WorkerId, change: impl FnOnce(&mut Replica)) {
        self.replicas.get_mut(&worker).map(change);
    }

    fn update_place(&mut self, worker: WorkerId, change: impl FnOnce(&mut Place)) {
        if let Some(Replica { standing: Standing::Member(place), .. }) = self.replicas.get_mut(&worker) {
            change(place);
        }
    }

    pub fn add(&mut self, worker: WorkerId) {
        self.replicas.insert(worker, Replica::default());
    }

    pub fn remove(&mut self, worker: WorkerId) {
        self.replicas.remove(&worker);
        self.main.take_if(|main| *main == worker);
    }

    pub fn set_main(&mut self, main: Option<WorkerId>) {
        self.main = main;
    }

    pub fn enter(&mut self, worker: WorkerId, hosts_server: bool) {
        self.update(worker, |replica| replica.may_lead_early = true);
        if hosts_server {
            self.host = Some(worker);
            self.counts_host = true;
        }
    }

    pub fn stop_counting_host(&mut self) {
        self.counts_host = false;
    }

    pub fn ask_to_join(&mut self, worker: WorkerId, request: JoinRequest) {
        if !self.is_outside(worker) {
            return;
        }
        if request.hosts_server {
            self.host = Some(worker);
        }
        self.update(worker, |replica| {
            replica.prefers_main = request.was_main || request.hosts_server;
            replica.is_rehearsed = request.is_rehearsed;
            replica.standing = Standing::Waiting(request.held.is_some().then(|| Box::new(request)));
        });
    }

    /// The replica's own state is about to be overwritten.
    pub fn mark_receiving(&mut self, worker: WorkerId) {
        self.update(worker, |replica| replica.standing = Standing::Waiting(None));
    }

    /// Makes a replica a member that is waiting after `step`. Returns whether it has rehearsed.
    pub fn admit(&mut self, worker: WorkerId, step: Step) -> bool {
        let reached = Point { step, passes: u32::MAX };
        let place = Place { reached, arrival: None, edge: Some(step), has_finished: false };
        self.update(worker, |replica| replica.standing = Standing::Member(place));
        self.replicas.get(&worker).is_some_and(|replica| replica.is_rehearsed)
    }

    /// Returns whether the replica had asked to join, and so must be told to ask again.
    pub fn detach(&mut self, worker: WorkerId) -> bool {
        let had_asked = !self.is_outside(worker);
        self.update(worker, |replica| {
            replica.may_lead_early = false;
            if had_asked {
                replica.standing = Standing::Detached;
            }
        });
        had_asked
    }

    pub fn arrive(&mut self, worker: WorkerId, arrival: Arrival) {
        self.update_place(worker, |place| {
            place.reached = arrival.point();
            place.edge = match &arrival {
                Arrival::Pass(..) => None,
                Arrival::Edge(EdgeReport { point, outcome: Some(_), .. }) => Some(point.step),
                Arrival::Edge(EdgeReport { point, .. }) => Some(Step(point.step.0.saturating_sub(1))),
            };
            place.arrival = Some(arrival);
        });
    }

    pub fn mark_rehearsed(&mut self, worker: WorkerId) {
        self.update(worker, |replica| replica.is_rehearsed = true);
    }

    pub fn mark_draining(&mut self, worker: WorkerId) {
        self.update(worker, |replica| replica.is_draining = true);
    }

    pub fn mark_resigning(&mut self, worker: WorkerId, reason: String) {
        self.update(worker, |replica| replica.resignation = Some(reason));
    }

    pub fn mark_finished(&mut self, worker: WorkerId) {
        self.update_place(worker, |place| place.has_finished = true);
    }

    /// Returns how often the replica has drifted, including this time.
    pub fn record_drift(&mut self, worker: WorkerId) -> u32 {
        self.update(worker, |replica| replica.drifts += 1);
        self.replicas.get(&worker).map_or(0, |replica| replica.drifts)
    }
}
