//! Softmax with cross-entropy. It uses the `libm` crate, whose bits do not depend on the system's C library.

use crate::denormals::flushed;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RowScore {
    pub loss: f32,
    /// The first of the largest logits is the label's.
    pub correct: bool,
}

/// Scores each row of `logits` (rows, classes), and overwrites it with the gradient of its loss.
pub fn cross_entropy(logits: &mut [f32], classes: usize, labels: &[u32], scores: &mut [RowScore]) {
    assert_eq!((logits.len(), scores.len()), (labels.len() * classes, labels.len()), "cross_entropy: shapes");
    flushed(|| {
        for ((row, &label), score) in logits.chunks_exact_mut(classes).zip(labels).zip(scores) {
            let label = label as usize;
            let best = (1..classes).fold(0, |best, class| if row[class] > row[best] { class } else { best });
            let (largest, margin) = (row[best], row[best] - row[label]);
            let mut total = 0.0;
            for logit in row.iter_mut() {
                *logit = libm::expf(*logit - largest);
                total += *logit;
            }
            row.iter_mut().for_each(|share| *share /= total);
            row[label] -= 1.0;
            *score = RowScore { loss: libm::logf(total) + margin, correct: best == label };
        }
    });
}
