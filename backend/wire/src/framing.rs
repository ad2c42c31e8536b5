//! The form of a frame on a socket.
//!
//! A frame starts with three little-endian u32s: the message's length in bytes, the number of tensors, and the number
//! of values in each. The message follows in MessagePack, and then each tensor's f32s.

use std::{
    borrow::Borrow,
    io::{self, IoSlice},
};

use serde::{Serialize, de::DeserializeOwned};
use shoal_buffers::{Buffer, BufferPool, Frame};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const LENGTHS_BYTES: usize = 12;
/// The lengths and the message of all but a few frames fit in this many bytes.
pub(crate) const USUAL_HEADER_BYTES: usize = 512;
/// The largest message has the results of a script's `gather`, which are limited to 1 GiB.
const MAX_MESSAGE_BYTES: u32 = 1088 << 20;
/// A range of the largest tree has at most two pieces on each of its ten levels.
const MAX_TENSORS: u32 = 20;

pub(crate) fn invalid_data(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}

/// Writes a frame that has no tensors, such as the welcome that opens a link.
pub async fn write_message(
    socket: &mut (impl AsyncWrite + Unpin),
    message: impl Serialize,
) -> io::Result<()> {
    write_frames(socket, vec![Frame::<_, Buffer>::from(message)]).await
}

/// Reads a frame that must have no tensors.
pub(crate) async fn read_message<M: DeserializeOwned>(
    socket: &mut (impl AsyncRead + Unpin),
) -> io::Result<M> {
    let frame: Frame<M, Buffer> = read_frame(socket, &BufferPool::with_capacity(0, 0)).await?;
    Ok(frame.message)
}

/// Writes the frames in one system call if the socket has room, without copying their tensors.
pub(crate) async fn write_frames<M: Serialize, T: Borrow<Buffer>>(
    socket: &mut (impl AsyncWrite + Unpin),
    frames: Vec<Frame<M, T>>,
) -> io::Result<()> {
    let headers = frames.iter().map(encode_header).collect::<io::Result<Vec<_>>>()?;
    let mut parts = Vec::new();
    for (header, frame) in headers.iter().zip(&frames) {
        parts.push(IoSlice::new(header));
        let tensors = frame.tensors.iter().map(|tensor| bytemuck::cast_slice::<f32, u8>(tensor.borrow()));
        parts.extend(tensors.map(IoSlice::new));
    }
    let mut unwritten = &mut parts[..];
    while !unwritten.is_empty() {
        match socket.write_vectored(unwritten).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => IoSlice::advance_slices(&mut unwritten, written),
        }
    }
    socket.flush().await
}

/// Returns the three lengths and the message.
fn encode_header<M: Serialize, T: Borrow<Buffer>>(frame: &Frame<M, T>) -> io::Result<Vec<u8>> {
    let mut header = Vec::with_capacity(USUAL_HEADER_BYTES);
    header.resize(LENGTHS_BYTES, 0);
    rmp_serde::encode::write_named(&mut header, &frame.message).map_err(invalid_data)?;
    let values = frame.tensors.first().map_or(0, |first| first.borrow().len());
    let lengths = [header.len() - LENGTHS_BYTES, frame.tensors.len(), values];
    header[..LENGTHS_BYTES]
        .copy_from_slice(lengths.map(|length| (length as u32).to_le_bytes()).as_flattened());
    Ok(header)
}

/// Reads one frame. Its tensors go straight into buffers from `pool`.
pub(crate) async fn read_frame<M: DeserializeOwned, T: From<Buffer>>(
    socket: &mut (impl AsyncRead + Unpin),
    pool: &BufferPool,
) -> io::Result<Frame<M, T>> {
    read_frame_within(socket, pool, MAX_MESSAGE_BYTES).await
}

/// Works like `read_frame`, on a link whose messages are all short.
pub(crate) async fn read_frame_within<M: DeserializeOwned, T: From<Buffer>>(
    socket: &mut (impl AsyncRead + Unpin),
    pool: &BufferPool,
    max_message_bytes: u32,
) -> io::Result<Frame<M, T>> {
    let message_bytes = socket.read_u32_le().await?;
    let tensors = socket.read_u32_le().await?;
    let values = socket.read_u32_le().await? as usize;
    if message_bytes > max_message_bytes || tensors > MAX_TENSORS || values > pool.capacity() {
        return Err(invalid_data(format!(
            "a frame of {message_bytes} bytes and {tensors} tensors of {values} is past the limits"
        )));
    }
    let mut message = vec![0; message_bytes as usize];
    socket.read_exact(&mut message).await?;
    let mut frame = Frame::from(rmp_serde::from_slice::<M>(&message).map_err(invalid_data)?);
    for _ in 0..tensors {
        let mut buffer = pool.take(values);
        socket.read_exact(bytemuck::cast_slice_mut(&mut buffer)).await?;
        frame.tensors.push(buffer.into());
    }
    Ok(frame)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_frame_past_the_limits_is_refused_before_it_is_allocated() {
        let pool = BufferPool::with_capacity(1, 0);
        for lengths in [[u32::MAX, 0, 0], [0, u32::MAX, 0], [0, 1, 2]] {
            let read = read_frame::<String, Buffer>(&mut bytemuck::cast_slice(&lengths), &pool).await;
            assert_eq!(read.err().unwrap().kind(), io::ErrorKind::InvalidData);
        }
    }
}
