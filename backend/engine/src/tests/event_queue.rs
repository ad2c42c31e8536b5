//! A simulation's clock, and the events that are due later.

use std::{collections::BTreeMap, time::Instant};

pub struct EventQueue<Event> {
    /// The number in each key keeps events of the same instant in the order in which they were scheduled.
    events: BTreeMap<(Instant, u64), Event>,
    scheduled: u64,
}

impl<Event> Default for EventQueue<Event> {
    fn default() -> Self {
        Self { events: BTreeMap::new(), scheduled: 0 }
    }
}

impl<Event> EventQueue<Event> {
    pub fn schedule(&mut self, at: Instant, event: Event) {
        self.scheduled += 1;
        self.events.insert((at, self.scheduled), event);
    }

    /// Removes the next event, if it is due by `deadline`.
    pub fn pop_due(&mut self, deadline: Instant) -> Option<(Instant, Event)> {
        let next = self.events.first_entry().filter(|next| next.key().0 <= deadline)?;
        let ((at, _), event) = next.remove_entry();
        Some((at, event))
    }
}
