//! A worker's life in a run: it is added, connects, sends frames, and leaves.

use shoal_buffers::{FromWorkerFrame, FusedOrder, ToWorkerFrame};
use shoal_coordinator::{EvictionReason, MembershipError, Trainer};
use shoal_engine::AnsweredTask;
use shoal_hardware::Usage;
use shoal_protocol::{
    Cause, Device, Event, FromWorker, GroupSnapshot, Invalid, MANUAL_PROVIDER, NoticeKind, Role,
    StateTransfer, StatsSample, Step, THREAD_PROVIDER, ToReplica, ToTrainer, ToWorker, Worker, WorkerGpu,
    WorkerHello, WorkerId, WorkerState, WorkerWelcome,
};
use shoal_store::JournalRecord;
use shoal_wire::{Link, WorkerLink};

use super::{
    Supervisor,
    departure::{Departure, DrainReason, truncated},
    launcher::{JobVerdict, PoolKey},
    workers::{DepartedWorker, ExitedWorker, Fingerprint},
};
use crate::{
    Error,
    plan::devices,
    run::{
        departure_log::log_worker_departure,
        job::{JobExit, JobStop},
        links::{Connection, PeerLink, Transport},
        live_run::LiveRun,
    },
};

/// The shared memory has room for this many copies of the weights. The buffers that a worker holds when it ends, which are
/// about one copy, are never reused. When none are left, tensors cross the socket.
const SHARED_MEMORY_VECTORS: u64 = 16_384;
/// A script may connect before its model's size is known, so its run reserves addresses for 256 GiB.
const SCRIPT_SHARED_BUFFERS: u64 = 1 << 22;

/// A worker's way into the group.
impl Supervisor {
    pub(super) fn launch_worker(
        &mut self,
        run: &mut LiveRun,
        pool: &PoolKey,
    ) -> Result<Worker, MembershipError> {
        run.engine.register_worker(self.workers.next_id())?;
        let worker = self.workers.add(&pool.provider, pool.device);
        self.start_job(run, Role::Worker(worker.id), pool);
        run.recorder.record_event(Event::Worker(worker.clone()));
        Ok(worker)
    }

    pub fn connect_worker(
        &mut self,
        run: &mut LiveRun,
        hello: WorkerHello,
        transport: Transport,
    ) -> Result<Connection<WorkerWelcome, WorkerLink>, Error> {
        check_worker_kind(run, &hello)?;
        let id = match hello.worker {
            Some(id) => id,
            None => self.add_manual_worker(run, hello.device)?,
        };
        run.engine.handle_worker_connected(id, transport == Transport::Socket)?;
        let wants_shared_memory = hello.shares_memory;
        let (link, mut receiver) = PeerLink::open();
        let traffic = link.traffic().clone();
        let worker = self.workers.connect(id, hello, link).ok_or(MembershipError::Unknown(id))?;
        let welcome = self.welcome_worker(run, &worker, wants_shared_memory);
        run.recorder.record_event(Event::Worker(worker));
        if transport == Transport::Thread {
            receiver = receiver.helping(&run.helpers);
            self.fused_trainer.add_worker(run, &welcome);
        }
        let sender = run.handle.inbox().worker_sender(id, run.spec().is_external(), welcome.memory.is_some());
        let link = Link { sender, receiver };
        Ok(Connection { welcome, link, buffers: run.buffers.clone(), traffic })
    }

    fn add_manual_worker(&mut self, run: &mut LiveRun, device: Device) -> Result<WorkerId, Error> {
        // Vacancies count, so that this worker takes no place that a pool is about to fill.
        let max = run.spec().workers.max;
        if self.target_size() >= max {
            return Err(MembershipError::Full(max).into());
        }
        check_device(run, device, false)?;
        run.engine.register_worker(self.workers.next_id())?;
        Ok(self.workers.add(MANUAL_PROVIDER, device).id)
    }

