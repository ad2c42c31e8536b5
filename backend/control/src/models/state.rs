//! A run's model with its weights, and the files that are written from them.

use std::{
    io::{self, Write},
    ops::Range,
    sync::Arc,
};

use shoal_protocol::{Incarnation, Run, Step, TensorInfo, Validation, Which};
use shoal_store::{Hashing, RunFolder};

use super::{builtin_state::BuiltinState, script::ScriptState};
use crate::Error;

/// More than a safetensors header takes for one tensor, apart from its name.
const HEADER_BYTES_PER_TENSOR: u64 = 256;

#[derive(Clone)]
pub struct ModelState {
    pub contents: StateContents,
    /// Within one incarnation, a step has only one set of weights.
    pub incarnation: Incarnation,
}

#[derive(Clone)]
pub enum StateContents {
    Builtin(BuiltinState),
    Script(Arc<ScriptState>),
}

impl ModelState {
    pub fn step(&self) -> Step {
        match &self.contents {
            StateContents::Builtin(state) => state.checkpoint.position.step,
            StateContents::Script(state) => state.header.position.step,
        }
    }

    fn best(&self) -> Option<&Validation> {
        match &self.contents {
            StateContents::Builtin(state) => state.checkpoint.best.as_ref().map(|(best, _)| best),
            StateContents::Script(state) => state.header.best.as_ref(),
        }
    }

    /// Whether `load` brings weights into memory, for which the caller must hold `Context::weights_lock`.
    pub fn needs_loading(&self) -> bool {
        matches!(&self.contents, StateContents::Builtin(state) if state.source.is_some())
    }

    /// Call this before any of the methods that write.
    pub fn load(&self) -> Result<Self, Error> {
        let contents = match &self.contents {
            StateContents::Builtin(state) => StateContents::Builtin(state.load()?),
            script @ StateContents::Script(_) => script.clone(),
        };
        Ok(Self { contents, ..*self })
    }

    /// Resolves `which`, and returns those weights' step. By default they are the best if the run has been validated,
    /// and else the last.
    pub fn select(&self, which: Option<Which>) -> Result<(Which, Step), Error> {
        match (which, self.best()) {
            (Some(Which::Best), None) => Err(Error::NoBestWeights),
            (Some(Which::Best) | None, Some(best)) => Ok((Which::Best, best.step)),
            (Some(Which::Last), _) | (None, None) => Ok((Which::Last, self.step())),
        }
    }

    /// Returns about the size of the model's safetensors file.
    pub fn file_bytes(&self) -> u64 {
        let in_file = |tensor: &TensorInfo| tensor.bytes + tensor.name.len() as u64 + HEADER_BYTES_PER_TENSOR;
        match &self.contents {
            StateContents::Builtin(state) => state.file_bytes(),
            StateContents::Script(state) => state.index.weights().map(in_file).sum(),
        }
    }

    pub fn write_safetensors(&self, which: Which, out: &mut dyn Write) -> Result<(), Error> {
        match (&self.contents, which) {
            (StateContents::Builtin(state), _) => state.write_safetensors(which, out),
            (StateContents::Script(state), Which::Best) => {
                Ok(state.write_safetensors(state.best_weights.iter(), out)?)
            }
            (StateContents::Script(state), Which::Last) => {
                Ok(state.write_safetensors(state.index.weights(), out)?)
            }
        }
    }

    /// Returns where the body lies in the file.
    pub fn write_checkpoint(&self, out: &mut dyn Write) -> io::Result<Range<u64>> {
        match &self.contents {
            StateContents::Builtin(state) => state.checkpoint.write(out),
            StateContents::Script(state) => state.write_checkpoint(out),
        }
    }

    /// Writes the files that an ended run keeps, and records them in `run`.
    pub fn store(&self, folder: &RunFolder, run: &mut Run) -> Result<(), Error> {
        let loaded = self.load()?;
        let stage = |which| {
            folder.stage(|out| {
                let mut out = Hashing::new(out);
                loaded.write_safetensors(which, &mut out)?;
                let (_, sha256) = out.finish();
                Ok::<_, Error>(sha256)
            })
        };
        if let StateContents::Builtin(BuiltinState { card, .. }) = &self.contents {
            // The card's file may have been damaged or removed since the run began.
            folder.write(&folder.model_card(), |out| out.write_all(card.to_json().as_bytes()))?;
        }
        // Both are written before either is in place, so that a full disk leaves no file that the run does not show.
        let best = loaded.best().is_some().then(|| stage(Which::Best)).transpose()?;
        let (last, sha256) = stage(Which::Last)?;
        folder.place(last, &folder.last_model())?;
        if let Some((best, _)) = best {
            folder.place(best, &folder.best_model())?;
        }
        run.weights_sha256 = Some(sha256);
        run.best_validation = loaded.best().cloned();
        Ok(())
    }
}
