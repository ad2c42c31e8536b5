//! Names the bottleneck of a script's run whose members spend longer on exchanging gradients than on computing them.

use shoal_engine::PeerStatus;
use shoal_protocol::{Bottleneck, BottleneckKind, PeerLinks};

use super::bottleneck::MedianTask;

fn megabits(bits_per_second: f64) -> String {
    let megabits = bits_per_second / 1e6;
    format!("{megabits:.*} Mbit/s", usize::from(megabits < 10.0))
}

/// Returns `None` if the server sums the gradients although the peers could.
pub fn blame_links(peers: &PeerStatus, slowest: &MedianTask, remedy: &str) -> Option<Bottleneck> {
    let MedianTask { compute, transfer, .. } = *slowest;
    let is_relayed =
        |links: &&PeerLinks| links.unreachable.iter().any(|link| link.is_relayed || !peers.is_in_use);
    if let Some(links) = peers.links.iter().filter(is_relayed).max_by_key(|links| links.unreachable.len()) {
        let sentence = format!(
            "Gradients take {transfer:.2} ms a task through the server, since {}; open the workers' ports to each other, or set `SHOAL_ADVERTISE`.",
            links.unreachable[0].reason
        );
        let worker_id = peers.is_in_use.then_some(links.worker_id);
        return Some(Bottleneck::new(BottleneckKind::SlowLink, worker_id, sentence));
    }
    if !peers.is_in_use {
        return None;
    }
    let on_slow_host = || peers.links.iter().filter(|links| peers.slow_host.contains(&links.worker_id));
    if let Some((first, typical)) = on_slow_host().next().zip(peers.typical_bits_per_second) {
        let rate = |links: &PeerLinks| Some(links.send_bits_per_second?.min(links.receive_bits_per_second?));
        let sentence = format!(
            "The link of worker {} is the bottleneck: it carries {}, against {} for the others. Its machine sums only {:.0}% of the gradient, but must still send and receive all of it; remove it.",
            first.worker_id,
            megabits(on_slow_host().filter_map(rate).sum()),
            megabits(typical),
            100.0 * on_slow_host().map(|links| links.slice).sum::<f64>(),
        );
        return Some(Bottleneck::new(BottleneckKind::SlowLink, Some(first.worker_id), sentence));
    }
    let rate = peers
        .typical_bits_per_second
        .map_or(String::new(), |rate| format!(" on links of {}", megabits(rate)));
    let sentence = format!(
        "Exchanging gradients between the workers takes {transfer:.2} ms a task{rate}, and arithmetic only {compute:.2} ms; {remedy}."
    );
    Some(Bottleneck::new(BottleneckKind::Transfer, None, sentence))
}