    /// This also places a worker on the server's machine on its CPUs and its GPU.
    fn welcome_worker(&mut self, run: &LiveRun, worker: &Worker, wants_shared_memory: bool) -> WorkerWelcome {
        let spec = run.spec();
        let tuning = &run.plan.tuning;
        let mut cpus = Vec::new();
        let mut gpu_index = None;
        if self.providers.is_local(&worker.provider) {
            let (candidates, count) =
                tuning.pinning_candidates(spec.parallel.optimization.pinning, spec.workers.threads);
            cpus = self.resources.place_on_cpus(worker.id, candidates, count);
            if worker.device == Device::Gpu && !spec.is_external() {
                let usable = devices::usable_adapters(&spec.parallel.gpu).unwrap_or_default();
                let gpus: Vec<u32> = usable.iter().map(|adapter| adapter.index).collect();
                gpu_index = self.resources.place_on_gpu(worker.id, &gpus);
            }
        }
        let layout = run.plan.model.layout();
        let shares_memory = wants_shared_memory && spec.param_servers.count == 0;
        let shared_buffers = if spec.is_external() {
            SCRIPT_SHARED_BUFFERS
        } else {
            SHARED_MEMORY_VECTORS * layout.blocks() as u64
        };
        WorkerWelcome {
            worker: worker.id,
            incarnation: run.handle.start_incarnation(),
            spec: spec.clone(),
            ticket: run.context.keys.group_key(run.recorder.run()),
            card: run.plan.model.card().map(|card| card.to_json()).unwrap_or_default(),
            memory: if shares_memory { run.buffers.share(shared_buffers) } else { None },
            layout,
            buffer_pool_bytes: tuning.buffer_pool_bytes,
            cpus,
            device: worker.device,
            gpu_index,
            data: run.plan.model.data().to_vec(),
            heartbeat: tuning.timers.heartbeat,
            eviction: tuning.timers.eviction,
        }
    }

    pub fn handle_snapshot(&mut self, run: &mut LiveRun, snapshot: GroupSnapshot) {
        self.workers.handle_snapshot(&snapshot, run.now);
        let joiner = snapshot.worker_id.filter(|_| snapshot.cause == Cause::Join);
        let GroupSnapshot { world_size, step, .. } = snapshot;
        run.recorder.record_snapshot(snapshot);
        if let Some(worker) = joiner.and_then(|id| self.workers.set_state(id, WorkerState::Active, None)) {
            tracing::info!(
                worker = worker.id.0,
                provider = worker.provider,
                world_size,
                step = step.0,
                "worker joined"
            );
            run.recorder.record_event(Event::Worker(worker));
        }
    }
}

/// A worker at work.
impl Supervisor {
    /// Returns the workers that have not ended, by id.
    pub fn workers(&self) -> impl Iterator<Item = &Worker> {
        self.workers.views()
    }

    pub fn send_to_worker(&mut self, run: &mut LiveRun, id: WorkerId, frame: ToWorkerFrame) {
        // With remote servers a worker's results never pass through here, so its task is the last chance to check.
        let is_task =
            matches!(frame.message, ToWorker::Task { .. } | ToWorker::Replica(ToReplica::Task { .. }));
        if (is_task && run.spec().param_servers.count > 0)
            || matches!(frame.message, ToWorker::Fused(ToTrainer::Steps(_)))
        {
            self.check_arithmetic(run, id);
        }
        if let Some(link) = self.workers.link(id) {
            link.send(frame);
        }
    }

    pub fn send_to_fused_trainer(&mut self, run: &mut LiveRun, order: FusedOrder) {
        if let FusedOrder::Steps { workers, .. } = &order {
            workers.iter().for_each(|id| self.check_arithmetic(run, *id));
        }
        self.fused_trainer.send(order);
    }

    pub fn handle_fused_share(&mut self, run: &mut LiveRun, id: WorkerId, share: AnsweredTask) {
        if self.workers.get(id).is_some() {
            self.workers.add_fused_share(id, &share);
            run.recorder.record_task(id, share);
        }
    }

    /// A frame from a worker that has ended is dropped, whatever it holds.
    pub fn handle_worker_frame(&mut self, run: &mut LiveRun, id: WorkerId, frame: FromWorkerFrame) {
        if self.workers.get(id).is_none() {
            return;
        }
        match frame.message {
            FromWorker::Push { .. } | FromWorker::Answer(_) => {
                self.check_arithmetic(run, id);
                if let FromWorker::Answer(answer) = &frame.message {
                    self.workers.handle_answer(id, answer);
                }
                run.engine.handle_worker_frame(id, frame, run.now);
            }
            FromWorker::Fused(_) | FromWorker::Replica(_) | FromWorker::Peers(_) => {
                run.engine.handle_worker_frame(id, frame, run.now)
            }
            FromWorker::Ready { fingerprint, arithmetic, warm_up, threads, gpu } => {
                let WorkerGpu { is_software, takes_fused_steps, .. } = gpu.clone().unwrap_or_default();
                if takes_fused_steps && run.spec().allows_fused_steps() && !run.spec().is_external() {
                    run.engine.allow_fused_steps(id, Trainer::Worker(id));
                }
                let fingerprint =
                    Fingerprint { checksum: fingerprint, description: truncated(arithmetic), is_software };
                self.workers.handle_ready(id, threads, gpu, fingerprint);
                run.engine.handle_worker_ready(id, warm_up, run.now);
            }
            FromWorker::Drain => self.drain_worker(run, id, DrainReason::Signal),
            FromWorker::Log(line) => self.workers.log(id, line),
            FromWorker::Failed(reason) => self.lose_worker(run, id, Departure::Failed(truncated(reason))),
        }
    }

