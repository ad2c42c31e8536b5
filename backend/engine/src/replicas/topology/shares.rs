//! Sizes the members' slices by the measured speed of their hosts' links.
//!
//! Among *h* hosts, one that sums the share *f* of a gradient of *M* bytes sends (1 − *f*) × *M* in pieces and
//! (*h* − 1) × *f* × *M* in sums, and receives as much. That is (1 + (*h* − 2) × *f*) × *M* each way, which is under 2 × *M*
//! with even shares, and *M* with none.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::RangeInclusive,
};

use shoal_protocol::{Cut, LinkRates, SliceOwner, WorkerId};

use super::{Layout, median};

/// A member's rates are kept for this many passes, and count once it has them for `MIN_PASSES`.
const MAX_PASSES: usize = 5;
const MIN_PASSES: usize = 2;
/// A link is slow if it has not reached this share of the typical host's rate in any of those passes. Smaller differences
/// are mostly noise, which would unbalance the links.
const SLOW_RATIO: f64 = 0.65;
/// A report outside this range of bytes a second is ignored.
const PLAUSIBLE_RATES: RangeInclusive<f64> = 1.0..=1e13;
const TOTAL_WEIGHT: f64 = 65_536.0;

#[derive(Default)]
pub struct Rates {
    recent: BTreeMap<WorkerId, VecDeque<LinkRates>>,
}

fn slower_direction(rates: &LinkRates) -> f64 {
    rates.sending.min(rates.receiving)
}

impl Rates {
    pub fn record(&mut self, member: WorkerId, rates: LinkRates) {
        if [rates.sending, rates.receiving].iter().all(|rate| PLAUSIBLE_RATES.contains(rate)) {
            let recent = self.recent.entry(member).or_default();
            recent.truncate(MAX_PASSES - 1);
            recent.push_front(rates);
        }
    }

    pub fn remove(&mut self, member: WorkerId) {
        self.recent.remove(&member);
    }

    /// Returns a member's median rates.
    pub fn of_member(&self, member: WorkerId) -> Option<LinkRates> {
        let recent = self.recent.get(&member)?;
        Some(LinkRates {
            sending: median(recent.iter().map(|rates| rates.sending))?,
            receiving: median(recent.iter().map(|rates| rates.receiving))?,
        })
    }

    /// Returns the median host's rate, in bytes a second.
    pub fn of_typical_host(&self, layout: &Layout) -> Option<f64> {
        let of_member = |member: &WorkerId| self.of_member(*member).as_ref().map(slower_direction);
        median(layout.hosts.iter().filter_map(|members| members.iter().map(of_member).sum()))
    }

    /// Returns a slow host's rate as a share of the typical one, and 1 for any other host.
    fn relative_speed(&self, members: &[WorkerId], typical: Option<f64>) -> f64 {
        let best_of = |member: &WorkerId| {
            let recent = self.recent.get(member).filter(|recent| recent.len() >= MIN_PASSES)?;
            recent.iter().map(slower_direction).reduce(f64::max)
        };
        let best: Option<f64> = members.iter().map(best_of).sum();
        best.zip(typical)
            .map(|(best, typical)| best / typical)
            .filter(|speed| *speed < SLOW_RATIO)
            .unwrap_or(1.0)
    }

    /// Returns the members of the slowest host, if it is slow.
    pub fn slowest_host<'a>(&self, layout: &'a Layout) -> Option<&'a [WorkerId]> {
        let typical = self.of_typical_host(layout);
        let speeds = layout.hosts.iter().map(|members| (self.relative_speed(members, typical), &members[..]));
        speeds
            .filter(|(speed, _)| *speed < 1.0)
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .map(|(_, members)| members)
    }

    pub fn cut(&self, layout: &Layout) -> Cut {
        let typical = self.of_typical_host(layout);
        let owners =
            |members: &[WorkerId]| members.iter().filter(|member| layout.may_own_slice(**member)).count();
        let speed = |members: &Vec<WorkerId>| {
            if owners(members) > 0 { self.relative_speed(members, typical) } else { 0.0 }
        };
        let shares = balance(layout.hosts.iter().map(speed).collect());
        let hosts = layout.hosts.iter().zip(shares).map(|(members, share)| {
            let weight = (TOTAL_WEIGHT * share / owners(members) as f64).ceil() as u32;
            let owner = |&worker| SliceOwner {
                worker,
                weight: if layout.may_own_slice(worker) { weight } else { 0 },
            };
            members.iter().map(owner).collect()
        });
        Cut { hosts: hosts.collect() }
    }
}

/// Returns the shares with which all hosts that have one are done at the same time. A host with the speed 0 gets none.
fn balance(mut speeds: Vec<f64>) -> Vec<f64> {
    // With two hosts the shares do not change the traffic, and any positive number gives a fair result.
    let others = speeds.len().saturating_sub(2).max(1) as f64;
    loop {
        let owners = speeds.iter().filter(|speed| **speed > 0.0).count() as f64;
        let time = (others + owners) / speeds.iter().sum::<f64>();
        let is_too_slow = |speed: &&mut f64| **speed > 0.0 && **speed * time <= 1.0;
        match speeds.iter_mut().find(is_too_slow) {
            Some(speed) => *speed = 0.0,
            None => return speeds.iter().map(|speed| (speed * time - 1.0).max(0.0) / others).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slower_host_gets_a_smaller_share_and_a_very_slow_one_none() {
        let percents = |speeds: &[f64]| {
            balance(speeds.to_vec()).iter().map(|share| (100.0 * share).round()).collect::<Vec<_>>()
        };
        assert_eq!(percents(&[1.0; 5]), [20.0; 5]);
        assert_eq!(percents(&[1.0, 1.0, 0.25, 1.0, 1.0]), [25.0, 25.0, 0.0, 25.0, 25.0]);
        assert_eq!(percents(&[1.0, 1.0, 0.64, 1.0, 1.0]), [24.0, 24.0, 3.0, 24.0, 24.0]);
        assert_eq!(percents(&[0.0, 0.1, 0.0]), [0.0, 100.0, 0.0]);
        assert_eq!((percents(&[1.0]), percents(&[1.0, 1.0])), (vec![100.0], vec![50.0, 50.0]));
    }
}
