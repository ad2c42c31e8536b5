//! Connects a worker's link to a socket while its tensors stay in shared memory. `shoal_buffers::shared_memory` has
//! the rules of who may touch which slot.

use std::{io, path::Path, time::Duration};

use parking_lot::Mutex;
use shoal_buffers::{
    BufferPool, FromWorkerFrame, ToWorkerFrame,
    shared_memory::{GuestEnd, HostEnd},
};
use shoal_protocol::SharedMemory;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{
    framing::invalid_data,
    link::{Link, WorkerLink},
    socket::forward_encoded,
};

/// A script's gradient may be very large, and the server should not hold a blank copy of it for each worker. Beyond this
/// many blocks, it crosses the socket.
const MAX_GRANTED_TO_SCRIPT: usize = 64;
/// A process that was killed has exited this long after its socket has closed.
const EXIT_TIME: Duration = Duration::from_secs(1);

/// Works like `forward` on the server's side. `pool` must be the one that was shared. `script` is the worker's process id,
/// if it is a script.
pub async fn forward_as_host(
    socket: impl AsyncRead + AsyncWrite,
    link: WorkerLink,
    pool: &BufferPool,
    script: Option<u32>,
) -> io::Result<()> {
    let max_granted = if script.is_some() { MAX_GRANTED_TO_SCRIPT } else { usize::MAX };
    let host = Mutex::new(HostEnd::new(pool.clone(), max_granted));
    let encode = |frame| host.lock().encode(frame);
    let decode = |frame| host.lock().decode(frame).map_err(invalid_data);
    let outcome = forward_encoded(socket, link, pool, encode, decode).await;
    // A script that has lost its link still takes the step whose sum it was lent.
    if let Some(pid) = script
        && host.lock().has_loans()
    {
        tokio::time::sleep(EXIT_TIME).await;
        if Path::new(&format!("/proc/{pid}/exe")).exists() {
            host.lock().abandon_loans();
        }
    }
    outcome
}

/// Works like `forward` on the worker's side. The worker must take its gradients' buffers from `pool`.
pub async fn forward_as_guest(
    socket: impl AsyncRead + AsyncWrite,
    link: Link<ToWorkerFrame, FromWorkerFrame>,
    pool: &BufferPool,
    memory: &SharedMemory,
) -> io::Result<()> {
    let guest = GuestEnd::open(memory, pool.clone());
    let encode = |frame| guest.encode(frame);
    let decode = |frame| guest.decode(frame).map_err(invalid_data);
    forward_encoded(socket, link, pool, encode, decode).await
}
