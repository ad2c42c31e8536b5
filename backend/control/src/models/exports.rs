//! Writes weights that are not in a model's file yet to a temporary one, which their downloads share.

use std::{
    collections::HashSet,
    io::{BufWriter, Write},
    sync::Arc,
    time::Instant,
};

use shoal_protocol::{Incarnation, Step, Which};
use shoal_store::is_out_of_space;
use tokio::sync::Mutex;

use super::state::ModelState;
use crate::{
    Blob, Error,
    blob::WeakBlob,
    context::{Context, blocking},
    resources::check_room_for_values,
};

/// The versions of one run's weights that are being downloaded may take this much disk.
const MAX_EXPORT_BYTES: u64 = 1 << 30;
/// This many versions are allowed whatever their size.
const MIN_VERSIONS: usize = 4;

/// One run's exports that may still be in use. The lock is held while one is made.
#[derive(Default)]
pub struct Exports(Mutex<Vec<Export>>);

struct Export {
    which: Option<Which>,
    /// When the run was asked for its weights.
    requested: Instant,
    version: (Incarnation, Step),
    file: WeakBlob,
}

impl Exports {
    /// Returns a safetensors file of weights that are no older than this call. It awaits `state` only if no other
    /// request has made such a file meanwhile.
    pub async fn get(
        &self,
        context: &Arc<Context>,
        which: Option<Which>,
        state: impl Future<Output = Result<ModelState, Error>>,
    ) -> Result<Blob, Error> {
        let called = Instant::now();
        let mut exports = self.0.lock().await;
        let mut fresh = exports.iter().filter(|export| export.which == which && export.requested >= called);
        if let Some(file) = fresh.find_map(|export| export.file.upgrade()) {
            return Ok(file);
        }
        let requested = Instant::now();
        let state = state.await?;
        let version = (state.incarnation, state.select(which)?.1);
        let mut same_version = exports.iter().filter(|export| export.version == version);
        let file = match same_version.find_map(|export| export.file.upgrade()) {
            Some(file) => file,
            None => {
                check_version_limit(&exports, state.file_bytes())?;
                let weights_lock = context.weights_lock.clone().lock_owned().await;
                let context = context.clone();
                blocking(move || {
                    let _held_until_written = weights_lock;
                    export(&context, &state, which)
                })
                .await?
            }
        };
        exports.retain(|export| {
            export.file.upgrade().is_some() && (export.which, export.version) != (which, version)
        });
        exports.push(Export { which, requested, version, file: file.downgrade() });
        Ok(file)
    }
}

fn check_version_limit(exports: &[Export], bytes_each: u64) -> Result<(), Error> {
    let in_use = exports.iter().filter(|export| export.file.upgrade().is_some());
    let versions = in_use.map(|export| export.version).collect::<HashSet<_>>().len();
    if versions < MIN_VERSIONS || (versions as u64 + 1) * bytes_each <= MAX_EXPORT_BYTES {
        return Ok(());
    }
    Err(Error::TooManyExports(versions))
}

/// Writes the file to disk, or to memory if the disk has no room.
fn export(context: &Context, state: &ModelState, which: Option<Which>) -> Result<Blob, Error> {
    let state = state.load()?;
    let (which, _) = state.select(which)?;
    let bytes = state.file_bytes();
    let write_to_disk = || {
        let file = context.disk.temporary_file()?;
        let mut out = BufWriter::with_capacity(1 << 18, &file);
        state.write_safetensors(which, &mut out)?;
        out.flush()?;
        drop(out);
        Ok(Blob::from_file(file)?)
    };
    if context.disk.usable_bytes().is_ok_and(|usable| usable >= bytes) {
        match write_to_disk() {
            Err(Error::Io(error)) if is_out_of_space(&error) => {}
            outcome => return outcome,
        }
    }
    let permit =
        context.exports_in_memory.clone().try_acquire_owned().map_err(|_| context.disk.low_disk_error())?;
    check_room_for_values(2 * (bytes as usize / 4))?;
    let mut file = Vec::with_capacity(bytes as usize);
    state.write_safetensors(which, &mut file)?;
    Ok(Blob::in_memory(file, Some(permit)))
}
