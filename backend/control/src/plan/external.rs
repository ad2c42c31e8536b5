//! Completes the spec of a run whose model a script supplies after the run was created.

use serde_json::json;
use shoal_model::ScriptManifest;
use shoal_protocol::{Choice, Invalid, Spec};

/// The keys of a spec that are also arguments of `shoal.fit`.
const SCRIPT_KEYS: [&str; 5] = ["batch_size", "shards", "epochs", "seed", "optimizer"];

/// Returns the spec with the script's settings, and a choice for each of those that the spec had omitted. A setting that
/// the spec gave must be the same in the script.
pub fn merge_script_settings(
    spec: &Spec,
    omitted_keys: &[String],
    manifest: &ScriptManifest,
) -> Result<(Spec, Vec<Choice>), Invalid> {
    let original = json!(spec);
    let mut merged = original.clone();
    for key in SCRIPT_KEYS {
        merged[key] =
            manifest.settings.get(key).ok_or_else(|| Invalid::new(key, "the script gave none"))?.clone();
    }
    let merged_spec = Spec::parse(merged.to_string().as_bytes())?;
    if (spec.validation.is_some() || spec.early_stopping.is_some()) && manifest.validation_rows == 0 {
        return Err(Invalid::new("validation", "the run's spec asks for it, and the script has none"));
    }
    // Parsing has filled in the defaults, so these values are comparable with the original's.
    let normalized = json!(merged_spec);
    let mut choices = Vec::new();
    for key in SCRIPT_KEYS {
        if omitted_keys.iter().any(|omitted| omitted == key) {
            choices.push(Choice::new(key, &normalized[key], "the script's"));
        } else if normalized[key] != original[key] {
            let problem = format!("the run's spec has {}, and the script {}", original[key], normalized[key]);
            return Err(Invalid::new(key, problem));
        }
    }
    Ok((merged_spec, choices))
}
