//! A machine's GPU adapters, and which of them a run uses.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A GPU, as its driver reports it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct Adapter {
    /// The adapter's position in the machine's list, by which a spec can choose it.
    pub index: u32,
    pub name: String,
    pub kind: AdapterKind,
    /// Whether the adapter is a driver that computes on the CPU, and so is slower than a CPU worker.
    pub software: bool,
    /// The graphics API that drives the adapter, which is `vulkan` or `metal`.
    pub api: String,
    pub driver: String,
}

/// The kind of a GPU. The kinds are listed from the most preferred to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AdapterKind {
    Discrete,
    Integrated,
    Other,
    Software,
}

/// A choice of GPU: an adapter's index, or text that the names of the wanted adapters contain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "must be an adapter's index, or a part of its name")]
pub enum Preference {
    Index(u32),
    Name(String),
}

/// Why a machine has no adapter for a run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoUsableAdapter {
    #[error("this machine has no GPU with a Vulkan or Metal driver")]
    NoGpu,
    #[error(
        "CUDA_VISIBLE_DEVICES is {0:?}, which names none of the GPUs that have a Vulkan or Metal driver here"
    )]
    NoneGranted(String),
    #[error(
        "CUDA_VISIBLE_DEVICES is {0:?}, and only CUDA knows its numbers for GPUs of several models; name them by UUID, \
         or set CUDA_DEVICE_ORDER=PCI_BUS_ID"
    )]
    UnknownOrder(String),
    #[error("no GPU is {}; this machine has {}", serde_json::json!(preference), available.join("; "))]
    NoMatch { preference: Option<Preference>, available: Vec<String> },
}

impl fmt::Display for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {}, {}{}", self.index, self.name, if self.software { " (software)" } else { "" })
    }
}

impl Adapter {
    /// Returns the adapters that match `preference` or, without a preference, those of the best kind.
    pub fn usable<'a>(
        all: &'a [Self],
        preference: Option<&Preference>,
    ) -> Result<Vec<&'a Self>, NoUsableAdapter> {
        let best = all.iter().map(|adapter| adapter.kind).min();
        let best = best.ok_or(NoUsableAdapter::NoGpu)?;
        let is_wanted = |adapter: &&Self| match preference {
            Some(Preference::Index(index)) => adapter.index == *index,
            Some(Preference::Name(part)) => adapter.name.to_lowercase().contains(&part.to_lowercase()),
            None => adapter.kind == best,
        };
        let usable: Vec<_> = all.iter().filter(is_wanted).collect();
        if usable.is_empty() {
            let available = all.iter().map(Self::to_string).collect();
            return Err(NoUsableAdapter::NoMatch { preference: preference.cloned(), available });
        }
        Ok(usable)
    }
}
