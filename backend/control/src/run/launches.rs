//! What providers have been asked to start: how far each job has come, and its one-time ticket.

use shoal_protocol::{Admission, Role, ServerId, WorkerId, WorkerState};
use tokio::sync::oneshot;

use super::{driver::Driver, inbox::Input, pools::PoolKey, roster::clipped};
use crate::{Error, Exit, Launch, Progress, Stop};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Its ticket, which others may read in the engine, does not work yet.
    Queued,
    Started,
    /// Its ticket is used.
    Admitted,
}

impl Driver<'_> {
    fn ticket(&self, role: Role) -> String {
        self.control.keys.launch_ticket(&self.recorder.run, self.handle.incarnation(), role)
    }

    pub fn start(
        &mut self,
        PoolKey { provider, device }: &PoolKey,
        role: Role,
        stop: oneshot::Receiver<Stop>,
    ) {
        let stage = if self.control.is_local(provider) { Stage::Started } else { Stage::Queued };
        self.launches.insert(role, stage);
        let launch =
            Launch { run: self.handle.clone(), role, device: *device, ticket: self.ticket(role), stop };
        let (run, running) =
            (self.handle.clone(), self.control.providers.get(provider).map(|it| it.run(launch)));
        self.control.tasks.spawn(async move {
            let exit = match running {
                Some(running) => running.await,
                None => "this server has no such provider".to_owned().into(),
            };
            run.send(Input::Exited(role, Exit { how: clipped(exit.how), ..exit }));
        });
    }

    pub fn progressed(&mut self, role: Role, progress: Progress) {
        let (stage, reason) = match (progress, role) {
            (Progress::Queued(reason), _) => (Stage::Queued, clipped(reason)),
            (Progress::Started(reason), _) => (Stage::Started, clipped(reason)),
            (Progress::Expiring(reason), Role::Worker(worker)) => return self.drain(worker, &reason),
            (Progress::Expiring(reason), Role::Server(server)) => return self.drain_server(server, &reason),
        };
        let Some(known) = self.launches.get_mut(&role).filter(|known| **known != Stage::Admitted) else {
            return;
        };
        *known = stage;
        match role {
            Role::Worker(worker) => self.show(worker, WorkerState::Pending, Some(&reason)),
            Role::Server(server) => self.show_pending_server(server, reason),
        }
    }

    /// A job that waits in a queue is not late.
    pub fn excuse_queued(&mut self) {
        for (role, _) in self.launches.iter().filter(|(_, stage)| **stage == Stage::Queued) {
            match *role {
                Role::Worker(worker) => self.engine.coordinator.heartbeat(worker),
                Role::Server(server) => self.servers.heartbeat(server),
            }
        }
    }

    /// None if this is not the unused ticket of a job that is still wanted.
    pub fn admit(&mut self, presented: &[u8]) -> Result<Option<Admission>, Error> {
        let found = self.launches.iter().find(|(role, _)| crate::keys::is(presented, &self.ticket(**role)));
        match found.map(|(role, stage)| (*role, *stage)) {
            Some((_, Stage::Queued)) => {
                Err(Error::Conflict("its job has not been seen to start yet".to_owned()))
            }
            Some((role @ (Role::Worker(WorkerId(id)) | Role::Server(ServerId(id))), Stage::Started)) => {
                self.launches.insert(role, Stage::Admitted);
                Ok(Some(Admission { id, ticket: self.control.keys.ticket(&self.recorder.run) }))
            }
            _ => Ok(None),
        }
    }
}
