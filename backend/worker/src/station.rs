//! The worker loop: take a task, gather its weights as they come, push its blocks, answer.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use shoal_model::PagesMut;
use shoal_protocol::{
    Answer, Codec, FromWorker, Incarnation, Layout, Pass, Score, Stamp, Task, ToWorker, WorkerStats,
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
    /// The first blocks of one version, in order. The source reads them where they are.
    weights: Vec<Arc<Buffer>>,
    stamp: Stamp,
    pool: Pool,
    stats: WorkerStats,
    ending: Option<Result<Ending, Error>>,
}

impl Station {
    pub fn new(link: WorkerLink, layout: Layout, codec: Codec, pool: Pool) -> Self {
        Self {
            link,
            compressor: Compressor::new(codec, layout.parameters(), pool.clone()),
            tasks: VecDeque::new(),
            incarnation: Incarnation(0),
            arrived: BTreeMap::new(),
            weights: Vec::new(),
            stamp: Stamp::default(),
            pool,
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
                Some((task, weights)) => {
                    if let Err(Interrupted::Failed(error)) = self.perform(task, weights, source) {
                        return Err(error);
                    }
                }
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
        if std::mem::replace(&mut self.stamp, weights) != weights {
            self.weights.clear();
            self.arrived = self.arrived.split_off(&(weights, 0));
        }
        let (started, trains) = (Instant::now(), task.plan.pass != Pass::Validate);
        let mut turn = Turn { station: self, task, waited: Duration::ZERO };
        let Computed { scores, outcomes, metrics, rows, passes } = match source.compute(task, &mut turn) {
            Err(Interrupted::Raised(traceback)) => {
                turn.station.link.outlet.send(FromWorker::Raised(traceback).into());
                Computed { scores: vec![Score { loss: f64::NAN, weight: 0.0 }], ..Computed::default() }
            }
            other => other?,
        };
        let busy = started.elapsed().saturating_sub(turn.waited);
        if trains {
            self.stats.samples_processed += rows;
            self.stats.gradient_computations += passes;
        }
        self.stats.compute_time_ms += busy.as_secs_f64() * 1e3;
        self.stats.communication_rounds += 1;
        self.link.outlet.send(
            FromWorker::Answer(Answer { task, scores, outcomes, metrics, busy, stats: self.stats }).into(),
        );
        Ok(())
    }
}

/// The station, during one task.
struct Turn<'a> {
    station: &'a mut Station,
    task: Task,
    waited: Duration,
}

impl Exchange for Turn<'_> {
    fn weights(&mut self, layer: usize) -> Result<Vec<&[f32]>, Interrupted> {
        let (blocks, station) = (self.station.layout.blocks_of(layer), &mut *self.station);
        while station.weights.len() < blocks.end {
            if let Some(block) = station.arrived.remove(&(station.stamp, station.weights.len())) {
                station.weights.push(block);
                continue;
            }
            let since = Instant::now();
            station.listen();
            self.waited += since.elapsed();
            if station.ending.is_some() || station.incarnation > self.task.plan.stamp.incarnation {
                return Err(Interrupted::Void);
            }
        }
        Ok(station.weights[blocks].iter().map(|block| &block[..]).collect())
    }

    fn push(&mut self, layer: usize, fill: &mut dyn FnMut(usize, PagesMut)) {
        let Station { link, layout, compressor, pool, stats, .. } = self.station;
        let mut blocks: Vec<(usize, Vec<Buffer>)> =
            layout.blocks_of(layer).map(|block| (block, Vec::new())).collect();
        for piece in 0..self.task.plan.summation.pieces(self.task.shards).count() {
            let sums = blocks
                .iter_mut()
                .map(|(block, pieces)| &mut pieces.push_mut(pool.take(layout.values(*block).len()))[..]);
            fill(piece, &mut sums.collect::<Vec<_>>());
        }
        for (block, pieces) in blocks {
            let compress = |gradient| compressor.compress(gradient, layout.values(block).start);
            let tensors: Vec<Buffer> = pieces.into_iter().map(compress).collect();
            stats.bytes_sent += tensors.iter().map(Buffer::bytes).sum::<u64>();
            let message = FromWorker::Push { stamp: self.task.plan.stamp, shards: self.task.shards, block };
            link.outlet.send(Frame { message, tensors });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{sync::mpsc, thread};

    use shoal_protocol::{Layer, Plan, Step, Summation};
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
                self.seen.send(exchange.weights(layer)?[0][0]).unwrap();
            }
            exchange.push(1, &mut |_, _| ());
            self.gate.recv().unwrap();
            exchange.push(0, &mut |_, _| ());
            Ok(Computed { scores: vec![Score::default()], ..Computed::default() })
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
