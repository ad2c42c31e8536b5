//! Completes the spec of a run whose model a script supplies after the run was created.

use serde_json::{Value, json};
use shoal_protocol::{Choice, Invalid, Spec, Topology};

use crate::models::Manifest;

/// The keys of a spec that a script's own arguments set.
const SCRIPT_KEYS: [&str; 4] = ["batch_size", "shards", "epochs", "seed"];
/// The reason of a `Choice` that the script has made.
pub const SCRIPTS_CHOICE: &str = "the script's";

/// Returns the spec with the script's settings, and a choice for each of those that the spec had omitted. A setting that
/// the spec gave must be the same in the script.
pub fn merge_script_settings(
    spec: &Spec,
    omitted_keys: &[String],
    manifest: &Manifest,
) -> Result<(Spec, Vec<Choice>), Invalid> {
    check_validation(spec, manifest)?;
    let mut merged = json!(spec);
    let mut choices = Vec::new();
    let max_steps = manifest.settings.get("max_steps").filter(|steps| !steps.is_null()).map(|_| "max_steps");
    for key in SCRIPT_KEYS.into_iter().chain(max_steps) {
        let value = manifest.settings.get(key).ok_or_else(|| Invalid::new(key, "the script gave none"))?;
        if merged[key] == Value::Null || omitted_keys.iter().any(|omitted| omitted == key) {
            choices.push(Choice::new(key, value, SCRIPTS_CHOICE));
            merged[key] = value.clone();
        } else if merged[key] != *value {
            return Err(Invalid::new(
                key,
                format!("the run's spec has {}, and the script {value}", merged[key]),
            ));
        }
    }
    // The spec is parsed without a null `validation`, which would rule out `early_stopping`.
    if let Some(keys) = merged.as_object_mut() {
        keys.retain(|_, value| !value.is_null());
    }
    Ok((Spec::parse(merged.to_string().as_bytes())?, choices))
}

/// Returns the topology of a new run. The engine replaces this choice once two workers have gradients to sum.
pub fn first_topology(spec: &Spec) -> Choice {
    let (topology, reason) = match (spec.topology, spec.topology_in_force()) {
        (Topology::Auto, Topology::Auto) => {
            (Topology::Server, "no gradient is sent until the run has two workers")
        }
        (Topology::Auto, _) => (Topology::Server, "the spec has param_servers, which sum the gradients"),
        (asked, _) => (asked, "the spec asks for it"),
    };
    Choice::new("topology", topology, reason)
}

fn check_validation(spec: &Spec, manifest: &Manifest) -> Result<(), Invalid> {
    match manifest.validation_rows {
        Some(0) if spec.validation.is_some() || spec.early_stopping.is_some() => {
            Err(Invalid::new("validation", "the run's spec asks for it, and the script has none"))
        }
        None if spec.validation.as_ref().is_some_and(|validation| validation.every_steps.is_some()) => {
            Err(Invalid::new("validation.every_steps", "the script's own loop decides when it validates"))
        }
        _ => Ok(()),
    }
}
