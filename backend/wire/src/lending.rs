//! The link between the server and a worker that is lent to it. It carries a few short messages, and heartbeats.

use std::io;

use serde::{Serialize, de::DeserializeOwned};
use shoal_buffers::{Buffer, BufferPool};
use shoal_protocol::LendWelcome;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::mpsc::UnboundedReceiver,
    time::timeout,
};

use crate::framing::{read_frame_within, write_message};

const MAX_MESSAGE_BYTES: u32 = 1 << 16;

/// Works like `exchange`, after it has sent the welcome.
pub async fn welcome_and_exchange<In: DeserializeOwned>(
    mut socket: impl AsyncRead + AsyncWrite + Unpin,
    welcome: LendWelcome,
    outgoing: UnboundedReceiver<impl Serialize>,
    on_message: impl FnMut(In),
) -> io::Result<()> {
    write_message(&mut socket, welcome).await?;
    exchange(socket, welcome, outgoing, on_message).await
}

/// Sends and receives messages, until the socket closes or falls silent, or `outgoing` is closed.
pub async fn exchange<In: DeserializeOwned>(
    socket: impl AsyncRead + AsyncWrite,
    LendWelcome { heartbeat, eviction }: LendWelcome,
    mut outgoing: UnboundedReceiver<impl Serialize>,
    mut on_message: impl FnMut(In),
) -> io::Result<()> {
    let (mut reader, mut writer) = tokio::io::split(socket);
    // `None` is a heartbeat.
    let writing = async {
        loop {
            match timeout(heartbeat, outgoing.recv()).await {
                Ok(None) => return Ok(()),
                next => write_message(&mut writer, next.unwrap_or_default()).await?,
            }
        }
    };
    let reading = async {
        let no_tensors = BufferPool::with_capacity(0, 0);
        loop {
            let frame = read_frame_within::<Option<In>, Buffer>(&mut reader, &no_tensors, MAX_MESSAGE_BYTES);
            timeout(eviction, frame).await??.message.into_iter().for_each(&mut on_message);
        }
    };
    tokio::select! {
        outcome = writing => outcome,
        outcome = reading => outcome,
    }
}
