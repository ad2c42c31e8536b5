//! Workers' links: an HTTP upgrade on the server's own port, and then frames or heartbeats.

use std::io;

use axum::{
    extract::{Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use shoal_control::{Connection, Error};
use shoal_protocol::{HeartbeatHello, Hello, PROTOCOL_VERSION, RunId, Welcome};
use shoal_wire::{Buffer, Frame, UPGRADE, bridge};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    Problem, Shared,
    extract::{Path, Query},
};

/// The one part of a hello that every version of the protocol keeps.
#[derive(Deserialize)]
pub struct Version {
    protocol: u32,
}

fn upgrade_of(mut request: Request) -> Result<OnUpgrade, Problem> {
    let asked = request.headers().get(header::UPGRADE).is_some_and(|to| to == UPGRADE);
    let upgrade = request.extensions_mut().remove::<OnUpgrade>().filter(|_| asked);
    upgrade.ok_or_else(|| {
        Problem::new(StatusCode::UPGRADE_REQUIRED, format!("the request must upgrade to {UPGRADE}"))
    })
}

fn switch<Talk>(upgrade: OnUpgrade, talk: impl FnOnce(TokioIo<Upgraded>) -> Talk + Send + 'static) -> Response
where
    Talk: Future<Output = io::Result<()>> + Send,
{
    tokio::spawn(async move {
        if let Ok(socket) = upgrade.await
            && let Err(error) = talk(TokioIo::new(socket)).await
            && error.kind() == io::ErrorKind::InvalidData
        {
            tracing::warn!("a worker's link was closed: {error}");
        }
    });
    (StatusCode::SWITCHING_PROTOCOLS, [(header::CONNECTION, "upgrade"), (header::UPGRADE, UPGRADE)])
        .into_response()
}

pub async fn link(
    State(control): Shared,
    Path(id): Path<RunId>,
    Query(Version { protocol }): Query<Version>,
    hello: Result<Query<Hello>, Problem>,
    request: Request,
) -> Result<Response, Problem> {
    if protocol != PROTOCOL_VERSION {
        let versions =
            format!("the worker speaks protocol {protocol}, and the server protocol {PROTOCOL_VERSION}");
        return Err(Problem::new(
            StatusCode::BAD_REQUEST,
            format!("{versions}; run the same release on both"),
        ));
    }
    let (Query(hello), upgrade) = (hello?, upgrade_of(request)?);
    let connection = async { control.live(&id).await?.connect(hello, true).await };
    let Connection { welcome, link, pool } = connection.await.map_err(|error| match error {
        // Unlike a 409, this tells a worker not to try again.
        Error::Ended(_) => Problem::new(StatusCode::GONE, error),
        other => other.into(),
    })?;
    Ok(switch(upgrade, async move |mut socket| {
        Frame::<Welcome, Buffer>::from(welcome).write(&mut socket).await?;
        bridge(socket, link, &pool).await
    }))
}

pub async fn heartbeat(
    State(control): Shared,
    Path(id): Path<RunId>,
    Query(hello): Query<HeartbeatHello>,
    request: Request,
) -> Result<Response, Problem> {
    let (upgrade, pulse) = (upgrade_of(request)?, control.live(&id).await?.pulse(hello).await?);
    Ok(switch(upgrade, async move |mut socket| {
        let echo = async {
            loop {
                let byte = socket.read_u8().await?;
                pulse.beat();
                socket.write_u8(byte).await?;
                socket.flush().await?;
            }
        };
        pulse.ended.run_until_cancelled(echo).await.unwrap_or(Ok(()))
    }))
}
