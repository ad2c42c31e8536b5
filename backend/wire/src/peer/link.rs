//! Carries blocks between two peers, and notices when their connection has failed or is delivering nonsense.

use std::{
    collections::HashMap,
    convert::Infallible,
    hash::Hash,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use shoal_buffers::{Buffer, BufferPool, Frame, PeerFrame, PeerMemory};
use shoal_protocol::{Introduction, PeerMessage, SharedMemory, WorkerId};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    time::{sleep, timeout},
};

use super::{PeerSocket, handshake::announce_choice};
use crate::{
    LinkReceiver, LinkSender, Traffic,
    framing::{
        USUAL_HEADER_BYTES, invalid_data, read_frame_within, read_message, write_frames, write_message,
    },
    link::priority_channel,
};

/// The most slots that one frame hands back, and the most bytes that its message then takes.
const MAX_RETURNED_SLOTS: usize = 256;
const MAX_MESSAGE_BYTES: u32 = 2048;
/// An idle end sends this many empty frames in each heartbeat interval, and each end checks as often for silence.
const PINGS_PER_HEARTBEAT: u32 = 2;
/// A link has failed after this many heartbeat intervals without a byte.
const SILENT_HEARTBEATS: u32 = 3;
/// Frames whose tensors stay in shared memory are written this many at a time. Any other is written by itself.
const SHARED_FRAMES_PER_WRITE: usize = 64;
/// A sum's priority is this less its block, which puts it before every piece.
const SUMS_FIRST: usize = usize::MAX / 2;

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("the connection was closed")]
    Closed,
    #[error("the connection failed: {0}")]
    Network(io::Error),
    #[error("it sent a malformed frame: {0}")]
    Malformed(io::Error),
    #[error("nothing came from it for {0:.0?}")]
    Silent(Duration),
    #[error("no whole frame came from it for {0:.0?}")]
    Stuck(Duration),
}

impl From<io::Error> for LinkError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::Closed,
            io::ErrorKind::InvalidData => Self::Malformed(error),
            _ => Self::Network(error),
        }
    }
}

#[derive(Clone)]
pub struct LinkSettings {
    pub own_id: WorkerId,
    pub pool: BufferPool,
    pub heartbeat: Duration,
    /// A link whose bytes make no frame for this long has failed.
    pub eviction: Duration,
}

pub enum LinkEvent {
    Received(PeerFrame),
    /// The socket has taken a frame with a tensor of this many bytes.
    Sent(u64),
}

/// A message as it crosses the socket.
#[derive(Default, Serialize, Deserialize)]
struct Envelope {
    /// It is `None` in a frame that only shows that the link works.
    message: Option<PeerMessage>,
    /// The slot that holds the frame's tensor, and that tensor's length.
    lent: Option<(u32, usize)>,
    returned: Vec<u32>,
    /// A CRC-32 of the other fields and of the tensor on the socket. TCP's own checksum misses too much.
    checksum: u32,
}

type WireFrame = Frame<Envelope, Arc<Buffer>>;

fn checksum(Frame { message: envelope, tensors }: &WireFrame) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    (envelope.message, envelope.lent, &envelope.returned).hash(&mut hasher);
    tensors.iter().for_each(|tensor| hasher.update(bytemuck::cast_slice(tensor)));
    hasher.finalize()
}

/// Makes the queue of a link. Sums go before pieces, and both go from the last block to the first, which is the order in
/// which a backward pass finishes them.
pub fn block_channel() -> (LinkSender<PeerFrame>, LinkReceiver<PeerFrame>) {
    let priority = |frame: &PeerFrame| {
        let PeerMessage { block, piece, .. } = frame.message;
        Some(if piece.is_some() { usize::MAX - 1 } else { SUMS_FIRST } - block)
    };
    priority_channel(priority, |_| false)
}

/// Call this first on a connection that `dial` or `admit` has returned. Returns whether both ends have opened each other's
/// memory. `memory` is this end of that, which the caller keeps from one link to the next. The pool shares up to `buffers`
/// buffers.
pub async fn share_memory(
    socket: &mut PeerSocket,
    peer: &Introduction,
    settings: &LinkSettings,
    memory: &mut Option<Mutex<PeerMemory>>,
    buffers: u64,
) -> Result<bool, LinkError> {
    announce_choice(settings.own_id, peer.peer, socket).await?;
    if !peer.is_on_same_machine {
        return Ok(false);
    }
    let exchange = async {
        write_message(socket, settings.pool.share(buffers)).await?;
        let address: Option<SharedMemory> = read_message(socket).await?;
        if memory.is_none() {
            *memory =
                address.and_then(|address| PeerMemory::open(address, settings.pool.clone())).map(Mutex::new);
        }
        let mut memory = memory.as_mut().map(Mutex::get_mut);
        write_message(socket, memory.as_mut().map(|memory| memory.take_inventory())).await?;
        let inventory: Option<HashMap<u32, usize>> = read_message(socket).await?;
        Ok(memory.zip(inventory).map(|(memory, inventory)| memory.keep_loans(&inventory)).is_some())
    };
    timeout(settings.eviction, exchange).await.unwrap_or(Err(LinkError::Silent(settings.eviction)))
}

