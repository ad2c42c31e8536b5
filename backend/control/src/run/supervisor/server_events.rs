//! A parameter server's life in a run: it is started, connects, sends reports, and leaves.

use shoal_buffers::{FromParamServerFrame, ToParamServerFrame};
use shoal_engine::Engine;
use shoal_protocol::{
    Event, FromParamServer, ParamServer, ParamServerAddress, ParamServerHello, ParamServerWelcome, Role,
    ServerId,
};
use shoal_store::JournalRecord;
use shoal_wire::{Link, ParamServerLink};

use super::{
    Supervisor,
    departure::{Departure, DrainReason, truncated},
    launcher::JobVerdict,
    param_servers::{DepartedServer, Moment, ServerLocation, ServerSource},
};
use crate::{
    Error,
    run::{
        departure_log::log_server_departure,
        job::{JobExit, JobStop},
        links::{Connection, PeerLink},
        live_run::{AWAITING_MODEL, LiveRun},
    },
};

fn moment(run: &LiveRun) -> Moment {
    Moment { time: run.now, step: run.engine.status().last_recorded_step }
}

impl Supervisor {
    /// Returns the servers that have not ended.
    pub fn servers(&self, engine: &Engine) -> Vec<ParamServer> {
        self.servers
            .views()
            .map(|(slot, view)| ParamServer { stats: engine.server_stats(slot), ..view.clone() })
            .collect()
    }

    /// Lets the servers that have drained leave, and starts one for each empty slot that the run may fill itself.
    pub(super) fn fill_server_slots(&mut self, run: &mut LiveRun) {
        while let Some(id) = self.servers.drained(|save| run.engine.status().is_saving(save)) {
            self.lose_server(run, id, Departure::Drained);
        }
        while let Some(slot) = self.servers.empty_slot() {
            match self.servers.source().clone() {
                ServerSource::Embedded => {
                    let id = self.add_server(run, slot, ServerSource::Embedded).id;
                    let location = ServerLocation {
                        host: shoal_hardware::host_name(),
                        pid: std::process::id(),
                        url: None,
                    };
                    self.activate_server(run, id, location, None).expect("it has just been added");
                }
                ServerSource::Launched(pool) if self.launcher.may_launch(&pool, run.now) => {
                    let server = self.add_server(run, slot, ServerSource::Launched(pool.clone()));
                    self.start_job(run, Role::Server(server.id), &pool);
                    run.recorder.record_event(Event::ParamServer(server));
                }
                ServerSource::Launched(_) | ServerSource::Manual => break,
            }
        }
    }

    fn add_server(&mut self, run: &LiveRun, slot: usize, source: ServerSource) -> ParamServer {
        self.servers.add(slot, source, &run.plan.model.layout(), moment(run))
    }

    fn activate_server(
        &mut self,
        run: &mut LiveRun,
        id: ServerId,
        location: ServerLocation,
        link: Option<PeerLink<ToParamServerFrame>>,
    ) -> Result<(), Error> {
        let is_remote = link.is_some();
        let activated = self.servers.activate(id, location, link);
        let (slot, server) = activated.ok_or_else(|| Error::not_found("starting parameter server", id))?;
        if is_remote {
            tracing::info!(server = id.0, provider = server.provider, "parameter server joined");
        }
        let address = ParamServerAddress { id, url: server.url.clone().unwrap_or_default() };
        run.recorder.record_event(Event::ParamServer(server));
        run.engine.handle_server_joined(slot, address, run.now);
        Ok(())
    }

    pub fn connect_server(
        &mut self,
        run: &mut LiveRun,
        hello: ParamServerHello,
    ) -> Result<Connection<ParamServerWelcome, ParamServerLink>, Error> {
        if run.awaits_model() {
            return Err(Error::Conflict(AWAITING_MODEL.to_owned()));
        }
        let count = run.spec().param_servers.count;
        let id = match (hello.server, self.servers.empty_slot()) {
            (Some(id), _) => id,
            (None, Some(slot)) if count > 0 => self.add_server(run, slot, ServerSource::Manual).id,
            (None, _) => {
                return Err(Error::Conflict(format!(
                    "the run has all of its parameter servers (param_servers.count is {count})"
                )));
            }
        };
        let (link, receiver) = PeerLink::open();
        let traffic = link.traffic().clone();
        let location = ServerLocation { host: truncated(hello.host), pid: hello.pid, url: Some(hello.url) };
        self.activate_server(run, id, location, Some(link))?;

        let tuning = &run.plan.tuning;
        let welcome = ParamServerWelcome {
            server: id,
            incarnation: run.handle.start_incarnation(),
            ticket: run.context.keys.group_key(run.recorder.run()),
            spec: run.spec().clone(),
            layout: run.plan.model.layout(),
            buffer_pool_bytes: tuning.buffer_pool_bytes,
            heartbeat: tuning.timers.heartbeat,
            eviction: tuning.timers.eviction,
        };
        let link = Link { sender: run.handle.inbox().server_sender(id), receiver };
        Ok(Connection { welcome, link, buffers: run.buffers.clone(), traffic })
    }

