//! Routes the inputs that expect a reply: commands, queries and joins.

use shoal_protocol::{Step, Worker, check_pace};

use super::Driver;
use crate::{
    Error,
    run::{
        inbox::{Command, Join, Query, Reply, Until},
        live_run::has_model_already,
    },
};

impl Driver {
    pub(super) fn handle_command(&mut self, command: Command, reply: Reply<Option<Worker>>) {
        let outcome = self.run.context.check_not_closing().and_then(|()| self.apply_command(command));
        if outcome.is_ok() {
            let intent = self.run.recorder.intent_mut();
            self.supervisor.write_intent(intent);
            self.lifecycle.write_intent(intent);
            self.run.recorder.store_view_and_intent();
        }
        self.supervisor.request_vacancy_check();
        self.settle();
        reply.send(outcome).ok();
    }

    fn apply_command(&mut self, command: Command) -> Result<Option<Worker>, Error> {
        let Self { run, supervisor, lifecycle, .. } = self;
        if lifecycle.is_ending() && !matches!(command, Command::Stop(_)) {
            return Err(Error::Ended(run.handle.id().clone()));
        }
        match command {
            Command::Pause => lifecycle.set_paused(true),
            Command::Resume(until) => {
                let view = run.recorder.run();
                let current = run.engine.last_certain_step();
                let pause_at = next_pause(until, current, view.pause_at_step, view.spec.pause_at_step)?;
                run.recorder.run_mut().pause_at_step = pause_at;
                lifecycle.set_paused(false);
                supervisor.reset_backoff();
                run.engine.accept_losses(run.now);
            }
            Command::SetPace(steps_per_second) => {
                check_pace(steps_per_second)?;
                run.recorder.run_mut().max_steps_per_second = steps_per_second;
                run.recorder.forget_speed();
            }
            Command::Edit(edit) => run.recorder.run_mut().apply(edit)?,
            Command::Stop(by) => {
                if !lifecycle.is_ending() {
                    run.recorder.run_mut().stopped_by.get_or_insert(by);
                }
                lifecycle.request_stop(run.now);
                run.engine.accept_losses(run.now);
            }
            Command::Scale(workers) => supervisor.scale(run, workers)?,
            Command::AddWorker { provider, device } => {
                return supervisor.add_worker(run, provider, device).map(Some);
            }
            Command::RemoveWorker { worker, force } => supervisor.remove_worker(run, worker, force)?,
            Command::RemoveServer { server, force } => supervisor.remove_server(run, server, force)?,
            Command::SupplyModel(model) => {
                if !run.awaits_model() {
                    return Err(has_model_already());
                }
                run.supply_model(model, supervisor.local_workers())?;
            }
        }
        Ok(None)
    }

    pub(super) fn handle_query(&mut self, query: Query) {
        let Self { run, supervisor, .. } = self;
        // A reply fails only if the request was dropped.
        match query {
            Query::Workers(reply) => drop(reply.send(Ok(supervisor.workers().cloned().collect()))),
            Query::Servers(reply) => drop(reply.send(Ok(supervisor.servers(&run.engine)))),
            Query::Timeline(reply) => {
                drop(reply.send(Ok(run.recorder.timeline(supervisor.workers(), &run.engine, false))))
            }
            Query::TimeSpent(reply) => drop(reply.send(Ok(run.recorder.intent().time_spent))),
            Query::LinkClosed(role, reply) => drop(reply.send(Ok(supervisor.link_closed(role)))),
            Query::Blocks(reply) => drop(self.block_queries.insert(run.engine.describe_blocks(), reply)),
        }
    }

    /// If the request was dropped, so is the connection in its reply, and the run then learns that the link has closed.
    pub(super) fn handle_join(&mut self, join: Join) {
        let Self { run, supervisor, .. } = self;
        match join {
            Join::RedeemTicket(ticket, reply) => drop(reply.send(supervisor.redeem_ticket(run, &ticket))),
            Join::Worker(hello, transport, reply) => {
                drop(reply.send(supervisor.connect_worker(run, hello, transport)))
            }
            Join::Server(hello, reply) => drop(reply.send(supervisor.connect_server(run, hello))),
        }
    }
}

/// Returns the step at which a run that is resumed at `current` pauses next.
fn next_pause(
    until: Until,
    current: Step,
    in_force: Option<Step>,
    in_spec: Option<Step>,
) -> Result<Option<Step>, Error> {
    match until {
        Until::Step(until) if until < current => {
            Err(Error::Conflict(format!("until_step: the run is at step {current}, which is past {until}")))
        }
        Until::Step(until) => Ok(Some(until)),
        Until::SpecsPause => Ok(in_force.filter(|step| *step > current && in_force == in_spec)),
        Until::End => Ok(None),
    }
}
