//! Divides a script's shards among members that share hosts, and whose links may be slower than their arithmetic.

use shoal_protocol::{ShardRange, Summation, WorkerId, balanced_part};

use crate::group::ShardCounts;

/// Where the members are. The default knows nothing, and gives them even shares in the order of their ids.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    /// The members of each host. They get adjacent shards, so that they can add their pieces before they send them.
    pub hosts: Vec<Vec<WorkerId>>,
    /// The time that one more piece takes on a host's link, as a multiple of the time to compute one shard.
    pub piece_cost: f64,
}

impl Placement {
    /// Returns the members' counts host by host. A member that is not placed has a host of its own.
    fn by_host(&self, counts: ShardCounts) -> Vec<ShardCounts> {
        let mut hosts = vec![ShardCounts::new(); self.hosts.len()];
        for entry in counts {
            match self.hosts.iter().position(|members| members.contains(&entry.0)) {
                Some(host) => hosts[host].push(entry),
                None => hosts.push(vec![entry]),
            }
        }
        hosts.retain(|members| !members.is_empty());
        hosts
    }

    /// Puts the members in the order in which they get their ranges.
    pub(crate) fn sort(&self, counts: ShardCounts) -> ShardCounts {
        if self.hosts.is_empty() { counts } else { self.by_host(counts).concat() }
    }

    /// Returns counts that give each host one whole subtree, if the pieces that this saves outweigh the less even shares.
    /// Otherwise it returns `even`, which must be sorted.
    pub(crate) fn prefer_subtrees(&self, even: ShardCounts, shards: u32) -> ShardCounts {
        if self.piece_cost == 0.0 || even.is_empty() {
            return even;
        }
        let even = self.by_host(even);
        let mut whole = even.clone();
        let nodes = subtrees(shards, even.len());
        for (host, members) in whole.iter_mut().enumerate() {
            let node_shards = nodes.get(host).map_or(0, |node| node.len() as usize);
            let parts = members.len();
            for (index, (_, count)) in members.iter_mut().enumerate() {
                *count = balanced_part(node_shards, parts, index).len() as u32;
            }
        }
        let is_faster = self.cost(&whole, shards) < self.cost(&even, shards);
        if is_faster { whole.concat() } else { even.concat() }
    }

    /// Estimates a pass's time, in the times of one shard.
    fn cost(&self, hosts: &[ShardCounts], shards: u32) -> f64 {
        let tree = Summation { shards, along_tree: true };
        let mut end = 0;
        let pieces = hosts.iter().map(|members| {
            let start = end;
            end += members.iter().map(|(_, count)| count).sum::<u32>();
            tree.pieces(ShardRange::new(start, end)).count()
        });
        let most_shards = hosts.iter().flatten().map(|(_, count)| *count).max().unwrap_or_default();
        f64::from(most_shards) + self.piece_cost * pieces.max().unwrap_or_default() as f64
    }
}

/// Cuts the tree into `count` nodes, or into single shards if it has fewer. The larger nodes tend to come first.
fn subtrees(shards: u32, count: usize) -> Vec<ShardRange> {
    let mut nodes = vec![ShardRange::new(0, shards)];
    while nodes.len() < count.min(shards as usize) {
        let largest = (0..nodes.len()).max_by_key(|index| nodes[*index].len()).expect("there is a node");
        let (left, right) = nodes[largest].halves();
        nodes.splice(largest..=largest, [left, right]);
    }
    nodes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(hosts: &[&[u32]], piece_cost: f64, shards: u32) -> Vec<(u32, u32)> {
        let hosts: Vec<Vec<WorkerId>> =
            hosts.iter().map(|ids| ids.iter().map(|id| WorkerId(*id)).collect()).collect();
        let members = hosts.concat();
        let even = members.iter().enumerate().map(|(index, member)| {
            (*member, balanced_part(shards as usize, members.len(), index).len() as u32)
        });
        let chosen = Placement { hosts, piece_cost }.prefer_subtrees(even.collect(), shards);
        chosen.into_iter().map(|(member, count)| (member.0, count)).collect()
    }

    #[test]
    fn hosts_get_whole_subtrees_only_where_a_piece_costs_more_than_the_uneven_shares() {
        assert_eq!(counts(&[&[1], &[2], &[3]], 0.5, 8), [(1, 3), (2, 3), (3, 2)]);
        assert_eq!(counts(&[&[1], &[2], &[3]], 5.0, 8), [(1, 4), (2, 2), (3, 2)]);
        assert_eq!(counts(&[&[1, 4], &[2, 5], &[3]], 9.0, 12), [(1, 2), (4, 2), (2, 2), (5, 2), (3, 4)]);
        assert_eq!(counts(&[&[1], &[2], &[3]], 5.0, 2), [(1, 1), (2, 1), (3, 0)]);
    }

    #[test]
    fn the_members_of_a_host_come_together_and_unplaced_ones_last() {
        let hosts = vec![vec![WorkerId(2), WorkerId(4)], vec![WorkerId(9)], vec![WorkerId(3)]];
        let sorted = Placement { hosts, piece_cost: 0.0 }.sort((1..=4).map(|id| (WorkerId(id), 0)).collect());
        assert_eq!(sorted.iter().map(|(member, _)| member.0).collect::<Vec<_>>(), [2, 4, 3, 1]);
    }
}