    pub fn send_to_server(&self, slot: usize, frame: ToParamServerFrame) {
        if let Some(link) = self.servers.link_in(slot) {
            link.send(frame);
        }
    }

    /// A frame from a server that has ended is dropped.
    pub fn handle_server_frame(&mut self, run: &mut LiveRun, id: ServerId, frame: FromParamServerFrame) {
        let Some((slot, _)) = self.servers.get(id) else { return };
        match &frame.message {
            FromParamServer::Drain => return self.drain_server(run, id, DrainReason::Signal),
            FromParamServer::Unlinked(worker) => {
                return self.lose_worker(run, *worker, Departure::Disconnected);
            }
            // Every server forwards the same answer, so the first slot's copy is enough.
            FromParamServer::Received { worker, answer, .. } if slot == 0 => {
                self.workers.handle_answer(*worker, answer)
            }
            _ => {}
        }
        run.engine.handle_server_frame(slot, frame, run.now);
    }

    /// Has a server replaced. Removing one that has ended already is no error.
    pub fn remove_server(&mut self, run: &mut LiveRun, id: ServerId, force: bool) -> Result<(), Error> {
        if self.servers.get(id).is_none() {
            return if self.servers.has_ever_had(id) {
                Ok(())
            } else {
                Err(Error::not_found("parameter server", id))
            };
        }
        if *self.servers.source() == ServerSource::Embedded {
            return Err(Error::Conflict("the embedded parameter server ends only with its run".to_owned()));
        }
        if force || self.servers.link(id).is_none() {
            self.lose_server(run, id, Departure::Killed);
        } else {
            self.drain_server(run, id, DrainReason::ServerRemoved);
        }
        Ok(())
    }

    /// Has the engine save, so that the server can leave without costing a step.
    pub(super) fn drain_server(&mut self, run: &mut LiveRun, id: ServerId, reason: DrainReason) {
        if let Some(server) =
            self.servers.start_draining(id, &reason, |slot| run.engine.drain_server(slot, run.now))
        {
            run.recorder.record_event(Event::ParamServer(server));
        }
    }

    /// Drops the server in this slot, since it has sent state that cannot be used.
    pub fn expel_server(&mut self, run: &mut LiveRun, slot: usize) {
        let found = self.servers.views().find(|(filled, _)| *filled == slot).map(|(_, server)| server.id);
        if let Some(id) = found {
            self.lose_server(
                run,
                id,
                Departure::Failed("it sent a block of state that does not fit".to_owned()),
            );
        }
    }

    /// Ends a server, and takes the run back to its saved state.
    pub fn lose_server(&mut self, run: &mut LiveRun, id: ServerId, departure: Departure) {
        let Some(slot) = self.end_server(run, id, &departure) else { return };
        if !run.recorder.run().reproducible {
            run.engine.mark_irreproducible();
        }
        run.engine.handle_server_lost(slot, run.now);
        run.recorder.record(JournalRecord::Incarnation(run.engine.incarnation()));
        run.recorder.forget_speed();
    }

    /// Records a server's departure, and stops its job. Returns the slot that it leaves empty.
    pub(super) fn end_server(
        &mut self,
        run: &mut LiveRun,
        id: ServerId,
        departure: &Departure,
    ) -> Option<usize> {
        let departed =
            self.servers.remove(id, departure, |slot| run.engine.server_stats(slot), moment(run))?;
        let DepartedServer { slot, view, was_connected, has_worked } = departed;
        let reason = view.reason.as_deref().unwrap_or_default();
        if *self.servers.source() != ServerSource::Embedded {
            log_server_departure(id, departure.kind(), reason);
        }
        // A server that was started by hand has no job, but its work also shows that the run's servers can work.
        if has_worked && let ServerSource::Launched(pool) = self.servers.source() {
            self.launcher.reset_pool_backoff(pool);
        }
        let verdict = if has_worked {
            JobVerdict::Worked
        } else if departure.is_failure() {
            JobVerdict::FailedEarly(reason)
        } else {
            JobVerdict::Dismissed
        };
        // Unlike a worker, a server that has failed does not know it, and so will not exit by itself.
        let stop = if let Departure::Failed(_) = departure {
            JobStop::Kill
        } else {
            departure.job_stop(was_connected)
        };
        self.stop_job(run, Role::Server(id), stop, verdict);
        run.recorder.record_event(Event::ParamServer(view));
        Some(slot)
    }

    pub fn handle_server_exit(&mut self, run: &mut LiveRun, id: ServerId, JobExit { reason, .. }: JobExit) {
        self.lose_server(run, id, Departure::Failed(reason.clone()));
        let explained = self.servers.handle_exit(id, &reason);
        self.launcher.handle_exit(Role::Server(id), explained.is_some().then_some(&reason));
        if let Some(server) = explained {
            run.recorder.record_event(Event::ParamServer(server));
        }
    }
}
