//! The checkpoint of a script's run. Its body has each distinct tensor once, except those that the run's origin has.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    ops::Range,
    path::Path,
};

use serde::{Deserialize, Serialize};
use shoal_protocol::{StateHeader, StateIndex, TensorInfo};
use shoal_store::{CheckpointError, CheckpointFile, CheckpointFormat, write_checkpoint_file};

use super::{Location, Origin, ScriptState};
use crate::Blob;

#[derive(Serialize, Deserialize)]
struct Header {
    header: StateHeader,
    index: StateIndex,
    best_weights: Vec<TensorInfo>,
    /// The size of each tensor in the body, by its hash. The body is in the order of the hashes.
    stored: BTreeMap<String, u64>,
}

fn locate_in(
    file: &Blob,
    mut offset: u64,
    stored: BTreeMap<String, u64>,
) -> impl Iterator<Item = (String, Location)> {
    stored.into_iter().map(move |(hash, bytes)| {
        offset += bytes;
        (hash, Location::new(file, offset - bytes, bytes))
    })
}

impl ScriptState {
    fn outside_origin(&self) -> BTreeMap<String, Location> {
        self.locations.lock().clone().into_iter().filter(|(_, location)| !location.is_in_origin).collect()
    }

    fn stored_sizes(&self) -> BTreeMap<String, u64> {
        self.outside_origin().into_iter().map(|(hash, location)| (hash, location.bytes)).collect()
    }

    /// Returns where the body lies in the file.
    pub fn write_checkpoint(&self, out: &mut dyn Write) -> io::Result<Range<u64>> {
        let header = Header {
            header: self.header.clone(),
            index: self.index.clone(),
            best_weights: self.best_weights.clone(),
            stored: self.stored_sizes(),
        };
        write_checkpoint_file(out, CheckpointFormat::Tensors, &header, |out| {
            self.outside_origin().values().try_for_each(|location| location.copy_to(out))
        })
    }

    /// From now on, reads the tensors from the file that `write_checkpoint` wrote, which frees the temporary ones.
    pub fn move_to_checkpoint(&self, file: &Blob, body: &Range<u64>) {
        let moved: Vec<_> = locate_in(file, body.start, self.stored_sizes()).collect();
        self.locations.lock().extend(moved);
    }
}

impl Origin {
    /// Checks and opens one of the run's checkpoints, of either format.
    pub fn read_checkpoint(&self, path: &Path) -> Result<ScriptState, CheckpointError> {
        let checkpoint = CheckpointFile::open(path)?;
        let file = Blob::from_file(checkpoint.reader.get_ref().try_clone()?)?;
        if checkpoint.format == CheckpointFormat::Vectors {
            let layout = self.flat_layout.as_ref().ok_or(CheckpointError::Mismatch)?;
            return layout.read_checkpoint(&self.state, &checkpoint, &file);
        }
        let Header { header, index, best_weights, stored } = checkpoint.header()?;
        if stored.values().try_fold(checkpoint.body.start, |end, bytes| end.checked_add(*bytes))
            != Some(checkpoint.body.end)
        {
            return Err(CheckpointError::Damaged);
        }
        let mut locations = self.state.locations.lock().clone();
        locations.extend(locate_in(&file, checkpoint.body.start, stored));
        let state = ScriptState::new(header, index, best_weights, locations);
        let is_whole = state
            .index
            .tensors
            .iter()
            .chain(&state.best_weights)
            .all(|tensor| state.location(tensor).is_ok());
        if is_whole { Ok(state) } else { Err(CheckpointError::Mismatch) }
    }
}
