//! Notices bytes crossing a socket, so that a worker on a slow link is not mistaken for one that has stopped.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Two flags that record whether bytes have crossed any of the observed sockets.
#[derive(Clone, Default)]
pub struct Traffic(Arc<Directions>);

#[derive(Default)]
struct Directions {
    received: AtomicBool,
    sent: AtomicBool,
}

impl Traffic {
    pub fn observe<Socket>(&self, socket: Socket) -> ObservedSocket<Socket, Self> {
        ObservedSocket::new(socket, self.clone())
    }

    /// Whether any bytes have arrived since the last call.
    pub fn take_received(&self) -> bool {
        self.0.received.swap(false, Ordering::Relaxed)
    }

    /// Whether the system has accepted any bytes to send since the last call.
    pub fn take_sent(&self) -> bool {
        self.0.sent.swap(false, Ordering::Relaxed)
    }
}

/// An observer is told when bytes cross its socket, and is dropped with the socket.
pub trait SocketObserver: Unpin {
    fn received(&self) {}
    fn sent(&self) {}
}

impl SocketObserver for Traffic {
    fn received(&self) {
        self.0.received.store(true, Ordering::Relaxed);
    }

    fn sent(&self) {
        self.0.sent.store(true, Ordering::Relaxed);
    }
}

pub struct ObservedSocket<Socket, W> {
    socket: Socket,
    observer: W,
}

impl<Socket, W> ObservedSocket<Socket, W> {
    pub fn new(socket: Socket, observer: W) -> Self {
        Self { socket, observer }
    }
}

impl<Socket: AsyncRead + Unpin, W: SocketObserver> AsyncRead for ObservedSocket<Socket, W> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.socket).poll_read(cx, buffer))?;
        self.observer.received();
        Poll::Ready(Ok(()))
    }
}

impl<Socket: AsyncWrite + Unpin, W: SocketObserver> AsyncWrite for ObservedSocket<Socket, W> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.socket).poll_write_vectored(cx, parts))?;
        self.observer.sent();
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
