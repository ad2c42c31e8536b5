//! Training under `local`: a worker takes several updates by itself, and reports how far they moved it.

use shoal_model::{Optimizer, Update, squared_norm};
use shoal_protocol::{BLOCK_VALUES, Layout, OptimizerSpec, Pass, Plan, Score, Spec, Step, Task};

use crate::{Computed, Exchange, GradientSource, Interrupted, source::Private};

pub struct LocalSteps {
    source: Box<dyn GradientSource>,
    spec: OptimizerSpec,
    batch_size: u32,
    layout: Layout,
    /// The worker's own weights, and a gradient, which becomes their next version.
    own: [Vec<f32>; 2],
    /// Its state lasts from one round to the next, and is lost with the worker.
    optimizer: Optimizer,
    updates: Step,
}

impl LocalSteps {
    pub fn new(source: Box<dyn GradientSource>, spec: &Spec, layout: &Layout) -> Self {
        Self {
            source,
            spec: spec.optimizer,
            batch_size: spec.batch_size,
            layout: layout.clone(),
            own: [(); 2].map(|()| vec![0.0; layout.parameters()]),
            optimizer: Optimizer::new(spec.optimizer.rule, layout.parameters()),
            updates: Step(0),
        }
    }

    /// The worker's shards of each of the round's batches. A short batch may leave it none.
    fn batches(&self, Task { plan, shards }: Task) -> impl Iterator<Item = Task> + use<> {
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

impl GradientSource for LocalSteps {
    /// The one "gradient" is the way back to the server's weights, times the rows' weight, so that the server's mean weighs it by them.
    fn compute(&mut self, task: Task, exchange: &mut dyn Exchange) -> Result<Computed, Interrupted> {
        if task.plan.pass == Pass::Validate {
            return self.source.compute(task, exchange);
        }
        let (batches, layout, [own, next]) = (self.batches(task), &self.layout, &mut self.own);
        for layer in 0..layout.layers() {
            let blocks = own[layout.values_of(layer)].chunks_mut(BLOCK_VALUES);
            blocks.zip(exchange.weights(layer)?).for_each(|(own, block)| own.copy_from_slice(block));
        }
        let (mut score, mut rows, mut passes) = (Score::default(), 0, 0);
        for batch in batches {
            let computed =
                self.source.compute(batch, &mut Private { layout, weights: own, gradient: next })?;
            let weight: f64 = computed.scores.iter().map(|part| part.weight).sum();
            computed.scores.into_iter().for_each(|part| score += part);
            (rows, passes, self.updates) =
                (rows + computed.rows, passes + computed.passes, self.updates.next());

            let clip = self.spec.clip(|| squared_norm(next).sqrt() / weight);
            let update = Update { values: next, addend: None, scale: clip as f32 / weight as f32, old: own };
            if !self.optimizer.apply(self.updates, task.plan.lr, update) {
                // The server refuses this round, and the spoilt state must not spoil its second attempt.
                (self.optimizer, self.updates) = (Optimizer::new(self.spec.rule, own.len()), Step(0));
                score.loss = f64::NAN;
                break;
            }
            std::mem::swap(own, next);
        }
        for layer in 0..layout.layers() {
            let changes = &mut own[layout.values_of(layer)];
            for (changes, before) in changes.chunks_mut(BLOCK_VALUES).zip(exchange.weights(layer)?) {
                changes
                    .iter_mut()
                    .zip(before)
                    .for_each(|(after, before)| *after = (before - *after) * score.weight as f32);
            }
            exchange.push(layer, &mut |_, blocks| {
                blocks
                    .iter_mut()
                    .zip(changes.chunks(BLOCK_VALUES))
                    .for_each(|(to, block)| to.copy_from_slice(block));
            });
        }
        Ok(Computed { scores: vec![score], rows, passes, ..Computed::default() })
    }
}