/// Sends the frames of `outgoing` that are still `is_wanted`, and reports those that arrive, until the link fails or
/// `outgoing` closes.
pub async fn carry_blocks(
    socket: impl AsyncRead + AsyncWrite + Unpin,
    memory: Option<&Mutex<PeerMemory>>,
    outgoing: LinkReceiver<PeerFrame>,
    settings: &LinkSettings,
    is_wanted: impl Fn(&PeerMessage) -> bool,
    report: impl Fn(LinkEvent),
) -> LinkError {
    let traffic = Traffic::default();
    let has_frame = AtomicBool::new(false);
    let (reader, writer) = tokio::io::split(traffic.observe(socket));
    let receive = |frame: Option<PeerFrame>| {
        has_frame.store(true, Ordering::Relaxed);
        frame.map(LinkEvent::Received).map(&report);
    };
    let Err(error) = tokio::select! {
        outcome = receive_frames(reader, memory, &settings.pool, receive) => outcome,
        outcome = send_frames(writer, memory, &outgoing, settings, is_wanted, &report) => outcome,
        outcome = watch(&traffic, &has_frame, settings) => outcome,
    };
    error
}

async fn receive_frames(
    reader: impl AsyncRead + Unpin,
    memory: Option<&Mutex<PeerMemory>>,
    pool: &BufferPool,
    receive: impl Fn(Option<PeerFrame>),
) -> Result<Infallible, LinkError> {
    // The buffer is small, so that reads of tensors bypass it.
    let mut reader = BufReader::with_capacity(8 * USUAL_HEADER_BYTES, reader);
    loop {
        let frame: WireFrame = read_frame_within(&mut reader, pool, MAX_MESSAGE_BYTES).await?;
        if checksum(&frame) != frame.message.checksum {
            return Err(invalid_data("its checksum is wrong").into());
        }
        let Frame { message: Envelope { message, lent, returned, .. }, mut tensors } = frame;
        if lent.is_some() || !returned.is_empty() {
            let mut memory = memory.ok_or_else(|| invalid_data("the link has no shared memory"))?.lock();
            returned.into_iter().try_for_each(|slot| memory.take_back(slot)).map_err(invalid_data)?;
            let borrowed = lent.map(|(slot, values)| memory.borrow(slot, values)).transpose();
            tensors.extend(borrowed.map_err(invalid_data)?.map(Arc::new));
        }
        receive(message.map(|message| Frame { message, tensors }));
    }
}

fn seal(frame: Option<PeerFrame>, memory: Option<&Mutex<PeerMemory>>) -> WireFrame {
    let mut sealed = WireFrame::from(Envelope::default());
    if let Some(Frame { message, tensors }) = frame {
        sealed.message.message = Some(message);
        sealed.tensors = tensors;
    }
    if let Some(mut memory) = memory.map(Mutex::lock) {
        sealed.message.returned = memory.take_finished(MAX_RETURNED_SLOTS);
        sealed.message.lent =
            sealed.tensors.first().and_then(|tensor| Some((memory.lend(tensor)?, tensor.len())));
        sealed.tensors.retain(|_| sealed.message.lent.is_none());
    }
    sealed.message.checksum = checksum(&sealed);
    sealed
}

async fn send_frames(
    mut writer: impl AsyncWrite + Unpin,
    memory: Option<&Mutex<PeerMemory>>,
    outgoing: &LinkReceiver<PeerFrame>,
    settings: &LinkSettings,
    is_wanted: impl Fn(&PeerMessage) -> bool,
    report: impl Fn(LinkEvent),
) -> Result<Infallible, LinkError> {
    let frames_per_write = if memory.is_some() { SHARED_FRAMES_PER_WRITE } else { 1 };
    loop {
        let frames: Vec<Option<PeerFrame>> =
            match timeout(settings.heartbeat / PINGS_PER_HEARTBEAT, outgoing.receive_async()).await {
                Ok(Some(first)) => {
                    let queued = std::iter::once(first).chain(std::iter::from_fn(|| outgoing.try_receive()));
                    queued
                        .filter(|frame| is_wanted(&frame.message))
                        .take(frames_per_write)
                        .map(Some)
                        .collect()
                }
                Ok(None) => {
                    writer.shutdown().await?;
                    return Err(LinkError::Closed);
                }
                Err(_) => vec![None],
            };
        let bytes =
            frames.iter().flatten().flat_map(|frame| &frame.tensors).map(|tensor| tensor.bytes()).sum();
        write_frames(&mut writer, frames.into_iter().map(|frame| seal(frame, memory)).collect()).await?;
        if bytes > 0 {
            report(LinkEvent::Sent(bytes));
        }
    }
}

