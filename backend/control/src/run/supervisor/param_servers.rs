//! What a run knows of the parameter server in each of its slots: its public view, its link, and how long it has been
//! silent.
//!
//! A method that changes a view in a way that belongs in the history returns that view, for the caller to record.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use shoal_buffers::ToParamServerFrame;
use shoal_coordinator::{EvictionReason, Timers};
use shoal_protocol::{
    BlockLayout, EMBEDDED_PROVIDER, MANUAL_PROVIDER, ParamServer, RequestId, ServerId, ServerStats,
    ServersSpec, SliceRange, Step, Time, ToParamServer, WorkerState,
};

use super::{
    departure::{Departure, DrainReason, MIN_HEALTHY_LIFETIME},
    launcher::PoolKey,
};
use crate::run::links::PeerLink;

/// Where a server comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum ServerSource {
    Embedded,
    /// A user starts it with `shoal param-server`.
    Manual,
    Launched(PoolKey),
}

/// A moment in a run: the time, and the history's last step.
#[derive(Clone, Copy)]
pub struct Moment {
    pub time: Instant,
    pub step: Step,
}

/// Where a server runs.
pub struct ServerLocation {
    pub host: String,
    pub pid: u32,
    /// The embedded server has no address of its own.
    pub url: Option<String>,
}

pub struct DepartedServer {
    pub slot: usize,
    pub view: ParamServer,
    pub was_connected: bool,
    /// Whether the run took a step, or `MIN_HEALTHY_LIFETIME` passed, since the server was started.
    pub has_worked: bool,
}

pub struct ParamServers {
    /// Where the spec says that the run's servers come from. A user may also fill an empty slot by hand.
    source: ServerSource,
    slots: Vec<Option<PresentServer>>,
    /// The launched servers whose link has closed, until their provider says why.
    disconnected: HashMap<ServerId, ParamServer>,
    last_id: ServerId,
}

struct PresentServer {
    view: ParamServer,
    source: ServerSource,
    link: Option<PeerLink<ToParamServerFrame>>,
    started: Moment,
    /// This is counted in health checks and not read from a clock, so that a stall of the run's own thread evicts nobody.
    silent_for: Duration,
    /// If the server is draining, the save after which it leaves.
    last_save: Option<RequestId>,
}

impl ParamServers {
    pub fn new(spec: &ServersSpec, last_id: ServerId) -> Self {
        let source = match spec.provider.as_str() {
            _ if spec.count == 0 => ServerSource::Embedded,
            MANUAL_PROVIDER => ServerSource::Manual,
            provider => ServerSource::Launched(PoolKey::servers(provider)),
        };
        Self {
            source,
            slots: (0..spec.count.max(1)).map(|_| None).collect(),
            disconnected: HashMap::new(),
            last_id,
        }
    }

    pub fn source(&self) -> &ServerSource {
        &self.source
    }

    pub fn empty_slot(&self) -> Option<usize> {
        self.slots.iter().position(Option::is_none)
    }

    pub fn has_ever_had(&self, id: ServerId) -> bool {
        (ServerId(1)..=self.last_id).contains(&id)
    }

    /// Returns each server that has not ended, with its slot.
    pub fn views(&self) -> impl Iterator<Item = (usize, &ParamServer)> {
        self.slots.iter().enumerate().filter_map(|(slot, server)| Some((slot, &server.as_ref()?.view)))
    }

    pub fn get(&self, id: ServerId) -> Option<(usize, &ParamServer)> {
        self.views().find(|(_, view)| view.id == id)
    }

    pub fn link(&self, id: ServerId) -> Option<&PeerLink<ToParamServerFrame>> {
        self.link_in(self.get(id)?.0)
    }

    pub fn link_in(&self, slot: usize) -> Option<&PeerLink<ToParamServerFrame>> {
        self.slots[slot].as_ref()?.link.as_ref()
    }

    fn get_mut(&mut self, id: ServerId) -> Option<&mut PresentServer> {
        self.slots.iter_mut().flatten().find(|server| server.view.id == id)
    }

    /// Puts a server that is starting in an empty slot.
    pub fn add(
        &mut self,
        slot: usize,
        source: ServerSource,
        layout: &BlockLayout,
        now: Moment,
    ) -> ParamServer {
        let (id, provider) = match &source {
            ServerSource::Embedded => (ServerId(0), EMBEDDED_PROVIDER),
            ServerSource::Manual => (self.last_id.next(), MANUAL_PROVIDER),
            ServerSource::Launched(pool) => (self.last_id.next(), pool.provider.as_str()),
        };
        self.last_id = id;
        let values = layout.span(layout.slices(self.slots.len())[slot].clone());
        let view = ParamServer {
            id,
            state: WorkerState::Pending,
            reason: Some("it is starting".to_owned()),
            provider: provider.to_owned(),
            host: None,
            pid: None,
            url: None,
            slices: if values.is_empty() {
                Vec::new()
            } else {
                vec![SliceRange { start: values.start, end: values.end }]
            },
            stats: ServerStats::default(),
            created_at: Time::now(),
            ended_at: None,
        };
        let server = PresentServer {
            view: view.clone(),
            source,
            link: None,
            started: now,
            silent_for: Duration::ZERO,
            last_save: None,
        };
        self.slots[slot] = Some(server);
        view
    }

