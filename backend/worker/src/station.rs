//! The worker loop: take a task, gather its weights as they come, push its blocks, answer.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use shoal_protocol::{
    Answer, Codec, FromWorker, Incarnation, Layout, Pass, Stamp, Task, ToWorker, WorkerStats,
};
use shoal_wire::{Buffer, Compressor, Frame, Pool, WorkerLink, dial::Ending};

use crate::{Computed, Error, Exchange, GradientSource, Interrupted};

pub struct Station {
    link: WorkerLink,
    layout: Layout,
    compressor: Compressor,
    /// Each with the stamp of its weights.
    tasks: VecDeque<(Task, Stamp)>,
    /// Tasks of an earlier one are void.
    incarnation: Incarnation,
    /// Blocks that are not in `weights` yet. With several servers, those of two versions may come mixed.
    arrived: BTreeMap<(Stamp, usize), Arc<Buffer>>,
    weights: Vec<f32>,
    /// The stamp of `weights`, and how many of its blocks are in place.
    loaded: (Stamp, usize),
    gradients: Vec<Vec<f32>>,
    stats: WorkerStats,
    ending: Option<Result<Ending, Error>>,
}

impl Station {
    pub fn new(link: WorkerLink, layout: Layout, codec: Codec, pool: Pool) -> Self {
        Self {
            link,
            compressor: Compressor::new(codec, layout.parameters(), pool),
            tasks: VecDeque::new(),
            incarnation: Incarnation(0),
            arrived: BTreeMap::new(),
            weights: vec![0.0; layout.parameters()],
            loaded: (Stamp::default(), 0),
            gradients: Vec::new(),
            stats: WorkerStats::default(),
            ending: None,
            layout,
        }
    }

    pub fn serve(mut self, source: &mut dyn GradientSource) -> Result<Ending, Error> {
        loop {
            if let Some(ending) = self.ending {
                return ending;
            }
            match self.tasks.pop_front() {
                Some((task, weights)) => self.perform(task, weights, source).unwrap_or_default(),
                None => self.listen(),
            }
        }
    }

    fn listen(&mut self) {
        let Some(Frame { message, mut tensors }) = self.link.inlet.receive() else {
            return self.ending = Some(Ok(Ending::Disconnected));
        };
        match message {
            ToWorker::Task { task, weights } => self.tasks.push_back((task, weights)),
            ToWorker::Weights { stamp, block } => match tensors.pop() {
                Some(weights)
                    if block < self.layout.blocks() && weights.len() == self.layout.values(block).len() =>
                {
                    self.stats.bytes_received += weights.bytes();
                    self.arrived.insert((stamp, block), weights);
                }
                _ => self.ending = Some(Err(Error::Protocol("a block of weights has the wrong size"))),
            },
            ToWorker::Restart { incarnation, .. } => {
                self.incarnation = incarnation;
                self.tasks.clear();
            }
            ToWorker::Goodbye { reason } => self.ending = Some(Ok(Ending::Dismissed(reason))),
            ToWorker::Expelled { reason } => self.ending = Some(Err(Error::Expelled(reason))),
        }
    }

    fn perform(
        &mut self,
        task: Task,
        weights: Stamp,
        source: &mut dyn GradientSource,
    ) -> Result<(), Interrupted> {
        if self.loaded.0 != weights {
            self.loaded = (weights, 0);
            self.arrived = self.arrived.split_off(&(weights, 0));
        }
        let (started, trains) = (Instant::now(), task.plan.pass != Pass::Validate);
        let pieces = if trains { task.plan.summation.pieces(task.shards).count() } else { 0 };
        self.gradients.resize_with(pieces.max(self.gradients.len()), || vec![0.0; self.layout.parameters()]);

        let mut turn = Turn { station: self, task, pieces, waited: Duration::ZERO };
        let Computed { scores, outcomes, rows, passes } = source.compute(task, &mut turn)?;
        let busy = started.elapsed().saturating_sub(turn.waited);
        if trains {
            self.stats.samples_processed += rows;
            self.stats.gradient_computations += passes;
        }
        self.stats.compute_time_ms += busy.as_secs_f64() * 1e3;
        self.stats.communication_rounds += 1;
        self.link
            .outlet
            .send(FromWorker::Answer(Answer { task, scores, outcomes, busy, stats: self.stats }).into());
        Ok(())
    }
}

/// The station, during one task.
struct Turn<'a> {
    station: &'a mut Station,
    task: Task,
    pieces: usize,
    waited: Duration,
}

