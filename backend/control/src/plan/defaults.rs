//! Chooses the model, the batch and the stopping rule from the data, where the spec omits them, and says why.

use shoal_dataset::{CellKind, Schema};
use shoal_protocol::{
    Choice, DatasetSplit, EarlyStopping, ModelSpec, ScalingSpec, Spec, Split, ValidationSpec,
};

/// More validation rows than this make the figures no more accurate.
const MAX_HELD_OUT_ROWS: f64 = 100_000.0;
/// An image of more values than this needs convolutions.
const MAX_SMALL_IMAGE_VALUES: usize = 1024;
/// With fewer rows, a model fits the noise in the bins.
const MIN_ROWS_FOR_BINS: u64 = 10_000;
/// If there are so many columns that each would get fewer bins than this, none gets any.
const BINS_PER_COLUMN: std::ops::RangeInclusive<usize> = 16..=128;
const MAX_TOTAL_BINS: usize = 2048;

/// Fills in the spec, and returns what was chosen. `inherited` is the model of the run that `init` names.
pub fn choose(
    spec: &mut Spec,
    schema: &Schema,
    other_splits: &[DatasetSplit],
    inherited: Option<&ModelSpec>,
) -> Vec<Choice> {
    let omitted = std::mem::take(&mut spec.omitted);
    let rows = schema.rows;
    let mut choices = Vec::new();
    if omitted.contains(&"model") {
        let (model, reason) = inherited
            .map_or_else(|| default_model(schema), |model| (model.clone(), "that of the run in `init`"));
        choices.push(Choice::new("model", &model, reason));
        spec.model = model;
    }
    if omitted.contains(&"model") && omitted.contains(&"bins") && inherited.is_none() {
        spec.bins = default_bins(schema);
        let reason = "with this many rows, bins let the model follow a target that jumps about with a number";
        choices.extend((spec.bins > 0).then(|| Choice::new("bins", spec.bins, reason)));
    }
    if omitted.contains(&"batch_size") && spec.scaling == ScalingSpec::Fixed {
        spec.batch_size = match rows {
            ..2000 => 32,
            2000..20_000 => 64,
            20_000..1_000_000 => 128,
            _ => 512,
        };
        choices.push(Choice::new("batch_size", spec.batch_size, format!("suits {rows} rows")));
    }

    let is_open_ended = omitted.contains(&"epochs") && spec.max_steps.is_none();
    if omitted.contains(&"validation") && other_splits.contains(&DatasetSplit::Validation) {
        let validation =
            spec.validation.insert(ValidationSpec { split: Some(Split::Given), ..ValidationSpec::default() });
        choices.push(Choice::new("validation", validation, "the data came with a validation split"));
    } else if omitted.contains(&"validation") && (is_open_ended || spec.early_stopping.is_some()) {
        let fraction = ValidationSpec::DEFAULT_FRACTION.min(MAX_HELD_OUT_ROWS / rows as f64);
        let validation =
            spec.validation.insert(ValidationSpec { fraction: Some(fraction), ..ValidationSpec::default() });
        validation.fill_defaults();
        choices.push(Choice::new("validation", validation, "some rows are held out, to tell when to stop"));
    }
    let steps_per_epoch = rows.div_ceil(spec.batch_size.into());
    if omitted.contains(&"early_stopping") && is_open_ended && spec.validates() {
        let steps_between =
            spec.validation.as_ref().and_then(|validation| validation.every_steps).unwrap_or(steps_per_epoch);
        spec.early_stopping = Some(EarlyStopping { patience: (2000 / steps_between).clamp(2, 40) as u32 });
        choices.push(Choice::new(
            "early_stopping",
            spec.early_stopping,
            "about 2,000 steps without an improvement",
        ));
    }
    if omitted.contains(&"epochs") {
        let (epochs, reason) = match (spec.max_steps, spec.early_stopping) {
            (Some(_), _) if spec.scaling == ScalingSpec::Fixed => (1_000_000, "`max_steps` ends the run"),
            (None, Some(_)) => {
                ((50_000 / steps_per_epoch).clamp(3, 500), "a bound, since early stopping should come first")
            }
            _ => ((5000 / steps_per_epoch).clamp(3, 100), "about 5,000 steps"),
        };
        spec.epochs = epochs as u32;
        choices.push(Choice::new("epochs", epochs, reason));
    }
    choices
}

/// Returns the number of bins for each numeric column, or 0 for none.
fn default_bins(schema: &Schema) -> u32 {
    let numbers = schema
        .inputs()
        .filter(|(_, column)| matches!(column.kind, CellKind::Number | CellKind::Double))
        .count();
    let bins = MAX_TOTAL_BINS.checked_div(numbers).unwrap_or_default().min(*BINS_PER_COLUMN.end());
    if schema.rows >= MIN_ROWS_FOR_BINS && schema.shape.is_none() && BINS_PER_COLUMN.contains(&bins) {
        bins as u32
    } else {
        0
    }
}

/// Returns the model that suits the data, and the reason.
fn default_model(schema: &Schema) -> (ModelSpec, &'static str) {
    let inputs: Vec<&CellKind> = schema.inputs().map(|(_, column)| &column.kind).collect();
    let pixels = if let [CellKind::Pixels { shape } | CellKind::Pixels16 { shape }] = inputs[..] {
        Some(&shape[..])
    } else {
        None
    };
    match pixels.or(schema.shape.as_ref().map(|shape| &shape[..])) {
        Some(shape @ [height, width, ..])
            if shape.iter().product::<usize>() > MAX_SMALL_IMAGE_VALUES && height.min(width) >= &4 =>
        {
            let layers = (height.min(width).ilog2() as usize).saturating_sub(2).max(1);
            let conv = (0..layers).map(|layer| 16 << layer.min(3)).collect();
            (
                ModelSpec::Cnn { conv, hidden: vec![128], dropout: 0.25 },
                "convolutions, until the image is under 8 pixels a side",
            )
        }
        Some(_) => {
            (ModelSpec::default(), "quick on small images; the type `cnn` is slower, and often more accurate")
        }
        None => (ModelSpec::Mlp { hidden: vec![128, 64], dropout: 0.1 }, "suits most tables"),
    }
}
