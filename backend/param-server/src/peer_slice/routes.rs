//! The way that each block takes between the members of a cut. It is a reduce-scatter and an all-gather on two levels.
//!
//! A block has one *owner*, which sums it. On every other host it has one *collector*, which adds that host's pieces and
//! sends them to the owner. The sum comes back the same way, so a block crosses each host's link once in each direction,
//! and the owner's link once for each other host.

use std::{cmp::Reverse, collections::BinaryHeap, sync::Arc};

use shoal_protocol::{Cut, WorkerId};

/// A member's position in the cut: its host's index, and its own within that host.
type Place = (usize, usize);

/// One member's view of the routes.
pub struct Routes {
    cut: Arc<Cut>,
    own_place: Place,
    owners: Vec<Place>,
}

/// Deals the blocks out from the last to the first, which is the order in which they are sent. Any run of blocks is then
/// divided in the proportions of the weights, so that all links are busy from a pass's start to its end.
fn deal_blocks(cut: &Cut, blocks: usize) -> Vec<Place> {
    let next_turn = |place: Place, dealt: u64| {
        let weight = u64::from(cut.hosts[place.0][place.1].weight);
        // A tie goes to the lower position within a host, so that the hosts take turns.
        Some(Reverse((((2 * dealt + 1) << 32).checked_div(weight)?, place.1, place.0, dealt)))
    };
    let places =
        cut.hosts.iter().enumerate().flat_map(|(host, members)| (0..members.len()).map(move |at| (host, at)));
    let mut turns: BinaryHeap<_> = places.filter_map(|place| next_turn(place, 0)).collect();
    let mut owners = Vec::with_capacity(blocks);
    while owners.len() < blocks {
        let Reverse((_, position, host, dealt)) = turns.pop().expect("some member has a weight");
        owners.push((host, position));
        turns.extend(next_turn((host, position), dealt + 1));
    }
    owners.reverse();
    owners
}

impl Routes {
    /// Panics unless `member` is in the cut.
    pub fn new(cut: Arc<Cut>, blocks: usize, member: WorkerId) -> Self {
        let own_place = cut.hosts.iter().enumerate().find_map(|(host, members)| {
            Some((host, members.iter().position(|owner| owner.worker == member)?))
        });
        Self {
            own_place: own_place.expect("only members are sent a cut"),
            owners: deal_blocks(&cut, blocks),
            cut,
        }
    }

    pub fn is_for(&self, cut: &Cut, blocks: usize) -> bool {
        self.owners.len() == blocks && *self.cut == *cut
    }

    /// Returns the position of a block's collector on a host. On the owner's host that is the owner.
    fn collector(&self, host: usize, block: usize) -> usize {
        let (owners_host, owners_position) = self.owners[block];
        if host == owners_host {
            return owners_position;
        }
        // The owners repeat with a short period, so a plain remainder could leave one member all the collecting.
        let scattered = (block as u32).wrapping_mul(0x9E37_79B9);
        ((u64::from(scattered) * self.cut.hosts[host].len() as u64) >> 32) as usize
    }

    fn worker(&self, (host, position): Place) -> WorkerId {
        self.cut.hosts[host][position].worker
    }

    /// Whether this member adds its host's pieces of a block.
    pub fn collects(&self, block: usize) -> bool {
        self.collector(self.own_place.0, block) == self.own_place.1
    }

    /// Returns the member to which this one sends a block's pieces, and from which it gets the sum. The owner has none.
    pub fn parent(&self, block: usize) -> Option<WorkerId> {
        let host = self.own_place.0;
        let parent =
            if self.collects(block) { self.owners[block] } else { (host, self.collector(host, block)) };
        (parent != self.own_place).then(|| self.worker(parent))
    }

    /// Returns the members whose parent this one is.
    pub fn children(&self, block: usize) -> impl Iterator<Item = WorkerId> {
        let own_host = self.own_place.0;
        let hosts = if self.owners[block] == self.own_place { self.cut.hosts.len() } else { 0 };
        let neighbours = if self.collects(block) { self.cut.hosts[own_host].len() } else { 0 };
        let on_other_hosts = (0..hosts).map(move |host| (host, self.collector(host, block)));
        let on_own_host = (0..neighbours).map(move |position| (own_host, position));
        on_other_hosts
            .chain(on_own_host)
            .filter(|place| *place != self.own_place)
            .map(|place| self.worker(place))
    }
}

#[cfg(test)]
mod tests {
    use shoal_protocol::SliceOwner;

    use super::*;

    fn cut(weights: &[&[u32]]) -> Arc<Cut> {
        let mut ids = (0..).map(WorkerId);
        let mut owner = |weight: &u32| SliceOwner { worker: ids.next().unwrap(), weight: *weight };
        Arc::new(Cut { hosts: weights.iter().map(|host| host.iter().map(&mut owner).collect()).collect() })
    }

    #[test]
    fn every_run_of_blocks_is_divided_by_the_weights() {
        let owners = deal_blocks(&cut(&[&[3, 0], &[1], &[4]]), 200);
        for run in owners.windows(40) {
            let count = |place| run.iter().filter(|owner| **owner == place).count();
            assert_eq!([(0, 0), (0, 1), (1, 0), (2, 0)].map(count), [15, 0, 5, 20]);
        }
    }

    #[test]
    fn each_block_has_one_owner_and_parents_agree_with_children() {
        let cut = cut(&[&[1, 1, 1], &[0, 0], &[2]]);
        let views: Vec<Routes> = (0..6).map(|id| Routes::new(cut.clone(), 50, WorkerId(id))).collect();
        for block in 0..50 {
            assert_eq!(views.iter().filter(|view| view.parent(block).is_none()).count(), 1);
            for (id, view) in (0..).map(WorkerId).zip(&views) {
                let mut children: Vec<WorkerId> = view.children(block).collect();
                children.sort();
                let expected = (0..6).filter(|other| views[*other as usize].parent(block) == Some(id));
                assert_eq!(children, expected.map(WorkerId).collect::<Vec<_>>());
            }
        }
    }
}