    /// Call this before a worker's result can count. The first worker sets the run's arithmetic, and the run is no longer
    /// reproducible if a later one differs. If the first leaves before any step, the next takes its place.
    fn check_arithmetic(&mut self, run: &mut LiveRun, id: WorkerId) {
        let Some(Fingerprint { checksum, description, is_software }) = self.workers.take_fingerprint(id)
        else {
            return;
        };
        let expected = run.recorder.intent().fingerprint;
        if expected != Some(checksum) {
            let is_first =
                self.workers.ready_count() == 1 && run.engine.status().last_recorded_step == Step(0);
            if expected.is_none() || is_first {
                run.recorder.intent_mut().fingerprint = Some(checksum);
                run.recorder.store_view_and_intent();
            } else {
                run.recorder.mark_irreproducible(&format!(
                    "the arithmetic of worker {id} differs from the first worker's, as it computes on {description}"
                ));
            }
        }
        if is_software
            && let Some(warning) = devices::software_warning(&run.spec().parallel.gpu)
            && !run.recorder.run().warnings.contains(&warning)
        {
            run.recorder.warn(NoticeKind::Other, warning);
        }
    }

    pub fn handle_first_result(&mut self, id: WorkerId) {
        self.launcher.mark_working(Role::Worker(id));
        self.is_vacancy_check_due = true;
    }

    pub fn log_worker_output(&mut self, id: WorkerId, line: String) {
        self.workers.log(id, line);
    }

    pub fn set_main(&mut self, run: &mut LiveRun, id: WorkerId, is_main: bool) {
        if let Some(worker) = self.workers.set_main(id, is_main) {
            run.recorder.record_event(Event::Worker(worker));
        }
    }

    pub fn set_transfer(&mut self, run: &mut LiveRun, id: WorkerId, transfer: StateTransfer) {
        if let Some(worker) = self.workers.set_transfer(id, transfer) {
            run.recorder.record_event(Event::Worker(worker));
        }
    }

    pub fn set_usage(&mut self, id: WorkerId, usage: &Usage) {
        self.workers.set_usage(id, usage);
    }

    pub fn sample_worker_stats(&mut self, run: &mut LiveRun) {
        // A thread sends no heartbeats, with which a process reports its machine's load.
        let threads: Vec<_> = self
            .workers
            .views()
            .filter(|worker| worker.provider == THREAD_PROVIDER)
            .map(|worker| worker.id)
            .collect();
        if !threads.is_empty()
            && let Some(usage) = Usage::measure()
        {
            threads.into_iter().for_each(|id| self.workers.set_usage(id, &usage));
        }
        for worker in self.workers.views().filter(|worker| worker.state != WorkerState::Pending) {
            run.recorder.record_event(stats_sample(worker));
        }
    }

    /// Records which workers have become late or caught up, and their new log lines.
    pub fn record_worker_changes(&mut self, run: &mut LiveRun) {
        for worker in self.workers.update_overdue(|id| run.engine.is_overdue(id)) {
            run.recorder.record_event(Event::Worker(worker));
        }
        for (id, lines) in self.workers.take_unsaved_logs() {
            run.recorder.record(JournalRecord::WorkerLog(id, lines));
        }
    }
}

/// A worker's way out.
impl Supervisor {
    /// Asks the engine to release a worker at the next step boundary.
    pub(super) fn drain_worker(&mut self, run: &mut LiveRun, id: WorkerId, reason: DrainReason) {
        if let Some(worker) = self.workers.start_draining(id, reason) {
            run.recorder.record_event(Event::Worker(worker));
            run.engine.drain_worker(id, run.now);
        }
    }

    /// Ends a worker that the engine does not yet know to be gone.
    pub fn lose_worker(&mut self, run: &mut LiveRun, id: WorkerId, departure: Departure) {
        let cause = if departure == Departure::Killed { Cause::Leave } else { Cause::Failure };
        run.engine.handle_worker_lost(id, cause, run.now);
        self.end_worker(run, id, departure);
    }

