//! The routes on which workers and parameter servers connect. Each link begins as an HTTP upgrade, and then carries
//! frames or heartbeats.

use axum::{
    Extension, Json, RequestExt,
    extract::{Request, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, de::DeserializeOwned};
use shoal_control::{Connection, Control, Error, Transport};
use shoal_protocol::{
    Admission, HeartbeatHello, Incarnation, LendHello, PROTOCOL_VERSION, ParamServerHello, Role, RunId,
    ServerId, WorkerHello, WorkerId,
};
use shoal_wire::{Heartbeat, accept::PendingUpgrade};

use crate::{
    auth::{Caller, Concerns, Credential},
    extract::{Path, Query},
    problem::Problem,
    state::ControlState,
};

/// The one field of a hello that every version of the protocol has.
#[derive(Deserialize)]
struct HelloVersion {
    protocol: u32,
}

/// The link closes when the caller's token ends.
async fn take_upgrade(mut request: Request) -> Result<PendingUpgrade, Problem> {
    let caller: Caller = request.extract_parts().await?;
    let upgrade = PendingUpgrade::from_request(request)
        .map_err(|error| Problem::new(StatusCode::UPGRADE_REQUIRED, error))?;
    Ok(upgrade.until(async move {
        caller.ended().await;
    }))
}

/// Has the audit log record a process that was started by hand.
fn audited_if(is_manual: bool, response: Response) -> Response {
    (is_manual.then(|| Extension(Concerns::default())), response).into_response()
}

/// Checks the protocol version, and passes the hello in the request's query to `connect`.
async fn accept_hello<Hello: DeserializeOwned, Admitted>(
    request: Request,
    connect: impl AsyncFnOnce(Hello) -> Result<Admitted, Error>,
) -> Result<(PendingUpgrade, Admitted), Problem> {
    let Query(HelloVersion { protocol }) = Query::from_uri(request.uri())?;
    if protocol != PROTOCOL_VERSION {
        let versions =
            format!("this process speaks protocol {protocol}, and the server protocol {PROTOCOL_VERSION}");
        return Err(Problem::new(
            StatusCode::BAD_REQUEST,
            format!("{versions}; run the same release on both"),
        ));
    }
    let Query(hello) = Query::from_uri(request.uri())?;
    let upgrade = take_upgrade(request).await?;
    let admitted = connect(hello).await.map_err(|error| match error {
        // Unlike a 409, a 410 tells the joining process not to try again.
        Error::Ended(_) => Problem::new(StatusCode::GONE, error),
        other => other.into(),
    })?;
    Ok((upgrade, admitted))
}

/// Exchanges a launch ticket, once, for the id of the launched process and the run's ticket.
pub async fn admission(
    State(control): ControlState,
    Path(id): Path<RunId>,
    caller: Caller,
) -> Result<Json<Admission>, Problem> {
    let ticket =
        if let Credential::Launch(ticket) = caller.credential() { ticket.clone() } else { Vec::new() };
    match async { control.runs.live(&id).await?.redeem_launch_ticket(ticket).await }.await {
        Ok(Some(admission)) => Ok(Json(admission)),
        Err(error @ Error::JobNotStarted) => Err(error.into()),
        _ => Err(Problem::new(
            StatusCode::UNAUTHORIZED,
            "this launch's ticket is used, expired or not this server's",
        )),
    }
}

/// Connects a worker to its run.
pub async fn worker(
    State(control): ControlState,
    Path(id): Path<RunId>,
    request: Request,
) -> Result<Response, Problem> {
    let connect = async move |hello: WorkerHello| {
        Ok((
            hello.pid,
            hello.worker.is_none(),
            control.runs.live(&id).await?.connect_worker(hello, Transport::Socket).await?,
        ))
    };
    let (upgrade, (pid, is_manual, Connection { welcome, link, buffers, traffic })) =
        accept_hello(request, connect).await?;
    Ok(audited_if(is_manual, upgrade.accept_worker(pid, welcome, link, buffers, traffic)))
}

/// Connects a parameter server to its run.
pub async fn server(
    State(control): ControlState,
    Path(id): Path<RunId>,
    request: Request,
) -> Result<Response, Problem> {
    let connect = async move |hello: ParamServerHello| {
        Ok((hello.server.is_none(), control.runs.live(&id).await?.connect_server(hello).await?))
    };
    let (upgrade, (is_manual, Connection { welcome, link, buffers, traffic })) =
        accept_hello(request, connect).await?;
    Ok(audited_if(is_manual, upgrade.accept_param_server(welcome, link, buffers, traffic)))
}

/// Lends a worker to the server, which then has it join one run after another.
pub async fn lend(
    State(control): ControlState,
    caller: Caller,
    request: Request,
) -> Result<Response, Problem> {
    let owner = caller.actor()?.name;
    let lent = control.lent.clone();
    let (upgrade, hello) =
        accept_hello(request, async move |hello: LendHello| lent.check_room().map(|()| hello)).await?;
    let serve = async move |socket| {
        control
            .closing()
            .run_until_cancelled(control.lent.serve(hello, owner, socket))
            .await
            .unwrap_or(Ok(()))
    };
    Ok(audited_if(true, upgrade.accept(serve)))
}

pub async fn worker_heartbeat(
    State(control): ControlState,
    Path(id): Path<RunId>,
    Query(hello): Query<HeartbeatHello>,
    request: Request,
) -> Result<Response, Problem> {
    echo_heartbeats(&control, &id, Role::Worker(WorkerId(hello.id)), hello.incarnation, request).await
}

pub async fn server_heartbeat(
    State(control): ControlState,
    Path(id): Path<RunId>,
    Query(hello): Query<HeartbeatHello>,
    request: Request,
) -> Result<Response, Problem> {
    echo_heartbeats(&control, &id, Role::Server(ServerId(hello.id)), hello.incarnation, request).await
}

/// Reports each heartbeat byte to the run and sends it back, so that both ends know that the other is alive.
async fn echo_heartbeats(
    control: &Control,
    id: &RunId,
    role: Role,
    incarnation: Incarnation,
    request: Request,
) -> Result<Response, Problem> {
    let upgrade = take_upgrade(request).await?;
    let heartbeats = control.runs.live(id).await?.connect_heartbeats(role, incarnation).await?;
    Ok(upgrade.accept(async move |mut socket| {
        let echo = async {
            loop {
                Heartbeat::echo(&mut socket, |heartbeat| heartbeats.report(heartbeat)).await?;
            }
        };
        heartbeats.ended.run_until_cancelled(echo).await.unwrap_or(Ok(()))
    }))
}
