//! Training under `local`: a worker takes several updates by itself, and reports how far they moved it.

use shoal_model::{Optimizer, Update, squared_norm};
use shoal_protocol::{Layout, OptimizerSpec, Pass, Plan, Score, Spec, Step, Task};

use crate::{Computed, Exchange, GradientSource, Interrupted, source::Private};

pub struct LocalSteps<Source> {
    source: Source,
    spec: OptimizerSpec,
    batch_size: u32,
    layers: usize,
    /// The worker's own weights, and room for their next version.
    own: [Vec<f32>; 2],
    /// Its state lasts from one round to the next, and is lost with the worker.
    optimizer: Optimizer,
    updates: Step,
}

impl<Source> LocalSteps<Source> {
    pub fn new(source: Source, spec: &Spec, layout: &Layout) -> Self {
        Self {
            source,
            spec: spec.optimizer,
            batch_size: spec.batch_size,
            layers: layout.layers(),
            own: [(); 2].map(|()| vec![0.0; layout.parameters()]),
            optimizer: Optimizer::new(spec.optimizer.rule, layout.parameters()),
            updates: Step(0),
        }
    }

    /// The worker's shards of each of the round's batches. A short batch may leave it none.
    fn batches(&self, Task { plan, shards }: Task) -> impl Iterator<Item = Task> + use<Source> {
        let size = self.batch_size;
        let batch = move |done: u32| Plan {
            offset: plan.offset + u64::from(done),
            rows: size.min(plan.rows - done),
            ..plan
        };
        (0..plan.rows)
            .step_by(size as usize)
            .map(move |done| Task { plan: batch(done), shards })
            .filter(|task| task.rows() > 0)
    }
}

impl<Source: GradientSource> GradientSource for LocalSteps<Source> {
    /// The one "gradient" is the way back to `weights`, times the rows' weight, so that the server's mean weighs it by them.
    fn compute(&mut self, task: Task, exchange: &mut dyn Exchange) -> Result<Computed, Interrupted> {
        if task.plan.pass == Pass::Validate {
            return self.source.compute(task, exchange);
        }
        exchange.weights(self.layers - 1)?;
        let (batches, (weights, gradients), [own, next]) =
            (self.batches(task), exchange.buffers(), &mut self.own);
        own.copy_from_slice(weights);
        let (mut score, mut rows, mut passes) = (Score::default(), 0, 0);
        for batch in batches {
            let computed = self.source.compute(batch, &mut Private { weights: own, gradients })?;
            let weight: f64 = computed.scores.iter().map(|part| part.weight).sum();
            computed.scores.into_iter().for_each(|part| score += part);
            (rows, passes, self.updates) =
                (rows + computed.rows, passes + computed.passes, self.updates.next());

            let clip = self.spec.clip(|| squared_norm(&gradients[0]).sqrt() / weight);
            let update =
                Update { gradient: &gradients[0], scale: clip as f32 / weight as f32, old: own, new: next };
            if !self.optimizer.apply(self.updates, task.plan.lr, update) {
                // The server refuses this round, and the spoilt state must not spoil its second attempt.
                (self.optimizer, self.updates) = (Optimizer::new(self.spec.rule, weights.len()), Step(0));
                score.loss = f64::NAN;
                break;
            }
            std::mem::swap(own, next);
        }
        for (change, (before, after)) in gradients[0].iter_mut().zip(weights.iter().zip(&*own)) {
            *change = (before - after) * score.weight as f32;
        }
        (0..self.layers).for_each(|layer| exchange.push(layer));
        Ok(Computed { scores: vec![score], outcomes: Vec::new(), rows, passes })
    }
}
