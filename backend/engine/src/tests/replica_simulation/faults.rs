//! What goes wrong in a simulated run.

use std::{mem, time::Duration};

use shoal_protocol::{Cause, Incarnation};

use super::{
    mesh::Mishap,
    world::{SimEvent, World, start_engine},
};
use crate::{ResumePoint, tests::toy_job::MILLISECOND};

impl World {
    pub fn inject_fault(&mut self) {
        let Some(faults_left) = self.faults_left.checked_sub(1) else { return };
        self.faults_left = faults_left;
        self.schedule_within(25 * MILLISECOND, SimEvent::Fault);
        let main = self.invariants.main.filter(|_| self.rng.u8(..3) == 0);
        let Some(worker) = main.or_else(|| self.rng.choice(self.processes.keys().copied())) else {
            return self.start_replica();
        };
        // Most delays are short, and some pass each of the engine's deadlines.
        let delay =
            Duration::from_millis([20, 20, 500, 3000, 30_000][self.rng.usize(..5)]).mul_f32(self.rng.f32());
        let fault = self.rng.u8(..23);
        self.log(|| format!("fault {fault} of {worker}, for {delay:?}"));
        let process = self.processes.get_mut(&worker).expect("main is connected");
        match fault {
            0..2 => {
                self.remove_process(worker);
                self.invariants.forget(worker);
                self.engine.handle_worker_lost(worker, Cause::Failure, self.now);
            }
            2 => self.engine.drain_worker(worker, self.now),
            3..5 => process.busy_until = self.now + delay,
            5 => process.frozen_until = self.now + delay,
            6 if self.invariants.allows_drift && process.replica.is_in_step() => {
                process.replica.weight += 0.5;
                self.invariants.has_drifted = true;
            }
            7 => self.restart_server(),
            8 => drop(self.engine.save(self.now)),
            9 => {
                self.engine.set_hold(Some(self.engine.position().step), self.now);
                self.schedule_within(delay, SimEvent::HoldEnds);
            }
            10 => {
                let process = self.remove_process(worker).expect("it is connected");
                self.invariants.forget(worker);
                self.engine.handle_worker_lost(worker, Cause::Failure, self.now);
                self.reconnect(process);
            }
            11..14 => {
                let peer = self.rng.choice(self.processes.keys().copied()).expect("there is one");
                self.break_link(worker, peer, delay.min(Duration::from_secs(3)));
            }
            14 => self.mesh.mishap = Some(if self.rng.bool() { Mishap::Malformed } else { Mishap::Lost }),
            15..17 => process.replica.revises = true,
            17 => process.network.rate /= 4.0,
            _ => self.start_replica(),
        }
    }

    /// The server loses its latest steps and any state that no checkpoint has. Most replicas outlive it.
    fn restart_server(&mut self) {
        self.restart_store();
        let history = self.invariants.lose_steps(self.rng.usize(..4), self.saved.header.position.step);
        self.script.config.incarnation = Incarnation(self.script.config.incarnation.0 + 1000);
        let start = ResumePoint { history, ..ResumePoint::default() };
        let holders = self.processes.values().filter(|process| process.replica.held.is_some()).count() as u32;
        self.engine = start_engine(
            &self.script,
            &self.saved,
            holders,
            start,
            !self.invariants.is_irreproducible,
            self.now,
        );
        for process in mem::take(&mut self.processes).into_values() {
            if self.rng.u8(..5) > 0 {
                self.reconnect(process);
            }
        }
    }
}