    pub fn set_reason(&mut self, id: ServerId, reason: String) -> Option<ParamServer> {
        let view = &mut self.get_mut(id)?.view;
        view.reason = Some(reason);
        Some(view.clone())
    }

    /// Makes a server active, and returns its slot and its view. Returns `None` unless it was starting.
    pub fn activate(
        &mut self,
        id: ServerId,
        location: ServerLocation,
        link: Option<PeerLink<ToParamServerFrame>>,
    ) -> Option<(usize, ParamServer)> {
        let server = self.get_mut(id).filter(|server| server.view.state == WorkerState::Pending)?;
        server.link = link;
        server.silent_for = Duration::ZERO;
        server.view.state = WorkerState::Active;
        server.view.reason = None;
        server.view.host = Some(location.host);
        server.view.pid = Some(location.pid);
        server.view.url = location.url;
        self.get(id).map(|(slot, view)| (slot, view.clone()))
    }

    /// Marks an active server as leaving. `start_save` is called with its slot, and returns the save that it waits for.
    pub fn start_draining(
        &mut self,
        id: ServerId,
        reason: &DrainReason,
        start_save: impl FnOnce(usize) -> RequestId,
    ) -> Option<ParamServer> {
        let (slot, _) = self.get(id).filter(|(_, view)| view.state == WorkerState::Active)?;
        let server = self.slots[slot].as_mut()?;
        server.view.state = WorkerState::Leaving;
        server.view.reason = Some(reason.to_string());
        server.last_save = Some(start_save(slot));
        Some(server.view.clone())
    }

    /// Returns a draining server whose slice has been saved, and which can now leave.
    pub fn drained(&self, is_saving: impl Fn(RequestId) -> bool) -> Option<ServerId> {
        let mut servers = self.slots.iter().flatten();
        servers
            .find(|server| server.last_save.is_some_and(|save| !is_saving(save)))
            .map(|server| server.view.id)
    }

    pub fn handle_heartbeat(&mut self, id: ServerId) {
        if let Some(server) = self.get_mut(id) {
            server.silent_for = Duration::ZERO;
        }
    }

    pub fn silent_for_more_than(&self, duration: Duration) -> Option<ServerId> {
        let mut connected = self.slots.iter().flatten().filter(|server| server.link.is_some());
        connected.find(|server| server.silent_for > duration).map(|server| server.view.id)
    }

    /// Call this once for each heartbeat interval. Returns the servers that should be evicted.
    pub fn check_silence(&mut self, timers: &Timers) -> Vec<(ServerId, EvictionReason)> {
        let mut evicted = Vec::new();
        for server in self.slots.iter_mut().flatten().filter(|server| server.source != ServerSource::Embedded)
        {
            if server.link.as_ref().is_some_and(|link| link.traffic().take_received()) {
                server.silent_for = Duration::ZERO;
            }
            let (timeout, reason) = match server.link {
                Some(_) => (timers.eviction, EvictionReason::Silent(timers.eviction)),
                None => (timers.launch, EvictionReason::NeverConnected(timers.launch)),
            };
            // This interval is added after the comparison, since the last sign of life may have come at its very end.
            if server.silent_for >= timeout {
                evicted.push((server.view.id, reason));
            }
            server.silent_for += timers.heartbeat;
        }
        evicted
    }

    /// Ends a server, tells it so if it should exit, and closes its link. `final_stats` is called with its slot.
    pub fn remove(
        &mut self,
        id: ServerId,
        departure: &Departure,
        final_stats: impl FnOnce(usize) -> ServerStats,
        now: Moment,
    ) -> Option<DepartedServer> {
        let (slot, _) = self.get(id)?;
        let PresentServer { mut view, source, link, started, .. } = self.slots[slot].take()?;
        let is_launched = matches!(source, ServerSource::Launched(_));
        let reason = departure.reason(view.reason.take());
        if let Some(link) = &link
            && let Some(goodbye) = departure.goodbye(&reason, is_launched)
        {
            link.send(ToParamServer::Goodbye(goodbye));
        }
        view.state = departure.final_state();
        view.reason = Some(reason);
        view.stats = final_stats(slot);
        view.ended_at = Some(Time::now());
        if is_launched && *departure == Departure::Disconnected {
            self.disconnected.insert(id, view.clone());
        }
        let has_worked = now.step > started.step || now.time - started.time >= MIN_HEALTHY_LIFETIME;
        Some(DepartedServer { slot, view, was_connected: link.is_some(), has_worked })
    }

