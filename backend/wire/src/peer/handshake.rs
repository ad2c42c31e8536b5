//! Opens a connection between two peers, each of which proves that the server has introduced it to the other.
//!
//! After TLS, if the port has that, the caller sends `GREETING`, its id and a nonce, and the port answers with another. The
//! caller and then the port each send an HMAC of both nonces under their own token, so that a wrong address learns no
//! token. Both peers dial, since only one of them may be reachable. So the peer with the lower id then sends one byte on
//! the connection that it has chosen, and closes any other.

use std::{io, net::SocketAddr, sync::Arc};

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use shoal_protocol::{Introduction, Secret, WorkerId};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, lookup_host},
};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use tokio_util::either::Either;

use crate::tls;

const GREETING: [u8; 10] = *b"shoal-peer";
/// The kernel holds only about this many bytes that it has not sent, so that an urgent block can overtake the rest.
#[cfg(target_os = "linux")]
const MAX_UNSENT_BYTES: u32 = 32 << 10;

pub type PeerSocket = Either<TcpStream, Box<TlsStream<TcpStream>>>;

#[derive(Debug, thiserror::Error)]
pub enum HandshakeError {
    #[error(transparent)]
    Network(#[from] io::Error),
    #[error("it is a loopback address of another machine")]
    ForeignLoopback,
    #[error("it has no TLS")]
    NoTls,
    #[error("it closed the connection")]
    Refused,
    #[error("it is not that worker's port")]
    Stranger,
}

/// A connection whose caller has said who it is.
pub struct Caller {
    pub peer: WorkerId,
    nonce: Secret,
    socket: PeerSocket,
}

fn tune(socket: &TcpStream) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        let options = socket2::SockRef::from(socket);
        options.set_tcp_notsent_lowat(MAX_UNSENT_BYTES)?;
        // BBR paces each connection at its earlier share of the link, and so leaves the link idle when others have nothing
        // to send. A system may allow only Reno in its place, or neither.
        options.set_tcp_congestion(b"cubic").or_else(|_| options.set_tcp_congestion(b"reno")).ok();
    }
    socket.set_nodelay(true)
}

async fn send(socket: &mut PeerSocket, bytes: &[u8]) -> io::Result<()> {
    socket.write_all(bytes).await?;
    socket.flush().await
}

async fn receive<const N: usize>(socket: &mut PeerSocket) -> Result<[u8; N], HandshakeError> {
    let mut bytes = [0; N];
    socket.read_exact(&mut bytes).await.map_err(|_| HandshakeError::Refused)?;
    Ok(bytes)
}

/// `nonces` are the caller's and the port's.
fn proof(token: &Secret, nonces: &[Secret; 2]) -> Hmac<Sha256> {
    Hmac::new_from_slice(token).expect("an HMAC takes any key").chain_update(nonces.as_flattened())
}

async fn send_proof(socket: &mut PeerSocket, peer: &Introduction, nonces: &[Secret; 2]) -> io::Result<()> {
    send(socket, &proof(&peer.own_token, nonces).finalize().into_bytes()).await
}

async fn check_proof(
    socket: &mut PeerSocket,
    peer: &Introduction,
    nonces: &[Secret; 2],
) -> Result<(), HandshakeError> {
    let presented: Secret = receive(socket).await?;
    proof(&peer.peer_token, nonces).verify_slice(&presented).map_err(|_| HandshakeError::Stranger)
}

/// The peer with the higher id waits here for the other's choice. `share_memory` sends that.
async fn await_choice(
    own_id: WorkerId,
    peer: WorkerId,
    mut socket: PeerSocket,
) -> Result<PeerSocket, HandshakeError> {
    if own_id > peer {
        receive::<1>(&mut socket).await?;
    }
    Ok(socket)
}

pub(super) async fn announce_choice(
    own_id: WorkerId,
    peer: WorkerId,
    socket: &mut PeerSocket,
) -> io::Result<()> {
    if own_id < peer { send(socket, &[1]).await } else { Ok(()) }
}