/// Silence is counted in checks and not by the clock, so that a worker that was frozen first reads what it has missed.
async fn watch(
    traffic: &Traffic,
    has_frame: &AtomicBool,
    settings: &LinkSettings,
) -> Result<Infallible, LinkError> {
    let interval = settings.heartbeat / PINGS_PER_HEARTBEAT;
    let max_silence = settings.heartbeat * SILENT_HEARTBEATS;
    let mut without_bytes = Duration::ZERO;
    let mut without_frames = Duration::ZERO;
    loop {
        sleep(interval).await;
        without_bytes = if traffic.take_received() { Duration::ZERO } else { without_bytes + interval };
        without_frames =
            if has_frame.swap(false, Ordering::Relaxed) { Duration::ZERO } else { without_frames + interval };
        if without_bytes >= max_silence {
            return Err(LinkError::Silent(max_silence));
        }
        if without_frames >= settings.eviction.max(max_silence) {
            return Err(LinkError::Stuck(without_frames));
        }
    }
}

#[cfg(test)]
mod tests {
    use shoal_protocol::{RoundId, ShardRange};
    use tokio::io::AsyncReadExt;

    use super::*;

    fn settings() -> LinkSettings {
        LinkSettings {
            own_id: WorkerId(1),
            pool: BufferPool::with_capacity(4, 0),
            heartbeat: Duration::from_secs(1),
            eviction: Duration::from_secs(10),
        }
    }

    fn frame(block: usize, is_sum: bool) -> PeerFrame {
        let piece = (!is_sum).then(|| ShardRange::new(0, 1));
        let tensors = vec![Arc::new(settings().pool.copy(&[block as f32; 4]))];
        Frame { message: PeerMessage { round_id: RoundId::default(), block, piece }, tensors }
    }

    async fn bytes_of(frames: Vec<Option<PeerFrame>>) -> Vec<u8> {
        let mut bytes = Vec::new();
        write_frames(&mut bytes, frames.into_iter().map(|frame| seal(frame, None)).collect()).await.unwrap();
        bytes
    }

    /// Returns what a link makes of these bytes, after which its peer sends only pings, or falls silent.
    async fn receive(bytes: &[u8], pings: bool) -> (Vec<(PeerMessage, Vec<f32>)>, LinkError) {
        let (near, mut far) = tokio::io::duplex(1 << 20);
        far.write_all(bytes).await.unwrap();
        let ping = if pings { bytes_of(vec![None]).await } else { Vec::new() };
        tokio::spawn(async move {
            for _ in 0..60 {
                sleep(Duration::from_millis(500)).await;
                far.write_all(&ping).await.ok();
            }
        });
        let (_sender, outgoing) = block_channel();
        let received = Mutex::new(Vec::new());
        let report = |event| {
            if let LinkEvent::Received(Frame { message, tensors }) = event {
                received.lock().push((message, tensors.iter().flat_map(|tensor| tensor.to_vec()).collect()));
            }
        };
        let error = carry_blocks(near, None, outgoing, &settings(), |_| true, report).await;
        (received.into_inner(), error)
    }

    #[tokio::test(start_paused = true)]
    async fn a_frame_with_any_byte_changed_ends_the_link_or_arrives_unchanged() {
        let bytes = bytes_of(vec![Some(frame(3, false))]).await;
        let (expected, error) = receive(&bytes, false).await;
        assert!(expected.len() == 1 && matches!(error, LinkError::Silent(_)));
        for (position, change) in
            (0..bytes.len()).flat_map(|position| [(position, 1), (position, 4), (position, 0x80)])
        {
            let mut damaged = bytes.clone();
            damaged[position] ^= change;
            let (received, error) = receive(&damaged, true).await;
            let has_ended_early = matches!(error, LinkError::Malformed(_) | LinkError::Stuck(_));
            assert!(
                if received.is_empty() { has_ended_early } else { received == expected },
                "{position}: {error}"
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn sums_go_first_and_later_blocks_before_earlier_ones_and_unwanted_ones_not_at_all() {
        let (sender, outgoing) = block_channel();
        [(1, false), (9, false), (2, true), (5, false), (7, true)]
            .into_iter()
            .for_each(|(block, is_sum)| sender.send(frame(block, is_sum)));
        drop(sender);
        let (near, mut far) = tokio::io::duplex(1 << 20);
        carry_blocks(near, None, outgoing, &settings(), |message| message.block != 5, |_| {}).await;
        let mut bytes = Vec::new();
        far.read_to_end(&mut bytes).await.unwrap();
        let (received, _) = receive(&bytes, false).await;
        assert_eq!(received.iter().map(|(message, _)| message.block).collect::<Vec<_>>(), [7, 2, 9, 1]);
    }
}
