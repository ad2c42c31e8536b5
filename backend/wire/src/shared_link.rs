//! Connects a worker's link to a socket while its tensors stay in shared memory. `shoal_buffers::shared_memory` has
//! the rules of who may touch which slot.

use std::io;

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

/// Works like `forward` on the server's side. `pool` must be the one that was shared.
pub async fn forward_as_host(
    socket: impl AsyncRead + AsyncWrite,
    link: WorkerLink,
    pool: &BufferPool,
    max_granted: usize,
) -> io::Result<()> {
    let host = Mutex::new(HostEnd::new(pool.clone(), max_granted));
    let encode = |frame| host.lock().encode(frame);
    let decode = |frame| host.lock().decode(frame).map_err(invalid_data);
    forward_encoded(socket, link, pool, encode, decode).await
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
