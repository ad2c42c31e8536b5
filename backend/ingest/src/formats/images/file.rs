//! Fetches the file of a row's image, and says what is wrong with one that cannot be decoded.

use std::{
    borrow::Cow,
    panic::{AssertUnwindSafe, catch_unwind},
    rc::Rc,
    sync::{Mutex, MutexGuard, PoisonError},
};

use image::{ImageError, ImageResult};

use super::jpeg;
use crate::{
    ConversionEnv, Error,
    file_set::FileSet,
    limits::{MAX_DECODING_BYTES, MAX_IMAGE_BYTES, MAX_IMAGE_SIDE},
    table::RowPosition,
};

/// A process decodes only one image at a time that needs more than this much memory, across all its conversions.
const PERMIT_BYTES: u64 = 64 << 20;
static LARGE_IMAGE_LOCK: Mutex<()> = Mutex::new(());

/// The right to hold a large image in memory. It starts out not held, and is released when it is dropped.
#[derive(Default)]
pub struct LargeImagePermit(Option<MutexGuard<'static, ()>>);

impl LargeImagePermit {
    /// Waits for the permit if `bytes` is large.
    pub fn wait_if_large(&mut self, bytes: u64) {
        if bytes > PERMIT_BYTES && self.0.is_none() {
            self.0 = Some(LARGE_IMAGE_LOCK.lock().unwrap_or_else(PoisonError::into_inner));
        }
    }
}

/// Where the rows' image files are.
pub enum ImageSource {
    /// They are the entries of a folder or a zip, and a row's position is the index of its entry.
    Listed(Rc<FileSet>),
    /// Each is the cell of a column.
    InCells,
}

/// Why one image cannot be decoded.
#[derive(Debug, thiserror::Error)]
pub enum BadImage {
    #[error(
        "the image is past the limit of {} MiB, decoded or not, of {} MiB for decoding it, \
         or of {MAX_IMAGE_SIDE} pixels a side",
        MAX_IMAGE_BYTES >> 20,
        MAX_DECODING_BYTES >> 20
    )]
    TooLarge,
    #[error("the image is empty")]
    Empty,
    #[error("the image is truncated")]
    Truncated,
    #[error("it is not a whole PNG or JPEG image ({})", .0.to_string().trim())]
    Undecodable(ImageError),
    #[error("the image is damaged")]
    DecoderPanicked,
}

impl ImageSource {
    /// Calls `read` with the bytes of a row's image file. The inner error concerns this image alone, and the
    /// outer one ends the conversion.
    pub fn read<T>(
        &self,
        position: RowPosition,
        cell: &[u8],
        env: &ConversionEnv,
        read: impl FnOnce(&[u8], &mut LargeImagePermit) -> ImageResult<T>,
    ) -> Result<Result<T, BadImage>, Error> {
        env.progress.check()?;
        let mut permit = LargeImagePermit::default();
        let file = match self {
            Self::InCells => Cow::Borrowed(cell),
            Self::Listed(file_set) => {
                let entry = &file_set.entries[position as usize];
                if entry.bytes > MAX_IMAGE_BYTES {
                    return Ok(Err(BadImage::TooLarge));
                }
                // A JPEG's decoder copies the file.
                permit.wait_if_large(2 * entry.bytes);
                let mut file = Vec::with_capacity(entry.bytes as usize);
                file_set.copy(entry, u64::MAX, &mut file, env)?;
                Cow::Owned(file)
            }
        };
        if file.is_empty() {
            return Ok(Err(BadImage::Empty));
        } else if jpeg::is_truncated(&file) {
            return Ok(Err(BadImage::Truncated));
        }
        Ok(match catch_unwind(AssertUnwindSafe(|| read(&file, &mut permit))) {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(ImageError::Limits(_))) => Err(BadImage::TooLarge),
            Ok(Err(error)) => Err(BadImage::Undecodable(error)),
            Err(_) => Err(BadImage::DecoderPanicked),
        })
    }
}