    /// If all that was known of a server's end is that its link closed, returns its view with the provider's reason.
    pub fn handle_exit(&mut self, id: ServerId, reason: &str) -> Option<ParamServer> {
        self.disconnected.remove(&id).map(|view| ParamServer { reason: Some(reason.to_owned()), ..view })
    }
}

#[cfg(test)]
mod tests {
    use shoal_protocol::{BLOCK_VALUES, LayerSize};
    use shoal_wire::LinkReceiver;

    use super::*;
    use crate::Settings;

    fn at_step(step: u64) -> Moment {
        Moment { time: Instant::now(), step: Step(step) }
    }

    /// Returns two slots of one block each. Server 1 is connected, with this end of its link, and server 2 is starting.
    fn two_servers() -> (ParamServers, LinkReceiver<ToParamServerFrame>) {
        let mut servers =
            ParamServers::new(&ServersSpec { count: 2, provider: "process".to_owned() }, ServerId(0));
        let layout = vec![LayerSize { name: "layer".to_owned(), values: 2 * BLOCK_VALUES }].into();
        while let Some(slot) = servers.empty_slot() {
            servers.add(slot, servers.source().clone(), &layout, at_step(0));
        }
        let (link, receiver) = PeerLink::open();
        servers.activate(ServerId(1), location(), Some(link)).unwrap();
        (servers, receiver)
    }

    fn location() -> ServerLocation {
        ServerLocation { host: "host".to_owned(), pid: 1, url: None }
    }

    #[test]
    fn each_slot_has_its_own_slice_and_a_server_connects_once() {
        let (mut servers, _receiver) = two_servers();
        let starts: Vec<usize> = servers.views().map(|(_, view)| view.slices[0].start).collect();
        assert_eq!(starts, [0, BLOCK_VALUES]);
        assert!(servers.activate(ServerId(1), location(), None).is_none());
    }

    #[test]
    fn a_server_is_evicted_after_its_silence_or_if_it_never_connects() {
        let (mut servers, _receiver) = two_servers();
        let timers = Settings::default().timeouts.timers();
        let checks_until_eviction = |servers: &mut ParamServers| {
            (0..).find_map(|checks| Some((checks, servers.check_silence(&timers).pop()?))).unwrap()
        };
        assert!((0..5).all(|_| servers.check_silence(&timers).is_empty()));
        assert_eq!(servers.silent_for_more_than(2 * timers.heartbeat), Some(ServerId(1)));
        servers.handle_heartbeat(ServerId(1));
        assert_eq!(
            checks_until_eviction(&mut servers),
            (10, (ServerId(1), EvictionReason::Silent(timers.eviction)))
        );

        servers.remove(ServerId(1), &Departure::Disconnected, |_| ServerStats::default(), at_step(0));
        let never_connected = (ServerId(2), EvictionReason::NeverConnected(timers.launch));
        assert_eq!(checks_until_eviction(&mut servers), (60 - 16, never_connected));
    }

    #[test]
    fn a_draining_server_leaves_only_after_its_save() {
        let (mut servers, receiver) = two_servers();
        assert!(servers.start_draining(ServerId(2), &DrainReason::Signal, |_| RequestId(1)).is_none());
        servers.start_draining(ServerId(1), &DrainReason::Signal, |_| RequestId(1)).unwrap();
        assert_eq!(servers.drained(|_| true), None);
        assert_eq!(servers.drained(|_| false), Some(ServerId(1)));

        let departed =
            servers.remove(ServerId(1), &Departure::Drained, |_| ServerStats::default(), at_step(3)).unwrap();
        assert!(departed.has_worked && servers.empty_slot() == Some(0));
        assert!(
            matches!(receiver.receive().unwrap().message, ToParamServer::Goodbye(goodbye) if goodbye.reason.contains("signal"))
        );
        assert!(servers.handle_exit(ServerId(1), "exit status 0").is_none());
    }

    #[test]
    fn the_providers_reason_replaces_that_of_a_closed_link() {
        let (mut servers, _receiver) = two_servers();
        let departed = servers
            .remove(ServerId(1), &Departure::Disconnected, |_| ServerStats::default(), at_step(0))
            .unwrap();
        assert!(!departed.has_worked);
        assert_eq!(
            servers.handle_exit(ServerId(1), "killed by signal 9").unwrap().reason.unwrap(),
            "killed by signal 9"
        );
    }
}
