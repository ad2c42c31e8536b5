//! The losses. They use the `libm` crate, whose bits do not depend on the system's C library.

use ndarray::{ArrayView1, ArrayViewMut2};

use crate::{denormals::flushed, shape_check::ShapeCheck};

/// The loss and the prediction for one row.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RowScore {
    pub loss: f32,
    /// The index of the first of the largest logits, or a regression's output.
    pub prediction: f32,
    /// The last logit minus the first, by which the AUC of two classes ranks rows. It is 0 for a regression.
    pub log_odds: f32,
}

/// Scores each row of `logits`, (rows, classes), and overwrites it with the gradient of its loss.
/// `labels` holds each row's class index.
pub fn cross_entropy(logits: ArrayViewMut2<f32>, labels: ArrayView1<f32>, scores: &mut [RowScore]) {
    let check = ShapeCheck("cross_entropy");
    let (rows, classes) = logits.dim();
    let logits = check.slice_mut("logits", logits, &[rows, classes]);
    let labels = check.slice("labels", labels, &[rows]);
    check.shape("scores", &[scores.len()], &[rows]);
    flushed(|| {
        for ((row, &label), score) in logits.chunks_exact_mut(classes).zip(labels).zip(scores) {
            let label = label as usize;
            let best = (1..classes).fold(0, |best, class| if row[class] > row[best] { class } else { best });
            let largest = row[best];
            let margin = row[best] - row[label];
            let log_odds = row[classes - 1] - row[0];
            let mut total = 0.0;
            for logit in row.iter_mut() {
                *logit = libm::expf(*logit - largest);
                total += *logit;
            }
            row.iter_mut().for_each(|probability| *probability /= total);
            row[label] -= 1.0;
            *score = RowScore { loss: libm::logf(total) + margin, prediction: best as f32, log_odds };
        }
    });
}

/// Scores each row of `outputs`, (rows, 1), and overwrites it with the gradient of its loss.
pub fn squared_error(outputs: ArrayViewMut2<f32>, targets: ArrayView1<f32>, scores: &mut [RowScore]) {
    let check = ShapeCheck("squared_error");
    let rows = outputs.nrows();
    let outputs = check.slice_mut("outputs", outputs, &[rows, 1]);
    let targets = check.slice("targets", targets, &[rows]);
    check.shape("scores", &[scores.len()], &[rows]);
    flushed(|| {
        for ((output, target), score) in outputs.iter_mut().zip(targets).zip(scores) {
            let error = *output - target;
            *score = RowScore { loss: error * error, prediction: *output, log_odds: 0.0 };
            *output = 2.0 * error;
        }
    });
}
