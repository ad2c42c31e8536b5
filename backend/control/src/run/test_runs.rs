//! A run for the unit tests of the driver's parts.

use shoal_protocol::{Run, Spec, TokenName};

/// Returns a run that has taken no step.
pub fn new_run() -> Run {
    Run::unstarted(
        "test".parse().unwrap(),
        Spec::parse(br#"{"dataset": "d"}"#).unwrap(),
        TokenName::server(),
        None,
    )
}
