//! A run's model: one of Shoal's own, or one that a script brings.

use std::{fs, io, path::PathBuf, sync::Arc};

use shoal_model::{Card, Network, Origin};
use shoal_protocol::{DataFile, Layout, OptimizerSpec, Step};

#[derive(Clone)]
pub enum Model {
    Builtin {
        card: Arc<Card>,
        network: Network,
        data: Vec<DataFile>,
    },
    /// With where its file is kept.
    External(Arc<Origin>, PathBuf),
    /// No script has supplied it yet.
    Awaited,
}

impl Model {
    pub fn layout(&self) -> Layout {
        match self {
            Self::Builtin { network, .. } => network.layout(),
            Self::External(origin, _) => origin.layout.clone(),
            Self::Awaited => Layout::default(),
        }
    }

    pub fn parameters(&self) -> usize {
        match self {
            Self::Builtin { network, .. } => network.parameters(),
            Self::External(origin, _) => origin.layout.parameters(),
            Self::Awaited => 0,
        }
    }

    pub fn card(&self) -> Option<&Arc<Card>> {
        if let Self::Builtin { card, .. } = self { Some(card) } else { None }
    }

    pub fn origin(&self) -> Option<&Arc<Origin>> {
        if let Self::External(origin, _) = self { Some(origin) } else { None }
    }

    pub fn data(&self) -> &[DataFile] {
        if let Self::Builtin { data, .. } = self { data } else { &[] }
    }

    pub fn groups(&self) -> Vec<OptimizerSpec> {
        self.origin().map(|origin| origin.manifest.optimizers()).unwrap_or_default()
    }

    /// For workers.
    pub fn description(&self) -> String {
        let manifest = || self.origin().map(|origin| origin.text.clone()).unwrap_or_default();
        self.card().map_or_else(manifest, |card| card.to_json())
    }

    /// `weights` are those of `step`.
    pub fn to_safetensors(&self, weights: &[f32], step: Step) -> io::Result<Vec<u8>> {
        match self {
            Self::Builtin { network, .. } => Ok(network.to_safetensors(weights)),
            Self::External(origin, file) => {
                origin.to_safetensors(&fs::read(file)?, weights, step).map_err(io::Error::other)
            }
            Self::Awaited => Err(io::Error::other("no script has supplied it")),
        }
    }
}