impl Exchange for Turn<'_> {
    fn weights(&mut self, layer: usize) -> Result<&[f32], Interrupted> {
        let station = &mut *self.station;
        while station.loaded.1 < station.layout.blocks_of(layer).end {
            if let Some(block) = station.arrived.remove(&station.loaded) {
                station.weights[station.layout.values(station.loaded.1)].copy_from_slice(&block);
                station.loaded.1 += 1;
                continue;
            }
            let since = Instant::now();
            station.listen();
            self.waited += since.elapsed();
            if station.ending.is_some() || station.incarnation > self.task.plan.stamp.incarnation {
                return Err(Interrupted);
            }
        }
        Ok(&station.weights)
    }

    fn buffers(&mut self) -> (&[f32], &mut [Vec<f32>]) {
        (&self.station.weights, &mut self.station.gradients[..self.pieces])
    }

    fn push(&mut self, layer: usize) {
        let Station { link, layout, compressor, gradients, stats, .. } = self.station;
        for block in layout.blocks_of(layer) {
            let compress = |gradient: &Vec<f32>| compressor.compress(gradient, layout.values(block));
            let tensors: Vec<Buffer> = gradients[..self.pieces].iter().map(compress).collect();
            stats.bytes_sent += tensors.iter().map(Buffer::bytes).sum::<u64>();
            let message = FromWorker::Push { stamp: self.task.plan.stamp, shards: self.task.shards, block };
            link.outlet.send(Frame { message, tensors });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{sync::mpsc, thread};

    use shoal_protocol::{Layer, Plan, Score, Step, Summation};
    use shoal_wire::{Link, channel};

    use super::*;

    /// Tells of each layer's weight as it gets it, and pushes a layer only when it is let.
    struct Gated {
        seen: mpsc::Sender<f32>,
        gate: mpsc::Receiver<()>,
    }

    impl GradientSource for Gated {
        fn compute(&mut self, _: Task, exchange: &mut dyn Exchange) -> Result<Computed, Interrupted> {
            for layer in 0..2 {
                self.seen.send(exchange.weights(layer)?[layer]).unwrap();
            }
            exchange.push(1);
            self.gate.recv().unwrap();
            exchange.push(0);
            Ok(Computed { scores: vec![Score::default()], outcomes: Vec::new(), rows: 1, passes: 1 })
        }
    }

    #[test]
    fn a_pass_starts_on_the_layers_that_have_arrived_and_pushes_each_as_it_is_finished() {
        let layout: Layout = vec![Layer { name: "layer".into(), values: 1 }; 2].into();
        let ((down, inlet), (outlet, up), pool) = (channel(), channel(), Pool::new(&layout, 0));
        let ((seen, sights), (open, gate)) = (mpsc::channel(), mpsc::channel());
        let station = Station::new(Link { outlet, inlet }, layout, Codec::None, pool.clone());
        let worker = thread::spawn(move || station.serve(&mut Gated { seen, gate }));

        let stamp = |incarnation| Stamp { incarnation: Incarnation(incarnation), round: 1 };
        let weights = |stamp, block, value| {
            down.send(Frame {
                message: ToWorker::Weights { stamp, block },
                tensors: vec![pool.copy(&[value]).into()],
            });
        };
        let task = |stamp| {
            let (summation, pass) = (Summation { shards: 1, along_tree: true }, Pass::Train { epoch: 0 });
            let plan = Plan { stamp, version: Step(0), pass, offset: 0, rows: 1, summation, lr: 0.0 };
            down.send(
                ToWorker::Task { task: Task { plan, shards: summation.root() }, weights: stamp }.into(),
            );
        };
        task(stamp(0));
        weights(stamp(0), 0, 1.0);
        assert_eq!(sights.recv(), Ok(1.0));

        // The second layer's server is lost. Its replacement's block overtakes the news.
        weights(stamp(1), 1, 4.0);
        down.send(ToWorker::Restart { incarnation: Incarnation(1), servers: Vec::new() }.into());
        task(stamp(1));
        weights(stamp(1), 0, 3.0);
        assert_eq!((sights.recv(), sights.recv()), (Ok(3.0), Ok(4.0)));
        assert!(matches!(up.receive().unwrap().message, FromWorker::Push { block: 1, .. }));
        open.send(()).unwrap();
        assert!(matches!(up.receive().unwrap().message, FromWorker::Push { block: 0, .. }));
        assert!(matches!(up.receive().unwrap().message, FromWorker::Answer(_)));
        drop(down);
        assert_eq!(worker.join().unwrap().unwrap(), Ending::Disconnected);
    }
}
