//! Streams a model's folder as a zip, without holding it in memory. The weights are stored uncompressed, so the zip
//! consists of some leading bytes, the weights file itself, and some trailing bytes.

use std::{
    cell::RefCell,
    io::{self, Cursor, Seek, SeekFrom, Write},
    ops::Range,
};

use axum::{
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use shoal_control::{TrainedModel, WEIGHTS_FILE};
use shoal_model::ModelCard;
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use crate::download::chunks;

const CHUNK_BYTES: usize = 1 << 18;

/// The bytes of a zip, except those in `weights_range`.
#[derive(Default)]
struct ZipSkeleton {
    bytes: Cursor<Vec<u8>>,
    weights_range: Range<u64>,
    /// The position of the next write in the whole zip.
    position: u64,
}

/// Writes to a shared skeleton, so that `weights_range` can be set while the `ZipWriter` owns the writer.
struct SkeletonWriter<'a>(&'a RefCell<ZipSkeleton>);

impl Write for SkeletonWriter<'_> {
    fn write(&mut self, written: &[u8]) -> io::Result<usize> {
        let ZipSkeleton { bytes, weights_range, position } = &mut *self.0.borrow_mut();
        if !weights_range.contains(position) {
            bytes.set_position(if *position < weights_range.start {
                *position
            } else {
                *position - (weights_range.end - weights_range.start)
            });
            bytes.write_all(written)?;
        }
        *position += written.len() as u64;
        Ok(written.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for SkeletonWriter<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let ZipSkeleton { bytes, weights_range, position } = &mut *self.0.borrow_mut();
        *position = match to {
            SeekFrom::Start(offset) => offset,
            SeekFrom::Current(offset) => position.saturating_add_signed(offset),
            SeekFrom::End(offset) => (bytes.get_ref().len() as u64 + weights_range.end - weights_range.start)
                .saturating_add_signed(offset),
        };
        Ok(*position)
    }
}

/// Returns the zip as a response. This call blocks while it reads the weights once, to compute their checksum.
pub fn model_zip(TrainedModel { card, weights }: TrainedModel) -> io::Result<Response> {
    let skeleton = RefCell::new(ZipSkeleton::default());
    let mut zip = ZipWriter::new(SkeletonWriter(&skeleton));
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    zip.start_file(ModelCard::FILE, options)?;
    zip.write_all(card.to_json().as_bytes())?;
    zip.start_file(WEIGHTS_FILE, options.large_file(weights.bytes() >= u32::MAX.into()))?;
    let start = skeleton.borrow().position;
    skeleton.borrow_mut().weights_range = start..start + weights.bytes();
    let mut chunk = vec![0; CHUNK_BYTES];
    for offset in (0..weights.bytes()).step_by(CHUNK_BYTES) {
        chunk.truncate((weights.bytes() - offset) as usize);
        weights.read_exact_at(&mut chunk, offset)?;
        zip.write_all(&chunk)?;
    }
    zip.finish()?;

    let mut head = skeleton.into_inner().bytes.into_inner();
    let length = head.len() as u64 + weights.bytes();
    let tail = head.split_off(start as usize);
    let middle = chunks(weights.clone(), 0..weights.bytes());
    let body = stream::iter([Ok(head.into())]).chain(middle).chain(stream::iter([Ok(tail.into())]));
    Ok(([(header::CONTENT_LENGTH, length)], Body::from_stream(body)).into_response())
}
