//! A message and its tensors on a socket: the message's length, the number of tensors and their length as
//! little-endian u32s, the message in MessagePack, and each tensor's f32s.

use std::{
    borrow::Borrow,
    io::{self, IoSlice},
};

use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::{Buffer, Pool};

const HEAD: usize = 12;
/// With its message, for all but a few frames.
pub const USUAL_HEAD: usize = 512;
const LONGEST_MESSAGE: u32 = 256 << 20;
/// A range of the largest tree has at most two pieces on each of its ten levels.
const MOST_TENSORS: u32 = 20;

pub struct Frame<M, T> {
    pub message: M,
    /// All of one length.
    pub tensors: Vec<T>,
}

impl<M, T> From<M> for Frame<M, T> {
    fn from(message: M) -> Self {
        Self { message, tensors: Vec::new() }
    }
}

fn invalid(problem: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.to_string())
}

impl<M: Serialize, T: Borrow<Buffer>> Frame<M, T> {
    pub async fn write(self, out: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        Self::write_all(vec![self], out).await
    }

    /// In one call to the system, if the socket has room.
    pub async fn write_all(frames: Vec<Self>, out: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let heads = frames.iter().map(Self::head).collect::<io::Result<Vec<_>>>()?;
        let mut parts = Vec::new();
        for (head, frame) in heads.iter().zip(&frames) {
            let tensors = frame.tensors.iter().map(|tensor| bytemuck::cast_slice::<f32, u8>(tensor.borrow()));
            parts.extend([&head[..]].into_iter().chain(tensors).map(IoSlice::new));
        }
        let mut left = &mut parts[..];
        while !left.is_empty() {
            match out.write_vectored(left).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => IoSlice::advance_slices(&mut left, written),
            }
        }
        out.flush().await
    }

    fn head(&self) -> io::Result<Vec<u8>> {
        let mut head = Vec::with_capacity(USUAL_HEAD);
        head.resize(HEAD, 0);
        rmp_serde::encode::write_named(&mut head, &self.message).map_err(invalid)?;
        let values = self.tensors.first().map_or(0, |first| first.borrow().len());
        let lengths = [head.len() - HEAD, self.tensors.len(), values];
        head[..HEAD].copy_from_slice(lengths.map(|length| (length as u32).to_le_bytes()).as_flattened());
        Ok(head)
    }
}

impl<M: DeserializeOwned, T: From<Buffer>> Frame<M, T> {
    /// Tensors are read straight into the pool's buffers.
    pub async fn read(from: &mut (impl AsyncRead + Unpin), pool: &Pool) -> io::Result<Self> {
        let (length, count) = (from.read_u32_le().await?, from.read_u32_le().await?);
        let values = from.read_u32_le().await? as usize;
        if length > LONGEST_MESSAGE || count > MOST_TENSORS || values > pool.capacity() {
            return Err(invalid(format!(
                "a frame of {length} bytes and {count} tensors of {values} is past the limits"
            )));
        }
        let mut message = vec![0; length as usize];
        from.read_exact(&mut message).await?;
        let mut frame = Self::from(rmp_serde::from_slice::<M>(&message).map_err(invalid)?);
        for _ in 0..count {
            let mut buffer = pool.take(values);
            from.read_exact(bytemuck::cast_slice_mut(&mut buffer)).await?;
            frame.tensors.push(buffer.into());
        }
        Ok(frame)
    }
}
