//! Sends `tracing` events to standard error, filtered by `SHOAL_LOG`.
//!
//! The variable holds comma-separated [`EnvFilter`] directives, such as `shoal_api=debug`, which add to the command's
//! default. A bare level, such as `debug`, replaces the default. It makes only Shoal's own crates more verbose, because
//! a dependency might log a request with its token.

use std::io::{self, IsTerminal};

use tracing_subscriber::{EnvFilter, filter::LevelFilter, util::SubscriberInitExt};

/// What is logged unless `SHOAL_LOG` says otherwise.
#[derive(Clone, Copy, Debug)]
pub enum DefaultLog {
    /// For a process that keeps running: the `info` level of Shoal's crates, and the warnings of others.
    Service,
    /// For a command that does one job and exits: warnings and errors.
    Warnings,
    /// For `shoal train`, which shows a run's warnings and a failed request's cause itself, around its progress bar:
    /// errors, and warnings about the state folder.
    Train,
}

impl DefaultLog {
    fn directives(self) -> &'static str {
        match self {
            Self::Service => "warn,shoal=info",
            Self::Warnings => "warn",
            Self::Train => "error,shoal_store=warn,shoal_api::request_log=off",
        }
    }
}

/// A part of `SHOAL_LOG` is not a directive.
#[derive(Debug, thiserror::Error)]
#[error(
    "SHOAL_LOG: {directive:?} is neither a level (off, error, warn, info, debug or trace) nor TARGET=LEVEL, such as \
     shoal_api=debug"
)]
pub struct InvalidLogFilter {
    directive: String,
}

/// Starts logging for the whole process. If that has been done before, the earlier filter stays.
pub fn init_logging(default: DefaultLog) -> Result<(), InvalidLogFilter> {
    let setting = std::env::var_os("SHOAL_LOG").unwrap_or_default();
    let subscriber = tracing_subscriber::fmt()
        .with_env_filter(build_filter(default, &setting.to_string_lossy())?)
        .with_target(false)
        .log_internal_errors(false)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal());
    subscriber.finish().try_init().ok();
    Ok(())
}

fn build_filter(default: DefaultLog, setting: &str) -> Result<EnvFilter, InvalidLogFilter> {
    let mut base = default.directives().to_owned();
    let mut additions = Vec::new();
    for directive in setting.split(',').map(str::trim).filter(|directive| !directive.is_empty()) {
        if let Ok(level) = directive.parse::<LevelFilter>() {
            // A target is matched as a prefix, so `shoal` covers all of Shoal's crates.
            base = format!("{},shoal={level}", level.min(LevelFilter::WARN));
            continue;
        }
        match directive.parse() {
            // Without the `=`, a misspelt level would be taken for a target, and would silently change nothing.
            Ok(parsed) if directive.contains('=') => additions.push(parsed),
            _ => return Err(InvalidLogFilter { directive: directive.to_owned() }),
        }
    }
    Ok(additions.into_iter().fold(EnvFilter::new(base), EnvFilter::add_directive))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the filter's directives in alphabetical order.
    fn directives(default: DefaultLog, setting: &str) -> Vec<String> {
        let filter = build_filter(default, setting).unwrap().to_string();
        let mut directives: Vec<String> = filter.split(',').map(str::to_owned).collect();
        directives.sort();
        directives
    }

    #[test]
    fn a_bare_level_replaces_the_default_and_leaves_dependencies_at_warnings() {
        assert_eq!(directives(DefaultLog::Train, "trace"), ["shoal=trace", "warn"]);
        assert_eq!(directives(DefaultLog::Service, "off"), ["off", "shoal=off"]);
    }

    #[test]
    fn a_directive_with_a_target_adds_to_the_default() {
        assert_eq!(directives(DefaultLog::Service, ""), ["shoal=info", "warn"]);
        assert_eq!(directives(DefaultLog::Service, "shoal=error"), ["shoal=error", "warn"]);
        assert_eq!(
            directives(DefaultLog::Service, " shoal_api=debug,"),
            ["shoal=info", "shoal_api=debug", "warn"]
        );
    }

    #[test]
    fn a_misspelt_level_is_refused_by_name() {
        for setting in ["verbose", "shoal_api=loud"] {
            let error = build_filter(DefaultLog::Service, &format!("info,{setting}")).unwrap_err();
            assert!(error.to_string().contains(setting), "{error}");
        }
    }
}
