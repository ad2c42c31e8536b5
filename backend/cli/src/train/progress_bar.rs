//! The progress bars of `shoal train`. They are hidden where standard error is not a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const BAR_LENGTH: u64 = 10_000;

fn new_bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid").progress_chars("=> ");
    ProgressBar::new(BAR_LENGTH).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Returns the bar for a run. Its prefix qualifies the ETA, and its message is the run's status.
pub fn training_bar() -> ProgressBar {
    new_bar("[{bar:24}] {percent:>3}%, ETA {prefix}{eta}  {wide_msg}")
}

/// Returns the bar for the conversion of the file `name`.
pub fn reading_bar(name: &str) -> ProgressBar {
    new_bar("Reading {msg} [{bar:24}] {percent:>3}%, ETA {eta}").with_message(name.to_owned())
}

/// Sets a bar to a fraction from 0 to 1.
pub fn set_fraction(bar: &ProgressBar, fraction: f64) {
    bar.set_position((fraction * BAR_LENGTH as f64) as u64);
}
