//! What a run knows of each of its workers: its public view, its link, and its log.
//!
//! A method that changes a view in a way that belongs in the history returns that view, for the caller to record.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    time::Instant,
};

use shoal_buffers::ToWorkerFrame;
use shoal_coordinator::EvictionReason;
use shoal_engine::AnsweredTask;
use shoal_hardware::Usage;
use shoal_protocol::{
    Device, GroupSnapshot, MachineLoad, ShardRange, StateTransfer, TaskAnswer, Time, ToWorker, Worker,
    WorkerGpu, WorkerHello, WorkerId, WorkerState, WorkerStats,
};

use super::departure::{Departure, DrainReason, MIN_HEALTHY_LIFETIME, truncated};
use crate::run::{job::JobExit, links::PeerLink};

const MAX_LOG_LINES: usize = 200;

/// What identifies a worker's arithmetic: a checksum, and a description for people.
pub struct Fingerprint {
    pub checksum: u32,
    pub description: String,
    /// Whether it computes on a software GPU driver.
    pub is_software: bool,
}

pub struct DepartedWorker {
    pub view: Worker,
    pub was_connected: bool,
    /// Whether it was a member of the group for `MIN_HEALTHY_LIFETIME`.
    pub has_lasted: bool,
    pub unsaved_log: Option<Vec<String>>,
}

#[derive(Default)]
pub struct ExitedWorker {
    /// The worker's view, if the job's exit has given it a better reason.
    pub changed_view: Option<Worker>,
    pub unsaved_log: Option<Vec<String>>,
}

pub struct Workers {
    present: BTreeMap<WorkerId, PresentWorker>,
    /// The launched workers that have left the run, until their provider reports their exit.
    exiting: BTreeMap<WorkerId, ExitingWorker>,
    last_id: WorkerId,
}

struct PresentWorker {
    view: Worker,
    gpu_uuid: Option<String>,
    link: Option<PeerLink<ToWorkerFrame>>,
    log: WorkerLog,
    joined_at: Option<Instant>,
    drain_reason: Option<DrainReason>,
    /// This is kept until the worker first computes for the run.
    fingerprint: Option<Fingerprint>,
    /// The totals of its shares in fused steps, which its own answers do not count.
    fused_stats: WorkerStats,
}

struct ExitingWorker {
    view: Worker,
    log: WorkerLog,
    departure: Departure,
    drain_reason: Option<DrainReason>,
}

#[derive(Default)]
struct WorkerLog {
    lines: VecDeque<String>,
    is_unsaved: bool,
}

impl WorkerLog {
    fn push(&mut self, line: String) {
        if self.lines.len() == MAX_LOG_LINES {
            self.lines.pop_front();
        }
        self.lines.push_back(truncated(line));
        self.is_unsaved = true;
    }

    /// Returns all lines if any is new since the last call.
    fn take_unsaved(&mut self) -> Option<Vec<String>> {
        mem::take(&mut self.is_unsaved).then(|| self.lines.iter().cloned().collect())
    }
}

impl Workers {
    pub fn new(last_id: WorkerId) -> Self {
        Self { present: BTreeMap::new(), exiting: BTreeMap::new(), last_id }
    }

    /// Returns the id that `add` will give next.
    pub fn next_id(&self) -> WorkerId {
        self.last_id.next()
    }

    pub fn has_ever_had(&self, id: WorkerId) -> bool {
        (WorkerId(1)..=self.last_id).contains(&id)
    }

    pub fn get(&self, id: WorkerId) -> Option<&Worker> {
        self.present.get(&id).map(|worker| &worker.view)
    }

    /// Returns the workers that have not ended, by id.
    pub fn views(&self) -> impl Iterator<Item = &Worker> {
        self.present.values().map(|worker| &worker.view)
    }

    pub fn staying(&self) -> impl Iterator<Item = &Worker> {
        self.views().filter(|worker| worker.state != WorkerState::Leaving)
    }

    pub fn link(&self, id: WorkerId) -> Option<&PeerLink<ToWorkerFrame>> {
        self.present.get(&id)?.link.as_ref()
    }

    pub fn add(&mut self, provider: &str, device: Device) -> Worker {
        self.last_id = self.next_id();
        let view = Worker {
            id: self.last_id,
            state: WorkerState::Pending,
            reason: Some("it is starting".to_owned()),
            departure: None,
            provider: provider.to_owned(),
            host: None,
            pid: None,
            device,
            adapter: None,
            threads: None,
            partition: None,
            parameter_version: None,
            is_main: false,
            transfer: None,
            machine: None,
            stats: WorkerStats::default(),
            created_at: Time::now(),
            ended_at: None,
        };
        let worker = PresentWorker {
            fused_stats: WorkerStats::default(),
            view: view.clone(),
            gpu_uuid: None,
            link: None,
            log: WorkerLog::default(),
            joined_at: None,
            drain_reason: None,
            fingerprint: None,
        };
        self.present.insert(view.id, worker);
        view
    }

