//! Joins the blocks that the servers send into complete copies of the model's state. No value is copied here.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    sync::Arc,
};

use shoal_param_server::SavedBlock;
use shoal_protocol::{RequestId, TrainingPosition, Validation};
use shoal_store::{Checkpoint, Chunk, ChunkedVector};

pub struct Saves {
    latest: Arc<Checkpoint>,
    /// Until this is set, `latest` has everything but its vectors.
    has_weights: bool,
    /// The saves whose blocks are still arriving, oldest first.
    pending: VecDeque<PendingSave>,
    last_request: RequestId,
    /// The header from before the *closing* validation, which is one that a run has only because it ends there.
    header_before_closing: Option<Checkpoint>,
    /// The same with its vectors, once the state after that validation is saved.
    before_closing: Option<Arc<Checkpoint>>,
}

struct PendingSave {
    request: RequestId,
    /// The checkpoint without its vectors.
    header: Checkpoint,
    best: Option<Validation>,
    blocks: BTreeMap<usize, Vec<Chunk>>,
}

impl Saves {
    pub fn new(header: Checkpoint) -> Self {
        Self {
            latest: Arc::new(header),
            has_weights: false,
            pending: VecDeque::new(),
            last_request: RequestId(0),
            header_before_closing: None,
            before_closing: None,
        }
    }

    pub fn latest(&self) -> &Arc<Checkpoint> {
        &self.latest
    }

    /// Returns `latest` without a closing validation, which must not count in a fork that goes further.
    pub fn resumable(&self) -> &Arc<Checkpoint> {
        self.before_closing.as_ref().unwrap_or(&self.latest)
    }

    pub fn set_header_before_closing(&mut self, header: Checkpoint) {
        self.header_before_closing = Some(header);
    }

    pub fn has_weights(&self) -> bool {
        self.has_weights
    }

    pub fn supply_weights(&mut self, checkpoint: Checkpoint) {
        self.latest = Arc::new(checkpoint);
        self.has_weights = true;
    }

    pub fn drop_weights(&mut self) {
        let Checkpoint { position, unfinished, latest, optimizer, best, .. } = &*self.latest;
        self.latest = Arc::new(Checkpoint {
            position: *position,
            unfinished: unfinished.clone(),
            latest: latest.clone(),
            weights: ChunkedVector::default(),
            optimizer: vec![ChunkedVector::default(); optimizer.len()],
            best: best.as_ref().map(|(validation, _)| (validation.clone(), ChunkedVector::default())),
        });
        self.before_closing = None;
        self.has_weights = false;
    }

    /// Returns the position that `latest` will have once the pending saves are complete.
    pub fn newest_position(&self) -> TrainingPosition {
        self.pending.back().map_or(self.latest.position, |save| save.header.position)
    }

    pub fn last_request(&self) -> RequestId {
        self.last_request
    }

    pub fn oldest_pending(&self) -> Option<RequestId> {
        self.pending.front().map(|save| save.request)
    }

    pub fn begin(&mut self, header: Checkpoint, best: Option<Validation>) -> RequestId {
        let request = RequestId(self.last_request.0 + 1);
        self.last_request = request;
        self.pending.push_back(PendingSave { request, header, best, blocks: BTreeMap::new() });
        request
    }

    /// Changes the position of a save for which no block has arrived.
    pub fn replace_header(&mut self, request: RequestId, header: Checkpoint) {
        if let Some(save) = self.pending.iter_mut().find(|save| save.request == request) {
            save.header = header;
        }
    }

    pub fn cancel_pending(&mut self) {
        self.pending.clear();
        self.header_before_closing = None;
    }

    /// Takes one block of a model that has `blocks` of them. If that completes the oldest save, it becomes `latest`, and
    /// the previous one is returned.
    pub fn add_block(&mut self, saved: SavedBlock, blocks: usize) -> Option<Arc<Checkpoint>> {
        let save = self.pending.iter_mut().find(|save| save.request == saved.request)?;
        save.blocks.insert(saved.block, saved.vectors);
        let complete = self.pending.pop_front_if(|save| save.blocks.len() == blocks)?;
        let checkpoint = complete.into_checkpoint(&self.latest);
        let TrainingPosition { step, validation_due, .. } = checkpoint.position;
        if let Some(header) =
            self.header_before_closing.take_if(|header| header.position.step == step && !validation_due)
        {
            let earlier_best = checkpoint.best.clone().filter(|(best, _)| best.step != step);
            let best = earlier_best.or_else(|| self.latest.best.clone());
            let Checkpoint { weights, optimizer, .. } = checkpoint.clone();
            self.before_closing = Some(Arc::new(Checkpoint { weights, optimizer, best, ..header }));
        }
        Some(mem::replace(&mut self.latest, Arc::new(checkpoint)))
    }
}

impl PendingSave {
    fn into_checkpoint(self, previous: &Checkpoint) -> Checkpoint {
        let join = |index: usize| -> ChunkedVector {
            self.blocks.values().map(|vectors| vectors[index].clone()).collect()
        };
        let weights = join(0);
        let optimizer = (1..=previous.optimizer.len()).map(join).collect();
        // Each new best validation starts a save, so its weights are either in the previous save or are these.
        let best = self.best.map(|best| match &previous.best {
            Some(earlier) if earlier.0 == best => earlier.clone(),
            _ => (best, weights.clone()),
        });
        Checkpoint { weights, optimizer, best, ..self.header }
    }
}
