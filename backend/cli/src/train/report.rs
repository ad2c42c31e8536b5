//! The text that `shoal train` shows about a run: its status while it trains, and a summary at its end.

use std::path::Path;

use shoal_protocol::{Criterion, Figures, Run, RunState, Validation};

use crate::{client::printable, console::print_line};

fn format_metrics(figures: &Figures) -> String {
    let Figures { accuracy, majority_accuracy, auc, rmse, r2, loss, .. } = *figures;
    let majority =
        majority_accuracy.map(|majority| format!(" (the majority class alone gives {majority:.4})"));
    let accuracy = accuracy.map(|accuracy| format!("accuracy {accuracy:.4}{}", majority.unwrap_or_default()));
    let loss = if rmse.is_none() { Some(loss) } else { None };
    let named = [("AUC", auc), ("R²", r2), ("RMSE", rmse), ("loss", loss)];
    let named = named.into_iter().filter_map(|(name, value)| Some(format!("{name} {:.4}", value?)));
    accuracy.into_iter().chain(named).collect::<Vec<_>>().join(", ")
}

/// Returns advice if the model misses most rows of a rare class, which the accuracy hides.
fn missed_class_hint(best: &Validation) -> Option<String> {
    if best.ranked_by != Criterion::Loss {
        return None;
    }
    let classes = best.figures.per_class.as_deref()?;
    let class = classes.iter().find(|class| class.recall.is_some_and(|recall| recall < 0.5))?;
    Some(format!(
        "It finds {:.0} of the {} rows of the class {:?}. To find more, rank rows by their probability, or train with \
         \"class_weights\": \"balanced\" in --spec.",
        class.recall? * class.rows as f64,
        class.rows,
        class.class
    ))
}

pub fn status_line(run: &Run) -> String {
    let best = run.best_validation.as_ref().map(|best| format!(", best {}", format_metrics(&best.figures)));
    match (&run.reason, run.loss) {
        (Some(reason), _) => printable(reason),
        (None, Some(loss)) => format!(
            "epoch {}, step {}{}",
            run.epoch + 1,
            run.step,
            best.unwrap_or(format!(", loss {loss:.4}"))
        ),
        (None, None) => "starting".to_owned(),
    }
}

pub fn print_summary(run: &Run, out: &Path) {
    let verb = if run.state == RunState::Stopped { "Stopped after" } else { "Trained" };
    let reason_suffix = run.reason.as_ref().map(|reason| format!("; {reason}")).unwrap_or_default();
    print_line(format_args!(
        "{verb} {} steps ({} epochs) in {:.1} s{reason_suffix}.",
        run.step, run.epoch, run.training_seconds
    ));
    if let Some(best) = &run.best_validation {
        print_line(format_args!(
            "The best weights are those of step {}. On {} validation rows: {}.",
            best.step,
            best.figures.rows,
            format_metrics(&best.figures)
        ));
        if let Some(hint) = missed_class_hint(best) {
            print_line(hint);
        }
    }
    print_line(format_args!("The model is in {0}. Use it with: shoal predict {0} FILE", out.display()));
}
