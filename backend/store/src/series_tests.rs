//! Compares series with made-up histories, which are folded and rewound as they are written.

use fastrand::Rng;
use shoal_protocol::{Event, LogEntry, Rewound, Run, Seq, Spec, Step, StepReport, Time, TokenName};
use tempfile::TempDir;

use crate::{
    COMPACTION_STEPS, JournalRecord, Metric, RunIntent, RunKey, Series, SeriesName, StateDir, StepRange,
    Store,
};

/// A JSON path must quote or escape each of these characters.
const NAME: &str = r#"a.b "c"\d[0] é"#;

/// A step's loss and its logged value, which is `None` if it was not logged and NaN if it was not finite.
type Values = (f64, Option<f64>);

struct MadeUpHistory {
    store: Store,
    run: RunKey,
    seq: u64,
    steps: Vec<Values>,
    compacted: u64,
}

impl MadeUpHistory {
    fn record(&mut self, event: Event) {
        self.seq += 1;
        self.store.journal.record(
            self.run,
            JournalRecord::Event(LogEntry { seq: Seq(self.seq), time: Time::now(), event }),
        );
    }

    fn take_step(&mut self, rng: &mut Rng) {
        let logged = match rng.u32(..100) {
            0 => Some(f64::NAN),
            1..30 => None,
            _ => Some(rng.f64() - 0.5),
        };
        let loss = rng.f64();
        self.steps.push((loss, logged));
        let metrics = logged.map(|value| (NAME.to_owned(), Some(value).filter(|value| value.is_finite())));
        self.record(Event::Step(StepReport {
            step: Step(self.steps.len() as u64),
            loss,
            lr: 0.1,
            rows: 8,
            world_size: 1,
            staleness: 0,
            samples_per_second: 1.0,
            metrics: metrics.into_iter().collect(),
        }));
    }

    /// A run neither rewinds into its folded steps nor folds its last one.
    fn rewind_or_fold(&mut self, rng: &mut Rng) {
        let last = self.steps.len() as u64;
        let step = rng.u64(self.compacted + 1..=last);
        if rng.bool() {
            let step = step.max(last.saturating_sub(1500));
            self.steps.truncate(step as usize);
            self.record(Event::Rewound(Rewound { step: Step(step), reason: String::new() }));
        } else if (step - 1) / COMPACTION_STEPS * COMPACTION_STEPS > self.compacted {
            self.compacted = (step - 1) / COMPACTION_STEPS * COMPACTION_STEPS;
            self.store.journal.record(self.run, JournalRecord::Compact(Step(self.compacted)));
        }
    }

    fn check(&self, Series { buckets, gaps }: Series, range: StepRange, value: fn(&Values) -> Option<f64>) {
        let within = |first: Step, last: Step| {
            self.steps[first.0 as usize - 1..last.0 as usize].iter().filter_map(value)
        };
        assert!(
            buckets.len() <= range.points as usize
                && buckets.windows(2).all(|pair| pair[0].step < pair[1].first_step)
        );
        for bucket in &buckets {
            let stored: Vec<f64> =
                within(bucket.first_step, bucket.step).filter(|value| value.is_finite()).collect();
            let [min, max] = [f64::min, f64::max].map(|pick| stored.iter().copied().reduce(pick).unwrap());
            let mean = stored.iter().sum::<f64>() / stored.len() as f64;
            let errors = [bucket.min - min, bucket.max - max, bucket.mean - mean];
            assert!(errors.iter().all(|error| error.abs() < 1e-12), "{bucket:?}");
            assert!(bucket.first_step >= range.from || bucket.first_step.0 <= self.compacted);
            assert!(bucket.step <= range.to || range.to.0 < self.compacted);
        }
        assert!(gaps.iter().all(|gap| within(gap.first_step, gap.step).any(f64::is_nan)));
        for step in (range.from.0..=range.to.0).map(Step) {
            let is_shown = match within(step, step).next() {
                Some(value) if value.is_nan() => {
                    gaps.iter().any(|gap| (gap.first_step..=gap.step).contains(&step))
                }
                Some(_) => buckets
                    .get(buckets.partition_point(|bucket| bucket.step < step))
                    .is_some_and(|bucket| bucket.first_step <= step),
                None => true,
            };
            assert!(is_shown, "step {step}");
        }
    }
}

#[tokio::test]
async fn each_bucket_summarizes_exactly_the_stored_values_of_its_steps_and_none_is_left_out() {
    for (seed, length) in [(0, 100), (1, 3000), (2, 5000), (3, 9000), (4, 36_000)] {
        let mut rng = Rng::with_seed(seed);
        let folder = TempDir::new().unwrap();
        let store = Store::open(StateDir::open(folder.path()).unwrap()).await.unwrap();
        let spec = Spec::parse(br#"{"dataset": "a"}"#).unwrap();
        let run = Run::unstarted("a".parse().unwrap(), spec, TokenName::server(), None);
        let stored = store.runs().reserve(run, RunIntent::default()).await.unwrap();
        store.runs().publish(stored.key, &stored.run.id).await.unwrap();
        let mut history = MadeUpHistory { store, run: stored.key, seq: 0, steps: Vec::new(), compacted: 0 };
        while history.steps.len() < length {
            (0..rng.usize(1..length / 2)).for_each(|_| history.take_step(&mut rng));
            history.rewind_or_fold(&mut rng);
            history.store.journal.wait_until_durable(history.store.journal.position()).await;
            for points in [1, 7, 100, 10_000] {
                let to = rng.u64(1..=history.steps.len() as u64);
                let range = StepRange {
                    from: Step(if rng.bool() { 1 } else { rng.u64(1..=to) }),
                    to: Step(to),
                    points,
                };
                let read =
                    async |name| history.store.series().metric(history.run, &name, range).await.unwrap();
                history.check(read(SeriesName::Builtin(Metric::Loss)).await, range, |values| Some(values.0));
                history.check(read(SeriesName::Logged(NAME.to_owned())).await, range, |values| values.1);
            }
        }
    }
}
