//! Opens and writes safetensors files, whatever model they hold.

use std::{
    cmp::Reverse,
    collections::HashMap,
    io::{self, Write},
};

use safetensors::{
    Dtype, SafeTensorError, SafeTensors,
    tensor::{Metadata, TensorInfo},
};

const FORMAT_VERSION: &str = "1";
/// This is enough for some 100,000 tensors. It is limited because parsing a header takes many times its size
/// in memory.
const MAX_HEADER_BYTES: u64 = 16 << 20;

/// Why a safetensors file cannot supply a model's weights.
#[derive(Debug, thiserror::Error)]
pub enum WeightsFileError {
    #[error("its header has {0} bytes, and the limit is {MAX_HEADER_BYTES}")]
    HeaderTooLong(u64),
    #[error("it is not a whole safetensors file ({0})")]
    Malformed(SafeTensorError),
    #[error("it has no f32 tensor {name:?} of the shape {shape:?}")]
    MissingTensor { name: String, shape: Vec<usize> },
}

/// A tensor that is to be written to a file.
pub struct TensorEntry<Values> {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub values: Values,
}

/// Writes the bytes that `safetensors::serialize` would return, without holding them all in memory.
pub fn write_safetensors_file<Values>(
    mut entries: Vec<TensorEntry<Values>>,
    out: &mut dyn Write,
    write_values: impl Fn(&Values, &mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    entries.sort_by_key(|entry| (Reverse(entry.dtype), entry.name.clone()));
    let mut end = 0;
    let describe = |TensorEntry { name, dtype, shape, .. }: &TensorEntry<Values>| {
        let start = end;
        end += shape.iter().product::<usize>() * dtype.bitsize() / 8;
        (name.clone(), TensorInfo { dtype: *dtype, shape: shape.clone(), data_offsets: (start, end) })
    };
    // The metadata has only one key, since a second would make the header's bytes follow a hash map's order.
    let metadata = HashMap::from([("shoal_format".to_owned(), FORMAT_VERSION.to_owned())]);
    let header =
        Metadata::new(Some(metadata), entries.iter().map(describe).collect()).map_err(io::Error::other)?;
    let mut header = serde_json::to_vec(&header)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;
    entries.iter().try_for_each(|entry| write_values(&entry.values, out))
}

/// Parses a safetensors file's header, and checks that the file is whole.
pub fn open_safetensors(file: &[u8]) -> Result<SafeTensors<'_>, WeightsFileError> {
    let header_bytes = file.first_chunk().map_or(0, |length| u64::from_le_bytes(*length));
    if header_bytes > MAX_HEADER_BYTES && header_bytes <= file.len() as u64 {
        return Err(WeightsFileError::HeaderTooLong(header_bytes));
    }
    SafeTensors::deserialize(file).map_err(WeightsFileError::Malformed)
}
