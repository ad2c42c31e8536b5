//! Writes the tensors of a replica's state that the saved state lacks to a temporary file, and checks their hashes.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    io::{self, Write},
    mem,
    sync::Arc,
};

use shoal_buffers::{
    Buffer,
    tensor_bytes::{TensorHasher, buffer_bytes},
};
use shoal_protocol::{StateHeader, StateIndex, TensorInfo};

use crate::{
    Blob,
    context::Context,
    models::{Location, ScriptState, check_index},
    resources::check_room_for_values,
};

enum Sink {
    File(File),
    Memory(Vec<u8>),
}

pub struct Receiving {
    header: StateHeader,
    index: StateIndex,
    previous: Arc<ScriptState>,
    wanted: Vec<TensorInfo>,
    /// The number of wanted tensors that have arrived, and how much of the next has.
    complete: usize,
    received_bytes: u64,
    hasher: TensorHasher,
    sink: Sink,
}

impl Receiving {
    /// Also returns the positions in the index of the tensors to ask for. If the disk has no room for them, or
    /// `avoids_disk`, they are kept in memory.
    pub fn begin(
        header: StateHeader,
        index: StateIndex,
        previous: Arc<ScriptState>,
        context: &Context,
        avoids_disk: bool,
    ) -> io::Result<(Self, Vec<usize>)> {
        check_index(&index)?;
        let mut hashes = HashSet::new();
        let is_wanted = |(_, tensor): &(usize, TensorInfo)| {
            previous.location(tensor).is_err() && hashes.insert(tensor.hash.clone())
        };
        let (positions, wanted): (Vec<_>, Vec<_>) =
            index.tensors.iter().cloned().enumerate().filter(is_wanted).unzip();
        let bytes = wanted.iter().fold(0, |bytes, tensor| tensor.bytes.saturating_add(bytes));
        let sink = if !avoids_disk && context.disk.usable_bytes().is_ok_and(|usable| usable >= bytes) {
            Sink::File(context.disk.temporary_file()?)
        } else {
            check_room_for_values(bytes as usize / 4).map_err(io::Error::other)?;
            Sink::Memory(Vec::with_capacity(bytes as usize))
        };
        let hasher = TensorHasher::default();
        let mut receiving =
            Self { header, index, previous, wanted, complete: 0, received_bytes: 0, hasher, sink };
        receiving.pass_complete_tensors()?;
        Ok((receiving, positions))
    }

    pub fn is_complete(&self) -> bool {
        self.complete == self.wanted.len()
    }

    pub fn add(&mut self, buffer: &Buffer) -> io::Result<()> {
        let Some(tensor) = self.wanted.get(self.complete) else { return Ok(()) };
        let bytes = buffer_bytes(buffer, tensor.bytes - self.received_bytes);
        self.hasher.update(bytes);
        self.received_bytes += bytes.len() as u64;
        match &mut self.sink {
            Sink::File(file) => file.write_all(bytes)?,
            Sink::Memory(memory) => memory.extend_from_slice(bytes),
        }
        self.pass_complete_tensors()
    }

    /// An empty tensor is complete as soon as it is next.
    fn pass_complete_tensors(&mut self) -> io::Result<()> {
        while let Some(tensor) =
            self.wanted.get(self.complete).filter(|tensor| tensor.bytes == self.received_bytes)
        {
            if mem::take(&mut self.hasher).finish() != tensor.hash {
                return Err(io::Error::other(format!(
                    "the tensor {:?} changed while it was sent",
                    tensor.name
                )));
            }
            self.complete += 1;
            self.received_bytes = 0;
        }
        Ok(())
    }

    pub fn finish(self) -> io::Result<ScriptState> {
        let file = match self.sink {
            Sink::File(file) => Blob::from_file(file)?,
            Sink::Memory(bytes) => Blob::in_memory(bytes, None),
        };
        let mut offset = 0;
        let mut received = HashMap::new();
        for TensorInfo { hash, bytes, .. } in self.wanted {
            received.insert(hash, Location::new(&file, offset, bytes));
            offset += bytes;
        }
        Ok(self.previous.followed_by(self.header, self.index, received))
    }
}