    pub fn set_state(&mut self, id: WorkerId, state: WorkerState, reason: Option<String>) -> Option<Worker> {
        let view = &mut self.present.get_mut(&id)?.view;
        view.state = state;
        view.reason = reason;
        Some(view.clone())
    }

    pub fn connect(
        &mut self,
        id: WorkerId,
        hello: WorkerHello,
        link: PeerLink<ToWorkerFrame>,
    ) -> Option<Worker> {
        let worker = self.present.get_mut(&id)?;
        worker.link = Some(link);
        worker.view.host = Some(truncated(hello.host));
        worker.view.pid = hello.pid;
        let reason = if hello.external {
            "its script is on the way to its loop"
        } else {
            "it is fetching the data and warming up"
        };
        self.set_state(id, WorkerState::Pending, Some(reason.to_owned()))
    }

    pub fn handle_ready(
        &mut self,
        id: WorkerId,
        threads: u32,
        gpu: Option<WorkerGpu>,
        fingerprint: Fingerprint,
    ) {
        if let Some(worker) = self.present.get_mut(&id) {
            worker.view.threads = Some(threads);
            (worker.view.adapter, worker.gpu_uuid) =
                gpu.map_or((None, None), |gpu| (Some(truncated(gpu.name)), gpu.uuid));
            worker.fingerprint = Some(fingerprint);
        }
    }

    pub fn set_usage(&mut self, id: WorkerId, usage: &Usage) {
        let Some(PresentWorker { view, gpu_uuid, .. }) = self.present.get_mut(&id) else { return };
        let gpu = usage.gpus.iter().find(|gpu| Some(&gpu.uuid) == gpu_uuid.as_ref());
        // JSON could not store a load that is not a number.
        let share = |load: f64| if load > 0.0 { load.min(1.0) } else { 0.0 };
        view.machine = Some(MachineLoad {
            cpu_load: share(usage.cpu_load),
            memory_bytes: usage.memory_bytes,
            memory_total_bytes: usage.memory_total_bytes,
            gpu_load: gpu.map(|gpu| share(gpu.load)),
            gpu_memory_bytes: gpu.map(|gpu| gpu.memory_bytes),
        });
    }

    /// Returns the number of workers that have warmed up.
    pub fn ready_count(&self) -> usize {
        self.views().filter(|worker| worker.threads.is_some()).count()
    }

    /// Returns the worker's fingerprint the first time that it is called after `handle_ready`.
    pub fn take_fingerprint(&mut self, id: WorkerId) -> Option<Fingerprint> {
        self.present.get_mut(&id)?.fingerprint.take()
    }

    pub fn handle_snapshot(&mut self, snapshot: &GroupSnapshot, now: Instant) {
        for assignment in &snapshot.shard_assignment {
            if let Some(worker) = self.present.get_mut(&assignment.worker_id) {
                worker.view.partition = Some(ShardRange::new(assignment.start, assignment.end));
                worker.joined_at.get_or_insert(now);
            }
        }
    }

    pub fn handle_answer(&mut self, id: WorkerId, answer: &TaskAnswer) {
        if let Some(PresentWorker { view, fused_stats, .. }) = self.present.get_mut(&id) {
            view.stats = answer.stats + *fused_stats;
            view.parameter_version = Some(answer.task.plan.version);
        }
    }

    pub fn add_fused_share(&mut self, id: WorkerId, AnsweredTask { task, busy, .. }: &AnsweredTask) {
        if let Some(PresentWorker { view, fused_stats, .. }) = self.present.get_mut(&id) {
            let share = WorkerStats {
                samples_processed: task.rows() as u64,
                gradient_computations: 1,
                compute_time_ms: busy.as_secs_f64() * 1e3,
                communication_rounds: 1,
                ..WorkerStats::default()
            };
            *fused_stats = *fused_stats + share;
            view.stats = view.stats + share;
            view.parameter_version = Some(task.plan.version);
        }
    }

    /// Returns the workers whose sockets have received bytes since the last call.
    pub fn take_transferring(&self) -> impl Iterator<Item = WorkerId> {
        let has_received =
            |worker: &&PresentWorker| worker.link.as_ref().is_some_and(|link| link.traffic().take_received());
        self.present.values().filter(has_received).map(|worker| worker.view.id)
    }

