//! The messages with which the workers of a script's run sum a pass among themselves, in the topology `peers`.
//!
//! The engine introduces the workers to each other, and they open a link for each pair. For each round it sends them a
//! *cut*, which says who sums which blocks. It commits the round once every member holds the whole sum. The script never
//! sees these messages, since its network threads deal with them.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{RoundId, ShardRange, Summation, WorkerId};

/// A random value, or one that was derived from such values.
pub type Secret = [u8; 32];

/// Where a worker runs, and how its peers reach it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PeerHello {
    /// It is equal for two processes that have the same loopback interface.
    pub machine: String,
    /// A worker has no port in the topology `server`.
    pub port: Option<PeerPort>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PeerPort {
    /// The `HOST:PORT` that peers dial.
    pub address: String,
    /// The port's self-signed certificate, if it has TLS.
    pub certificate: Option<Bytes>,
    /// The engine derives each pair's tokens from this, and passes it on to nobody.
    pub secret: Secret,
}

/// All that a worker needs in order to link with one peer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Introduction {
    pub peer: WorkerId,
    pub address: String,
    pub certificate: Option<Bytes>,
    pub is_on_same_machine: bool,
    /// The worker proves to the peer that it has this token.
    pub own_token: Secret,
    /// The peer must prove that it has this one.
    pub peer_token: Secret,
}

/// The division of a pass's blocks among the members.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cut {
    /// The members of each host. Those of one host add their pieces before they cross the network.
    pub hosts: Vec<Vec<SliceOwner>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SliceOwner {
    pub worker: WorkerId,
    /// The member's number of blocks is in proportion to this. It may be 0.
    pub weight: u32,
}

/// One member's part in summing a round.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PeerRound {
    pub round_id: RoundId,
    pub summation: Summation,
    /// The length of the pass's whole vector.
    pub values: usize,
    /// The number of blocks that this round sums, from the first. Every member holds the later ones' sums from an
    /// earlier round of the same pass.
    pub blocks: usize,
    pub cut: Arc<Cut>,
    /// The pieces that the member's host sends to other hosts.
    pub host_pieces: Vec<ShardRange>,
    /// The members to which this one has no link, and which it reaches through the server.
    pub relayed: Vec<WorkerId>,
}

/// A message from one member to another. Its frame has one tensor, or none if no shard has used the block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PeerMessage {
    pub round_id: RoundId,
    pub block: usize,
    /// The shards whose sum this is. It is `None` for the block's whole sum, on its way back from the block's owner.
    pub piece: Option<ShardRange>,
}

/// The highest rates at which a worker has exchanged blocks with other hosts in a round, in bytes a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LinkRates {
    pub sending: f64,
    pub receiving: f64,
}

/// A message from a worker to the engine.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PeerReport {
    /// Every script sends this first.
    Hello(PeerHello),
    Linked(WorkerId),
    /// The link to this peer has broken, or could not be opened.
    Unlinked {
        peer: WorkerId,
        reason: String,
    },
    /// The member holds the sum of every block but the first `incomplete_prefix`. It says so when it lacks none, and in answer to
    /// a probe.
    Holding {
        round_id: RoundId,
        incomplete_prefix: usize,
        rates: Option<LinkRates>,
    },
    /// The engine passes this frame on.
    Relay {
        to: WorkerId,
        message: PeerMessage,
    },
    /// This answers `SendSample`, with one buffer.
    Sample {
        is_last: bool,
    },
}

/// A message from the engine to a worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PeerOrder {
    Introduce(Introduction),
    /// This peer has left the run, and may open no more links.
    Forget(WorkerId),
    /// It comes before the round's tasks.
    Open(PeerRound),
    /// Some of the round's shards have gone to other members, so a host no longer waits for all of its own.
    Flush(RoundId),
    /// The round is given up. The member keeps its sums, since the next round may need only the rest.
    Close(RoundId),
    Relayed {
        from: WorkerId,
        message: PeerMessage,
    },
    /// Asks for this many buffers of zeros, by which the engine times the server's link.
    SendSample {
        buffers: usize,
    },
}
