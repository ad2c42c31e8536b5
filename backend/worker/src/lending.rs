//! A worker that is lent to the server, and works for whichever run the server gives it, one after another.

use std::time::Duration;

use shoal_protocol::{
    LendHello, LendWelcome, LentWorkEnded, PROTOCOL_VERSION, RunId, ToLentWorker, WorkerId,
};
use shoal_wire::{
    dial::{Endpoint, Error, Socket},
    lending::exchange,
    session::{Rejoining, Session},
};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio_util::sync::CancellationToken;

use crate::WorkerProcess;

pub struct Lender {
    pub server: Endpoint,
    pub worker: WorkerProcess,
    pub reconnect_for: Duration,
    /// Cancelling this makes the worker leave its run at the next step boundary, and then the server.
    pub drain: CancellationToken,
}

impl Lender {
    /// Returns once the worker has drained, or fails if the server refuses it or stays away.
    pub async fn run(&self) -> Result<(), Error> {
        let hello = LendHello {
            protocol: PROTOCOL_VERSION,
            host: shoal_hardware::host_name(),
            pid: std::process::id(),
            device: self.worker.device,
        };
        let mut rejoining = Rejoining::new(self.reconnect_for);
        while let Some(opened) = self.drain.run_until_cancelled(self.server.join("lend", &hello)).await {
            let error = match opened {
                Ok((welcome, socket)) => {
                    tracing::info!(
                        "lent to {}, which has it join a run whose provider is `shared`",
                        self.server.base()
                    );
                    self.follow_orders(welcome, socket).await;
                    rejoining.record_loss();
                    Error::Disconnected
                }
                Err(error) => error,
            };
            if !self.drain.is_cancelled() {
                self.drain.run_until_cancelled(rejoining.wait(error)).await.transpose()?;
            }
        }
        Ok(())
    }

    /// Returns when the link is lost, or the worker has drained.
    async fn follow_orders(&self, welcome: LendWelcome, socket: Socket) {
        let (reports, outgoing) = unbounded_channel();
        let (incoming, mut orders) = unbounded_channel();
        let working = async {
            while let Some(Some(order)) = self.drain.run_until_cancelled(orders.recv()).await {
                if let ToLentWorker::Join(run, id) = order {
                    let ended = self.work_for(run, id, &mut orders).await;
                    if !self.drain.is_cancelled() {
                        reports.send(ended).ok();
                    }
                }
            }
        };
        tokio::select! {
            () = working => {}
            _ = exchange(socket, welcome, outgoing, |order| drop(incoming.send(order))) => {}
        }
    }

    async fn work_for(
        &self,
        run: RunId,
        id: WorkerId,
        orders: &mut UnboundedReceiver<ToLentWorker>,
    ) -> LentWorkEnded {
        let session = Session {
            server: self.server.clone(),
            run,
            launched_as: Some(id.0),
            reconnect_for: Duration::ZERO,
            drain: self.drain.clone(),
        };
        let (reason, has_failed) = tokio::select! {
            outcome = session.run(&self.worker) => match outcome {
                Ok(end) => (end.to_string(), false),
                Err(error) => (error.to_string(), !matches!(error, crate::Error::Network(_))),
            },
            _ = orders.recv() => ("the server has taken it out of the run".to_owned(), false),
        };
        tracing::info!("left the run {}: {reason}", session.run);
        LentWorkEnded { reason, has_failed }
    }
}