    /// Shows or clears the reason of each member whose lateness has changed, and returns their views.
    pub fn update_overdue(&mut self, is_overdue: impl Fn(WorkerId) -> bool) -> Vec<Worker> {
        let mut changed = Vec::new();
        for PresentWorker { view, .. } in self.present.values_mut() {
            // An active worker has a reason only while it is late.
            if view.state == WorkerState::Active && is_overdue(view.id) != view.reason.is_some() {
                view.reason =
                    is_overdue(view.id).then(|| "it is late, and gets no shards until it answers".to_owned());
                changed.push(view.clone());
            }
        }
        changed
    }

    pub fn log(&mut self, id: WorkerId, line: String) {
        if let Some(worker) = self.present.get_mut(&id) {
            worker.log.push(line);
        } else if let Some(worker) = self.exiting.get_mut(&id) {
            worker.log.push(line);
        }
    }

    pub fn take_unsaved_logs(&mut self) -> impl Iterator<Item = (WorkerId, Vec<String>)> {
        self.present.iter_mut().filter_map(|(id, worker)| Some((*id, worker.log.take_unsaved()?)))
    }

    pub fn set_main(&mut self, id: WorkerId, is_main: bool) -> Option<Worker> {
        let view = &mut self.present.get_mut(&id)?.view;
        view.is_main = is_main;
        Some(view.clone())
    }

    /// Returns the view when the transfer begins or ends, and once a second in between.
    pub fn set_transfer(&mut self, id: WorkerId, transfer: StateTransfer) -> Option<Worker> {
        let view = &mut self.present.get_mut(&id)?.view;
        let stage = |transfer: StateTransfer| (transfer.is_complete, transfer.seconds as u64);
        let is_news = view.transfer.replace(transfer).map(stage) != Some(stage(transfer));
        if view.state == WorkerState::Pending {
            view.reason = Some("it is receiving the state".to_owned());
        }
        is_news.then(|| view.clone())
    }

    /// Marks a worker as leaving. Returns `None` if it was already.
    pub fn start_draining(&mut self, id: WorkerId, reason: DrainReason) -> Option<Worker> {
        let worker = self.present.get_mut(&id).filter(|worker| worker.view.state != WorkerState::Leaving)?;
        let text = reason.to_string();
        worker.drain_reason = Some(reason);
        self.set_state(id, WorkerState::Leaving, Some(text))
    }

    /// Ends a worker, tells it so if it should exit, and closes its link. If it `is_launched`, its log stays open until
    /// `handle_exit`.
    pub fn remove(
        &mut self,
        id: WorkerId,
        departure: &Departure,
        is_launched: bool,
        now: Instant,
    ) -> Option<DepartedWorker> {
        let PresentWorker { mut view, link, mut log, joined_at, drain_reason, .. } =
            self.present.remove(&id)?;
        let reason = departure.reason(view.reason.take());
        let last_message = match departure {
            // A worker whose arithmetic is at fault would spoil another step if it joined again.
            Departure::Evicted(EvictionReason::NonFinite(_)) => {
                Some(ToWorker::Expelled { reason: reason.clone() })
            }
            _ => departure.goodbye(&reason, is_launched).map(ToWorker::Goodbye),
        };
        if let Some(link) = &link
            && let Some(message) = last_message
        {
            link.send(message);
        }
        view.state = departure.final_state();
        view.reason = Some(reason);
        view.departure = Some(departure.kind());
        view.partition = None;
        view.is_main &= matches!(departure, Departure::RunEnded(_));
        view.ended_at = Some(Time::now());
        let unsaved_log = log.take_unsaved();
        if is_launched {
            self.exiting.insert(
                id,
                ExitingWorker { view: view.clone(), log, departure: departure.clone(), drain_reason },
            );
        }
        let has_lasted = joined_at.is_some_and(|since| now - since >= MIN_HEALTHY_LIFETIME);
        Some(DepartedWorker { view, was_connected: link.is_some(), has_lasted, unsaved_log })
    }

    /// Forgets a worker whose job has exited. The provider may know more than the link did, such as an exit status or the
    /// cluster's reason for a signal.
    pub fn handle_exit(&mut self, id: WorkerId, exit: JobExit) -> ExitedWorker {
        let Some(ExitingWorker { view, mut log, departure, drain_reason }) = self.exiting.remove(&id) else {
            return ExitedWorker::default();
        };
        let is_better_reason = match departure {
            Departure::Disconnected => true,
            Departure::Drained => exit.was_preempted && drain_reason == Some(DrainReason::Signal),
            _ => false,
        };
        let changed_view = is_better_reason.then_some(Worker { reason: Some(exit.reason), ..view });
        ExitedWorker { changed_view, unsaved_log: log.take_unsaved() }
    }
}

