//! Connects one end of a link to a socket.

use std::{borrow::Borrow, io, iter, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use shoal_buffers::{Buffer, BufferPool, Frame};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};

use crate::{
    framing::{USUAL_HEADER_BYTES, read_frame, write_frames},
    link::Link,
};

/// How long a closed link waits for its last frames to be read. Closing a socket that has unread input resets it, and
/// a reset can destroy a goodbye that is still on its way.
const LINGER: Duration = Duration::from_secs(2);
/// More frames in one write would save system calls, but an urgent block cannot overtake those being written.
const FRAMES_PER_WRITE: usize = 16;

/// Forwards the socket's frames to the link's sender, and the link's queued frames to the socket, until either side
/// closes. Incoming tensors are read into buffers from `pool`.
pub async fn forward<InMessage, InTensor, OutMessage, OutTensor>(
    socket: impl AsyncRead + AsyncWrite,
    link: Link<Frame<InMessage, InTensor>, Frame<OutMessage, OutTensor>>,
    pool: &BufferPool,
) -> io::Result<()>
where
    InMessage: DeserializeOwned,
    InTensor: From<Buffer>,
    OutMessage: Serialize,
    OutTensor: Borrow<Buffer>,
{
    forward_encoded(socket, link, pool, |frame| frame, Ok).await
}

/// Works like `forward`, but passes outgoing frames through `encode` and incoming ones through `decode`.
pub(crate) async fn forward_encoded<In, Out, InMessage, InTensor, OutMessage, OutTensor>(
    socket: impl AsyncRead + AsyncWrite,
    link: Link<In, Out>,
    pool: &BufferPool,
    encode: impl Fn(Out) -> Frame<OutMessage, OutTensor>,
    decode: impl Fn(Frame<InMessage, InTensor>) -> io::Result<In>,
) -> io::Result<()>
where
    InMessage: DeserializeOwned,
    InTensor: From<Buffer>,
    OutMessage: Serialize,
    OutTensor: Borrow<Buffer>,
{
    let (reader, mut writer) = tokio::io::split(socket);
    // The buffer is small, so that reads of tensors bypass it.
    let mut reader = BufReader::with_capacity(8 * USUAL_HEADER_BYTES, reader);
    let receiving = async {
        loop {
            match read_frame(&mut reader, pool).await {
                Ok(frame) => link.sender.send(decode(frame)?),
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    };
    let sending = async {
        while let Some(first) = link.receiver.receive_async().await {
            let queued = iter::once(first).chain(iter::from_fn(|| link.receiver.try_receive()));
            let frames = queued.take(FRAMES_PER_WRITE).map(&encode).collect();
            // A write fails when the socket has closed, which the reader reports after the last frame.
            if write_frames(&mut writer, frames).await.is_err() {
                break;
            }
        }
        writer.shutdown().await.ok();
        std::future::pending().await
    };
    let lingering = async {
        link.receiver.closed().cancelled().await;
        tokio::time::sleep(LINGER).await;
        Ok(())
    };
    tokio::select! {
        biased;
        outcome = sending => outcome,
        outcome = receiving => outcome,
        outcome = lingering => outcome,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::link::channel;

    #[tokio::test]
    async fn frames_cross_whole_and_then_the_link_closes() {
        let pool = BufferPool::with_capacity(1000, 0);
        let (near, far) = tokio::io::duplex(64);
        let [(sender, outgoing), (unused, _), (incoming, receiver), (_idle, nothing)] =
            [(); 4].map(|()| channel::<Frame<String, Buffer>>());
        sender.send(Frame { message: "first".to_owned(), tensors: vec![pool.copy(&[1.5; 1000])] });
        sender.send("last".to_owned().into());
        drop(sender);

        let (near, far) = tokio::join!(
            forward(near, Link { sender: unused, receiver: outgoing }, &pool),
            forward(far, Link { sender: incoming, receiver: nothing }, &pool)
        );
        assert!(near.is_ok() && far.is_ok());
        assert_eq!(*receiver.receive().unwrap().tensors[0], [1.5; 1000]);
        assert_eq!(receiver.receive().unwrap().message, "last");
        assert!(receiver.receive().is_none());
    }
}