/// Dials a peer. A worker that `needs_tls` refuses a port that lacks it.
pub async fn dial(
    own_id: WorkerId,
    peer: &Introduction,
    needs_tls: bool,
) -> Result<PeerSocket, HandshakeError> {
    if needs_tls && peer.certificate.is_none() {
        return Err(HandshakeError::NoTls);
    }
    let mut addresses: Vec<SocketAddr> = lookup_host(&peer.address).await?.collect();
    addresses.retain(|address| peer.is_on_same_machine || !address.ip().is_loopback());
    if addresses.is_empty() {
        return Err(HandshakeError::ForeignLoopback);
    }
    let tcp = TcpStream::connect(&addresses[..]).await?;
    tune(&tcp)?;
    let mut socket = match &peer.certificate {
        Some(certificate) => {
            let connector = TlsConnector::from(Arc::new(tls::trusting_peer(certificate)?));
            Either::Right(Box::new(connector.connect(tls::peer_name(), tcp).await?.into()))
        }
        None => Either::Left(tcp),
    };
    let nonce: Secret = rand::random();
    send(&mut socket, &[&GREETING[..], &own_id.0.to_le_bytes(), &nonce].concat()).await?;
    let nonces = [nonce, receive(&mut socket).await?];
    send_proof(&mut socket, peer, &nonces).await?;
    check_proof(&mut socket, peer, &nonces).await?;
    await_choice(own_id, peer.peer, socket).await
}

/// Reads a new connection's greeting. Nothing that it has said is trusted until `Caller::admit`.
pub async fn accept(tcp: TcpStream, tls: Option<TlsAcceptor>) -> Result<Caller, HandshakeError> {
    tune(&tcp)?;
    let mut socket = match tls {
        Some(tls) => Either::Right(Box::new(tls.accept(tcp).await?.into())),
        None => Either::Left(tcp),
    };
    if receive(&mut socket).await? != GREETING {
        return Err(HandshakeError::Stranger);
    }
    let peer = WorkerId(u32::from_le_bytes(receive(&mut socket).await?));
    Ok(Caller { peer, nonce: receive(&mut socket).await?, socket })
}

impl Caller {
    /// `peer` is the introduction of the worker that the caller claims to be.
    pub async fn admit(
        mut self,
        own_id: WorkerId,
        peer: &Introduction,
    ) -> Result<PeerSocket, HandshakeError> {
        let nonces = [self.nonce, rand::random()];
        send(&mut self.socket, &nonces[1]).await?;
        check_proof(&mut self.socket, peer, &nonces).await?;
        send_proof(&mut self.socket, peer, &nonces).await?;
        await_choice(own_id, peer.peer, self.socket).await
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    /// Worker 1 dials worker 2's port, with an introduction that `spoil` has changed. Returns whether each end is linked.
    async fn link(has_tls: bool, spoil: impl FnOnce(&mut Introduction)) -> (bool, bool) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (acceptor, certificate) = has_tls.then(tls::self_signed).unzip();
        let mut callee = Introduction {
            peer: WorkerId(2),
            address: listener.local_addr().unwrap().to_string(),
            certificate,
            is_on_same_machine: true,
            own_token: [1; 32],
            peer_token: [2; 32],
        };
        let caller =
            Introduction { peer: WorkerId(1), own_token: [2; 32], peer_token: [1; 32], ..callee.clone() };
        spoil(&mut callee);
        let dialling = async {
            let mut socket = dial(WorkerId(1), &callee, false).await.ok()?;
            announce_choice(WorkerId(1), WorkerId(2), &mut socket).await.ok().map(|()| socket)
        };
        let accepting =
            async { accept(listener.accept().await?.0, acceptor).await?.admit(WorkerId(2), &caller).await };
        let (dialled, accepted) = tokio::join!(dialling, accepting);
        (dialled.is_some(), accepted.is_ok())
    }

    #[tokio::test]
    async fn a_link_opens_only_with_both_tokens_and_the_vouched_certificate() {
        for has_tls in [false, true] {
            assert_eq!(link(has_tls, |_| {}).await, (true, true));
            assert_eq!(link(has_tls, |peer| peer.own_token[31] ^= 1).await, (false, false));
            assert_eq!(link(has_tls, |peer| peer.peer_token[0] ^= 1).await, (false, false));
        }
        assert_eq!(link(true, |peer| peer.certificate = None).await, (false, false));
        assert_eq!(link(true, |peer| peer.certificate = Some(tls::self_signed().1)).await, (false, false));
    }

    #[tokio::test]
    async fn a_worker_dials_neither_its_own_loopback_for_another_machine_nor_plain_text_under_tls() {
        let peer = Introduction {
            peer: WorkerId(2),
            address: "127.0.0.1:9".to_owned(),
            certificate: None,
            is_on_same_machine: false,
            own_token: [1; 32],
            peer_token: [2; 32],
        };
        assert!(matches!(dial(WorkerId(1), &peer, false).await, Err(HandshakeError::ForeignLoopback)));
        assert!(matches!(dial(WorkerId(1), &peer, true).await, Err(HandshakeError::NoTls)));
    }
}
