//! Checks the operator's `options` for `sbatch`, and refuses those under which Shoal could not follow a job.

use shoal_protocol::Invalid;

/// An option of `sbatch` that a provider may not use.
struct RefusedOption {
    long: &'static str,
    short: Option<char>,
    /// The shortest abbreviation of `long` that `sbatch` accepts.
    shortest: &'static str,
    reason: &'static str,
}

const REFUSED: [RefusedOption; 8] = [
    RefusedOption {
        long: "array",
        short: Some('a'),
        shortest: "ar",
        reason: "each worker is one job, with a ticket of its own",
    },
    RefusedOption {
        long: "wait",
        short: Some('W'),
        shortest: "wait",
        reason: "sbatch must return as soon as the job is queued",
    },
    RefusedOption {
        long: "wrap",
        short: None,
        shortest: "wr",
        reason: "the provider's `command` says what a job runs",
    },
    RefusedOption {
        long: "uid",
        short: None,
        shortest: "ui",
        reason: "Shoal follows and cancels only its own user's jobs",
    },
    RefusedOption { long: "test-only", short: None, shortest: "te", reason: "it submits no job" },
    RefusedOption { long: "help", short: Some('h'), shortest: "he", reason: "it submits no job" },
    RefusedOption { long: "usage", short: None, shortest: "usa", reason: "it submits no job" },
    RefusedOption { long: "version", short: Some('V'), shortest: "vers", reason: "it submits no job" },
];
/// The short options that take no value, so that another option may follow in the same word.
const SWITCHES: &str = "hHOQsvVW";
/// The environment variables that name the cluster. The first that is set counts, unless an option names one.
pub const CLUSTER_VARIABLES: [&str; 2] = ["SLURM_CLUSTERS", "SBATCH_CLUSTERS"];

enum OptionName<'a> {
    Long(&'a str),
    Short(char),
}

/// Returns the options in one argument, and the value of the last of them if that is in the same argument.
fn parse_word(word: &str) -> (Vec<OptionName<'_>>, Option<&str>) {
    if let Some(option) = word.strip_prefix("--") {
        return match option.split_once('=') {
            Some((name, value)) => (vec![OptionName::Long(name)], Some(value)),
            None => (vec![OptionName::Long(option)], None),
        };
    }
    let mut letters = word.strip_prefix('-').unwrap_or_default().chars();
    let mut names = Vec::new();
    for letter in letters.by_ref() {
        names.push(OptionName::Short(letter));
        if !SWITCHES.contains(letter) {
            break;
        }
    }
    match letters.as_str() {
        "" => (names, None),
        value => (names, Some(value)),
    }
}

fn refusal_reason(name: &OptionName) -> Option<&'static str> {
    let found = REFUSED.iter().find(|option| match name {
        OptionName::Long(name) => name.starts_with(option.shortest) && option.long.starts_with(name),
        OptionName::Short(letter) => option.short == Some(*letter),
    });
    found.map(|option| option.reason)
}

/// Refuses the options under which a job would be lost. Returns the cluster that the options or the environment name.
pub fn check(options: &[String]) -> Result<Option<String>, Invalid> {
    let mut cluster = CLUSTER_VARIABLES.into_iter().find_map(|name| std::env::var(name).ok());
    let mut may_be_value = false;
    for (index, word) in options.iter().enumerate() {
        let refuse = |reason| Invalid::new("options", format!("cannot have {word:?}: {reason}"));
        let (names, value) = parse_word(word);
        if word == ":" || word == "--" || (names.is_empty() && !may_be_value) {
            return Err(refuse("it is neither an option of sbatch nor an option's value"));
        }
        if let Some(reason) = names.iter().find_map(refusal_reason) {
            return Err(refuse(reason));
        }
        if let Some(OptionName::Long("clusters" | "cluster") | OptionName::Short('M')) = names.last() {
            cluster = value.map(str::to_owned).or_else(|| options.get(index + 1).cloned());
        }
        may_be_value = !names.is_empty() && value.is_none();
    }
    match cluster {
        Some(names) if names.contains(',') || names.eq_ignore_ascii_case("all") => Err(Invalid::new(
            "options",
            format!(
                "a provider follows the jobs of one cluster, and --clusters, {} names {names:?}; \
                 configure a provider for each, with --clusters=NAME",
                CLUSTER_VARIABLES.join(" or ")
            ),
        )),
        cluster => Ok(cluster.filter(|name| !name.is_empty())),
    }
}