#[cfg(test)]
mod tests {
    use shoal_protocol::{DepartureKind, PROTOCOL_VERSION, RunState};
    use shoal_wire::LinkReceiver;

    use super::*;

    const ID: WorkerId = WorkerId(5);

    /// Returns a run's workers, of which one is connected, and that worker's end of its link.
    fn one_connected() -> (Workers, LinkReceiver<ToWorkerFrame>) {
        let mut workers = Workers::new(WorkerId(4));
        assert_eq!(workers.add("process", Device::Cpu).id, ID);
        let hello = WorkerHello {
            protocol: PROTOCOL_VERSION,
            host: "host".to_owned(),
            pid: None,
            device: Device::Cpu,
            worker: Some(ID),
            shares_memory: false,
            external: false,
        };
        let (link, receiver) = PeerLink::open();
        workers.connect(ID, hello, link).unwrap();
        (workers, receiver)
    }

    fn last_message(departure: Departure, is_launched: bool) -> Option<ToWorker> {
        let (mut workers, receiver) = one_connected();
        workers.remove(ID, &departure, is_launched, Instant::now()).unwrap();
        assert!(receiver.closed().is_cancelled() && workers.get(ID).is_none() && workers.has_ever_had(ID));
        receiver.receive().map(|frame| frame.message)
    }

    #[test]
    fn a_worker_is_told_to_exit_unless_it_should_join_again() {
        let run_ended = last_message(Departure::RunEnded(RunState::Completed), false);
        assert!(matches!(run_ended, Some(ToWorker::Goodbye(goodbye)) if goodbye.run_has_ended));
        assert!(
            matches!(last_message(Departure::Killed, false), Some(ToWorker::Goodbye(goodbye)) if !goodbye.run_has_ended)
        );
        assert!(matches!(last_message(Departure::ServerShutdown, true), Some(ToWorker::Goodbye(_))));
        assert!(last_message(Departure::ServerShutdown, false).is_none());
        assert!(
            last_message(Departure::Evicted(EvictionReason::Silent(MIN_HEALTHY_LIFETIME)), false).is_none()
        );
        let non_finite = Departure::Evicted(EvictionReason::NonFinite(ShardRange::new(0, 1)));
        assert!(matches!(last_message(non_finite, false), Some(ToWorker::Expelled { .. })));
    }

    #[test]
    fn a_drained_worker_keeps_its_first_reason() {
        let (mut workers, _receiver) = one_connected();
        assert!(workers.start_draining(ID, DrainReason::WorkerRemoved).is_some());
        assert!(workers.start_draining(ID, DrainReason::Signal).is_none());
        assert_eq!(workers.staying().count(), 0);
        let view = workers.remove(ID, &Departure::Drained, false, Instant::now()).unwrap().view;
        assert_eq!((view.state, view.departure), (WorkerState::Removed, Some(DepartureKind::Drained)));
        assert_eq!(view.reason.unwrap(), "it was removed on request");
    }

    #[test]
    fn a_jobs_exit_explains_a_closed_link_or_a_preemption_and_nothing_else() {
        for (departure, was_preempted, is_explained) in [
            (Departure::Disconnected, false, true),
            (Departure::Drained, true, true),
            (Departure::Drained, false, false),
            (Departure::Killed, true, false),
        ] {
            let (mut workers, _receiver) = one_connected();
            workers.start_draining(ID, DrainReason::Signal);
            workers.remove(ID, &departure, true, Instant::now());
            workers.log(ID, "its last line".to_owned());
            let exited =
                workers.handle_exit(ID, JobExit { reason: "exit status 9".to_owned(), was_preempted });
            assert_eq!(
                exited.changed_view.and_then(|view| view.reason).is_some(),
                is_explained,
                "{departure:?}"
            );
            assert_eq!(exited.unsaved_log.unwrap(), ["its last line"]);
        }
    }

    #[test]
    fn a_log_keeps_its_latest_lines_and_is_saved_only_when_it_has_changed() {
        let (mut workers, _receiver) = one_connected();
        (0..MAX_LOG_LINES + 5).for_each(|line| workers.log(ID, line.to_string()));
        let (_, lines) = workers.take_unsaved_logs().next().unwrap();
        assert_eq!((lines.len(), lines[0].as_str()), (MAX_LOG_LINES, "5"));
        assert!(workers.take_unsaved_logs().next().is_none());
    }

    #[test]
    fn lateness_is_reported_when_it_begins_and_when_it_ends() {
        let (mut workers, _receiver) = one_connected();
        workers.set_state(ID, WorkerState::Active, None);
        let reports =
            [false, true, true, false].map(|is_overdue| workers.update_overdue(|_| is_overdue).len());
        assert_eq!(reports, [0, 1, 0, 1]);
    }
}