    /// Ends a worker that the engine has found at fault, and tells it not to join again.
    pub fn expel_worker(&mut self, run: &mut LiveRun, id: WorkerId, reason: String) {
        let reason = truncated(reason);
        self.send_to_worker(run, id, ToWorker::Expelled { reason: reason.clone() }.into());
        self.end_worker(run, id, Departure::Failed(reason));
    }

    /// Ends a worker that the engine has forgotten: records its departure, and stops its job.
    pub fn end_worker(&mut self, run: &mut LiveRun, id: WorkerId, departure: Departure) {
        let role = Role::Worker(id);
        let Some(departed) = self.workers.remove(id, &departure, self.launcher.has_job(role), run.now) else {
            return;
        };
        let DepartedWorker { view, was_connected, has_lasted, unsaved_log } = departed;
        let reason = view.reason.as_deref().unwrap_or_default();
        log_worker_departure(id, departure.kind(), reason);
        if let Departure::Evicted(cause @ EvictionReason::NonFinite(_)) = departure {
            run.recorder.warn(NoticeKind::WorkerEvicted, format!("worker {id} was evicted: {cause}"));
        }
        let verdict = match departure {
            // A worker that gives up without having done any work counts against its pool, however long that took it.
            Departure::Failed(_) => JobVerdict::FailedEarly(reason),
            _ if !departure.is_failure() => JobVerdict::Dismissed,
            _ if has_lasted => JobVerdict::Worked,
            _ => JobVerdict::FailedEarly(reason),
        };
        if view.is_main {
            self.let_job_finish(run, role);
        }
        self.stop_job(run, role, departure.job_stop(was_connected), verdict);
        self.resources.release(id);
        run.recorder.forget_tasks(id);
        run.recorder.record_event(stats_sample(&view));
        run.recorder.record_event(Event::Worker(view));
        if let Some(lines) = unsaved_log {
            run.recorder.record(JournalRecord::WorkerLog(id, lines));
        }
    }

    /// The last main runs the rest of its script after the run has ended. Only the server's shutdown cuts that short.
    fn let_job_finish(&mut self, run: &LiveRun, role: Role) {
        let Some(mut stop) = self.launcher.take_stop(role) else { return };
        let closing = run.context.closing.clone();
        tokio::spawn(async move {
            closing.run_until_cancelled(stop.closed()).await;
            stop.send(JobStop::ExpectExit).ok();
        });
    }

    pub fn handle_worker_exit(&mut self, run: &mut LiveRun, id: WorkerId, exit: JobExit) {
        let role = Role::Worker(id);
        if exit.was_preempted {
            self.launcher.mark_preempted(role);
        }
        match self.workers.get(id).map(|worker| worker.state) {
            Some(WorkerState::Leaving) => self.lose_worker(run, id, Departure::Disconnected),
            Some(_) => self.lose_worker(run, id, Departure::Failed(exit.reason.clone())),
            None => {}
        }
        let ExitedWorker { changed_view, unsaved_log } = self.workers.handle_exit(id, exit);
        self.launcher.handle_exit(role, changed_view.as_ref().and_then(|view| view.reason.as_deref()));
        if let Some(view) = changed_view {
            run.recorder.record_event(Event::Worker(view));
        }
        if let Some(lines) = unsaved_log {
            run.recorder.record(JournalRecord::WorkerLog(id, lines));
        }
    }
}

fn stats_sample(worker: &Worker) -> Event {
    Event::WorkerStats(StatsSample {
        worker_id: worker.id,
        parameter_version: worker.parameter_version,
        stats: worker.stats,
        machine: worker.machine,
    })
}

/// Refuses a script that joins a run of one of Shoal's own models, and the reverse.
fn check_worker_kind(run: &LiveRun, hello: &WorkerHello) -> Result<(), Error> {
    let expected = match (run.spec().is_external(), hello.external) {
        (true, false) => "its own script, and not `shoal worker`",
        (false, true) => "`shoal worker`, and not a script",
        _ => return Ok(()),
    };
    Err(Invalid::new("run", format!("its workers are {expected}")).into())
}

/// Refuses a GPU worker that the spec forbids, or that would find no GPU on the server's machine.
pub(super) fn check_device(run: &LiveRun, device: Device, is_local: bool) -> Result<(), Invalid> {
    if device == Device::Cpu || run.spec().is_external() {
        return Ok(());
    }
    let gpu = &run.spec().parallel.gpu;
    devices::check_gpu_allowed(gpu, run.plan.flops()).map_err(|reason| Invalid::new("device", reason))?;
    if is_local {
        devices::usable_adapters(gpu).map_err(|reason| Invalid::new("device", reason))?;
    }
    Ok(())
}
