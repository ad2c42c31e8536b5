//! A machine's GPU adapters, and which of them a run uses.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct Adapter {
    /// Its place in the list.
    pub index: u32,
    pub name: String,
    pub kind: AdapterKind,
    /// It is a driver that computes on the CPU, and so is slower than a CPU worker.
    pub software: bool,
    /// `vulkan` or `metal`.
    pub api: String,
    pub driver: String,
}

/// The most promising first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AdapterKind {
    Discrete,
    Integrated,
    Other,
    Software,
}

/// An adapter's index, or a part of the names of some.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "must be an adapter's index, or a part of its name")]
pub enum Preference {
    Index(u32),
    Name(String),
}

impl fmt::Display for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {}, {}{}", self.index, self.name, if self.software { " (software)" } else { "" })
    }
}

impl Adapter {
    /// The preferred ones, or else those of the best kind. The error says why there is none.
    pub fn usable<'a>(all: &'a [Self], preference: Option<&Preference>) -> Result<Vec<&'a Self>, String> {
        let best = all.iter().map(|adapter| adapter.kind).min();
        let best = best.ok_or("this machine has no GPU with a Vulkan or Metal driver")?;
        let suits = |adapter: &&Self| match preference {
            Some(Preference::Index(index)) => adapter.index == *index,
            Some(Preference::Name(part)) => adapter.name.to_lowercase().contains(&part.to_lowercase()),
            None => adapter.kind == best,
        };
        Some(all.iter().filter(suits).collect::<Vec<_>>()).filter(|found| !found.is_empty()).ok_or_else(
            || {
                let names: Vec<_> = all.iter().map(Self::to_string).collect();
                format!("no GPU is {}; this machine has {}", serde_json::json!(preference), names.join("; "))
            },
        )
    }
}
