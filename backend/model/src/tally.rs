//! A validation's figures, from its rows' outcomes. They come in the rows' order, whoever computed them.

use shoal_dataset::Target;
use shoal_protocol::{ClassFigures, Figures, Outcome};

const MOST_LISTED: usize = 1000;
const MOST_IN_MATRIX: usize = 100;
const POINTS: u64 = 200;

#[derive(Clone)]
pub struct Tally {
    target: Target,
    expected_rows: u64,
    rows: u64,
    loss: f64,
    /// By class: its rows, the rows that it was predicted for, and those of both.
    counts: Vec<[u64; 3]>,
    confusion: Vec<Vec<u64>>,
    /// Of a standardised quantity: its sum, that of its squares, and those of the errors' sizes and squares.
    sums: [f64; 4],
    points: Vec<Outcome>,
}

impl Tally {
    pub fn new(target: Target, expected_rows: u64) -> Self {
        let classes = target.classes().len();
        let side = if classes <= MOST_IN_MATRIX { classes } else { 0 };
        let (counts, confusion) = (vec![[0; 3]; classes], vec![vec![0; side]; side]);
        Self {
            target,
            expected_rows,
            rows: 0,
            loss: 0.0,
            counts,
            confusion,
            sums: [0.0; 4],
            points: Vec::new(),
        }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.target.clone(), self.expected_rows);
    }

    /// `loss` is the sum over these rows.
    pub fn add(&mut self, loss: f64, outcomes: impl IntoIterator<Item = Outcome>) {
        self.loss += loss;
        for outcome in outcomes {
            if let Target::Classification { .. } = self.target {
                let [actual, predicted] = outcome.map(|class| (class as usize).min(self.counts.len() - 1));
                self.counts[actual][0] += 1;
                self.counts[predicted][1] += 1;
                self.counts[actual][2] += u64::from(actual == predicted);
                self.confusion.get_mut(actual).into_iter().for_each(|row| row[predicted] += 1);
            } else {
                let [actual, predicted] = outcome.map(f64::from);
                let terms =
                    [actual, actual * actual, (predicted - actual).abs(), (predicted - actual).powi(2)];
                self.sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
                self.points.extend(
                    Some(outcome).filter(|_| self.rows.is_multiple_of(self.expected_rows.div_ceil(POINTS))),
                );
            }
            self.rows += 1;
        }
    }

    pub fn figures(&self) -> Figures {
        let (rows, ratio) =
            (self.rows as f64, |part: u64, whole: u64| (whole > 0).then(|| part as f64 / whole as f64));
        let common = Figures { rows: self.rows, loss: self.loss / rows, ..Figures::default() };
        match &self.target {
            Target::Classification { classes, .. } => {
                let class = |(class, &[rows, predicted, right]): (&String, &[u64; 3])| ClassFigures {
                    class: class.clone(),
                    rows,
                    precision: ratio(right, predicted),
                    recall: ratio(right, rows),
                    f1: ratio(2 * right, rows + predicted),
                };
                Figures {
                    accuracy: ratio(self.counts.iter().map(|[.., right]| right).sum(), self.rows),
                    per_class: (classes.len() <= MOST_LISTED)
                        .then(|| classes.iter().zip(&self.counts).map(class).collect()),
                    confusion: (classes.len() <= MOST_IN_MATRIX).then(|| self.confusion.clone().into()),
                    ..common
                }
            }
            Target::Regression { scale, .. } => {
                let [mean, square, error, squared_error] = self.sums.map(|sum| sum / rows);
                let variance = square - mean * mean;
                Figures {
                    rmse: Some(squared_error.sqrt() * scale.deviation),
                    mae: Some(error * scale.deviation),
                    r2: (variance > 1e-12 * square).then(|| 1.0 - squared_error / variance),
                    points: Some(
                        self.points
                            .iter()
                            .map(|point| point.map(|value| scale.restore(value) as f32))
                            .collect(),
                    ),
                    ..common
                }
            }
        }
    }
}
