//! Carries one end of a link over a socket.

use std::{borrow::Borrow, io, iter, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};

use crate::{Buffer, Frame, Link, Pool, frame::USUAL_HEAD};

/// How long a closed link waits for its last frames to be read. Closing a socket that has unread
/// input resets it, and a reset can destroy a goodbye on its way.
const LINGER: Duration = Duration::from_secs(2);
/// More would save calls to the system, but a block that is being written cannot be overtaken.
const FRAMES_A_WRITE: usize = 16;

/// What arrives on the socket goes to the link's outlet, and the link's inlet goes to the socket,
/// until either side closes.
pub async fn bridge<Received, Owned, Sent, Shared>(
    socket: impl AsyncRead + AsyncWrite,
    link: Link<Frame<Received, Owned>, Frame<Sent, Shared>>,
    pool: &Pool,
) -> io::Result<()>
where
    Received: DeserializeOwned,
    Owned: From<Buffer>,
    Sent: Serialize,
    Shared: Borrow<Buffer>,
{
    carry(socket, link, pool, |frame| frame, Ok).await
}

/// As `bridge`, where frames have another form on the socket.
pub(crate) async fn carry<In, Out, Received, Owned, Sent, Shared>(
    socket: impl AsyncRead + AsyncWrite,
    link: Link<In, Out>,
    pool: &Pool,
    pack: impl Fn(Out) -> Frame<Sent, Shared>,
    unpack: impl Fn(Frame<Received, Owned>) -> io::Result<In>,
) -> io::Result<()>
where
    Received: DeserializeOwned,
    Owned: From<Buffer>,
    Sent: Serialize,
    Shared: Borrow<Buffer>,
{
    let (reader, mut writer) = tokio::io::split(socket);
    // Small, so that tensors pass it by.
    let mut reader = BufReader::with_capacity(8 * USUAL_HEAD, reader);
    let receiving = async {
        loop {
            match Frame::read(&mut reader, pool).await {
                Ok(frame) => link.outlet.send(unpack(frame)?),
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    };
    let sending = async {
        // A write fails when the socket has closed, which the reader reports after the last frame.
        while let Some(first) = link.inlet.receive_async().await {
            let frames = iter::once(first).chain(iter::from_fn(|| link.inlet.try_receive()));
            if Frame::write_all(frames.take(FRAMES_A_WRITE).map(&pack).collect(), &mut writer).await.is_err()
            {
                break;
            }
        }
        writer.shutdown().await.ok();
        std::future::pending().await
    };
    let closing = async {
        link.inlet.closed().cancelled().await;
        tokio::time::sleep(LINGER).await;
        Ok(())
    };
    tokio::select! {
        biased;
        outcome = sending => outcome,
        outcome = receiving => outcome,
        outcome = closing => outcome,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::channel;

    type Note = Frame<String, Buffer>;

    #[tokio::test]
    async fn frames_cross_whole_and_then_the_link_closes() {
        let (pool, (near, far)) = (Pool::with_capacity(1000, 0), tokio::io::duplex(64));
        let [(send, queued), (unused, _), (deliver, arrived), (_idle, nothing)] =
            [(); 4].map(|()| channel::<Note>());
        let mut tensor = pool.take(1000);
        tensor.fill(1.5);
        send.send(Frame { message: "first".to_owned(), tensors: vec![tensor] });
        send.send("last".to_owned().into());
        drop(send);

        let (near, far) = tokio::join!(
            bridge(near, Link { outlet: unused, inlet: queued }, &pool),
            bridge(far, Link { outlet: deliver, inlet: nothing }, &pool)
        );
        assert!(near.is_ok() && far.is_ok());
        assert_eq!(*arrived.receive().unwrap().tensors[0], [1.5; 1000]);
        assert_eq!(arrived.receive().unwrap().message, "last");
        assert!(arrived.receive().is_none());
    }

    #[tokio::test]
    async fn a_frame_past_the_limits_is_refused_before_it_is_allocated() {
        for head in [[u32::MAX, 0, 0], [0, u32::MAX, 0], [0, 1, 2]] {
            let error =
                Note::read(&mut bytemuck::cast_slice(&head), &Pool::with_capacity(1, 0)).await.err().unwrap();
            assert_eq!(error.kind(), io::ErrorKind::InvalidData);
        }
    }
}
