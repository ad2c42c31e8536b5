//! A script's state at one step. Its tensors stay in files, where they are found by their hashes, so that a tensor that
//! has not changed is neither sent nor stored again.

use std::{
    collections::{HashMap, HashSet},
    io::{self, Write},
};

use parking_lot::Mutex;
use safetensors::Dtype;
use shoal_buffers::tensor_bytes::TensorHasher;
use shoal_model::{TensorEntry, write_safetensors_file};
use shoal_protocol::{StateHeader, StateIndex, TensorInfo};

use crate::Blob;

/// Tensors are read in parts of this size, and not mapped, so that they do not count as the server's memory.
const READ_BYTES: u64 = 1 << 20;

/// Where a tensor's bytes are.
#[derive(Clone)]
pub struct Location {
    pub(super) file: Blob,
    pub(super) offset: u64,
    pub(super) bytes: u64,
    /// Whether the file is the run's origin, which stays for as long as the run.
    pub(super) is_in_origin: bool,
}

impl Location {
    pub fn new(file: &Blob, offset: u64, bytes: u64) -> Self {
        Self { file: file.clone(), offset, bytes, is_in_origin: false }
    }

    /// Returns up to `limit` of the tensor's bytes, from `start` on.
    pub fn read(&self, start: u64, limit: u64) -> io::Result<Vec<u8>> {
        let mut part = vec![0; limit.min(self.bytes - start) as usize];
        self.file.read_exact_at(&mut part, self.offset + start).map(|()| part)
    }

    fn parts(&self) -> impl Iterator<Item = io::Result<Vec<u8>>> {
        (0..self.bytes).step_by(READ_BYTES as usize).map(|start| self.read(start, READ_BYTES))
    }

    pub(super) fn copy_to(&self, out: &mut dyn Write) -> io::Result<()> {
        self.parts().try_for_each(|part| out.write_all(&part?))
    }

    /// Hashes the tensor, and returns its entry for an index.
    pub(super) fn describe(&self, name: &str, dtype: &str, shape: &[usize]) -> io::Result<TensorInfo> {
        let mut hasher = TensorHasher::default();
        self.parts().try_for_each(|part| part.map(|part| hasher.update(&part)))?;
        Ok(TensorInfo {
            name: name.to_owned(),
            dtype: dtype.to_owned(),
            shape: shape.to_vec(),
            bytes: self.bytes,
            hash: hasher.finish(),
            is_weight: false,
        })
    }
}

#[derive(Default)]
pub struct ScriptState {
    pub header: StateHeader,
    pub index: StateIndex,
    /// The weights of the validation in `header.best`.
    pub best_weights: Vec<TensorInfo>,
    /// Each tensor's place, by its hash. Those in temporary files move once a checkpoint has them.
    pub(super) locations: Mutex<HashMap<String, Location>>,
}

fn parse_dtype(tensor: &TensorInfo) -> io::Result<Dtype> {
    Ok(serde_json::from_value(tensor.dtype.as_str().into())?)
}

/// Checks what a worker says of its tensors, as far as a safetensors file depends on that.
pub fn check_index(index: &StateIndex) -> io::Result<()> {
    let mut names = HashSet::new();
    let mut sizes = HashMap::new();
    for tensor in &index.tensors {
        let bits = parse_dtype(tensor)?.bitsize() as u64;
        let bits = tensor.shape.iter().try_fold(bits, |bits, length| bits.checked_mul(*length as u64));
        let has_its_size = bits.is_some_and(|bits| bits / 8 == tensor.bytes)
            && *sizes.entry(&tensor.hash).or_insert(tensor.bytes) == tensor.bytes;
        if !has_its_size || !names.insert(&tensor.name) {
            return Err(io::Error::other(format!(
                "the tensor {:?} is repeated or has the wrong size",
                tensor.name
            )));
        }
    }
    Ok(())
}

impl ScriptState {
    pub(super) fn new(
        header: StateHeader,
        index: StateIndex,
        best_weights: Vec<TensorInfo>,
        locations: HashMap<String, Location>,
    ) -> Self {
        Self { header, index, best_weights, locations: Mutex::new(locations) }
    }

    /// Returns the state that follows this one. `received` has those of its tensors that this one lacks.
    pub fn followed_by(
        &self,
        header: StateHeader,
        index: StateIndex,
        received: HashMap<String, Location>,
    ) -> Self {
        let best_weights = match &header.best {
            Some(best) if best.step == header.position.step => index.weights().cloned().collect(),
            _ => self.best_weights.clone(),
        };
        let used: HashSet<&String> =
            index.tensors.iter().chain(&best_weights).map(|tensor| &tensor.hash).collect();
        let mut locations = self.locations.lock().clone();
        locations.retain(|hash, location| location.is_in_origin || used.contains(hash));
        locations.extend(received);
        Self::new(header, index, best_weights, locations)
    }

    pub fn location(&self, tensor: &TensorInfo) -> io::Result<Location> {
        let found = self
            .locations
            .lock()
            .get(&tensor.hash)
            .filter(|location| location.bytes == tensor.bytes)
            .cloned();
        found.ok_or_else(|| io::Error::other(format!("the tensor {:?} is missing", tensor.name)))
    }

    pub fn write_safetensors<'a>(
        &self,
        tensors: impl Iterator<Item = &'a TensorInfo>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let entry = |tensor: &TensorInfo| {
            let TensorInfo { name, shape, .. } = tensor.clone();
            Ok(TensorEntry { name, dtype: parse_dtype(tensor)?, shape, values: self.location(tensor)? })
        };
        write_safetensors_file(tensors.map(entry).collect::<io::Result<_>>()?, out, Location::copy_to)
    }
}
