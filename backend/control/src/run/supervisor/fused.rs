//! Starts a run's fused trainer when its first thread worker connects.

use shoal_buffers::FusedOrder;
use shoal_coordinator::Trainer;
use shoal_protocol::{Device, NoticeKind, WorkerWelcome};
use shoal_worker::{
    DataFiles,
    compute::{FusedSetup, FusedThread},
};

use crate::{
    models::Model,
    run::{inbox::Input, live_run::LiveRun},
};

#[derive(Default)]
pub struct FusedTrainerLink {
    thread: Option<FusedThread>,
}

impl FusedTrainerLink {
    /// Lets the trainer stand for this thread worker, if the run's spec allows fused steps.
    pub fn add_worker(&mut self, run: &mut LiveRun, welcome: &WorkerWelcome) {
        let spec = &welcome.spec;
        let Model::Builtin { card, network, .. } = &run.plan.model else { return };
        if !spec.allows_fused_steps() || welcome.device != Device::Cpu {
            return;
        }
        if self.thread.is_none() {
            let setup = FusedSetup {
                spec: spec.clone(),
                card: (**card).clone(),
                network: network.clone(),
                files: DataFiles::in_state_dir(run.context.store.folder.root(), welcome),
                pool: run.buffers.clone(),
            };
            let inbox = run.handle.inbox().clone();
            match FusedThread::start(setup, move |report| inbox.send(Input::Fused(report))) {
                Ok(thread) => self.thread = Some(thread),
                Err(error) => {
                    return run.recorder.warn(
                        NoticeKind::Other,
                        format!("the thread for fused steps did not start: {error}"),
                    );
                }
            }
        }
        if !welcome.cpus.is_empty() {
            self.send(FusedOrder::Place(welcome.worker, welcome.cpus.clone()));
        }
        run.engine.allow_fused_steps(welcome.worker, Trainer::Threads);
    }

    pub fn send(&self, order: FusedOrder) {
        self.thread.as_ref().expect("the engine fuses only the steps of workers that were added").send(order);
    }
}
