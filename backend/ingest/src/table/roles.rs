//! Assigns each field a role from the options, the format and the training file, before any cell is read.

use std::collections::{HashMap, HashSet};

use shoal_protocol::{ColumnKind, DatasetTask};

use super::{
    Field, FieldType, InputTable, SkipReason,
    error::{ColumnUse, MissingColumnHint, RoleError},
    names,
};
use crate::{Request, TrainingSchema, limits::MAX_COLUMNS};

/// The kind of value that a column is stored as.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ValueKind {
    Number,
    Category,
    Date,
}

/// What a conversion does with one field.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FieldRole {
    /// The field is not stored, for this reason.
    Skipped(SkipReason),
    /// Its kind is inferred from its cells.
    Inferred,
    /// Its kind is known in advance.
    Fixed(ValueKind),
    /// It holds pixels or a vector, which are stored as the reader gives them.
    Raw,
}

/// The roles of all of a table's fields.
pub struct FieldRoles {
    pub per_field: Vec<FieldRole>,
    /// The index of the target among the fields. It is `None` in a file to predict.
    pub target: Option<usize>,
    /// The height, width and channels of the image that the columns of numbers make up, if they do.
    pub shape: Option<[usize; 3]>,
}

fn by_task(task: DatasetTask) -> FieldRole {
    FieldRole::Fixed(if task == DatasetTask::Regression { ValueKind::Number } else { ValueKind::Category })
}

fn by_format(field: &Field) -> FieldRole {
    match field.field_type {
        FieldType::Text | FieldType::Numbers => FieldRole::Inferred,
        FieldType::Categories | FieldType::Classes => FieldRole::Fixed(ValueKind::Category),
        FieldType::Index => FieldRole::Skipped(SkipReason::DataFrameIndex),
        FieldType::Pixels(_) | FieldType::Pixels16(_) | FieldType::Vector(_) | FieldType::Sparse => {
            FieldRole::Raw
        }
        FieldType::ImageFiles => FieldRole::Skipped(SkipReason::ExtraImages),
        FieldType::Unusable(reason) => FieldRole::Skipped(reason),
        FieldType::Provenance => FieldRole::Skipped(SkipReason::Provenance),
    }
}

/// Returns the role of a column that an option or the training file asks for. An option overrides what the file
/// declares.
fn when_named(field: &Field) -> FieldRole {
    match field.field_type {
        FieldType::Index | FieldType::Categories => FieldRole::Inferred,
        _ => by_format(field),
    }
}

/// Assigns the roles. It fails if the options contradict each other, the table or the training file.
pub fn assign(table: &InputTable, request: &Request) -> Result<FieldRoles, RoleError> {
    if table.fields.len() > MAX_COLUMNS {
        return Err(RoleError::TooManyColumns(table.fields.len()));
    }
    let mut seen = HashSet::new();
    if let Some((duplicate, number)) =
        table.fields.iter().zip(1..).find(|(field, _)| !seen.insert(&field.name))
    {
        let name = duplicate.name.clone();
        return Err(match request.purpose.training_schema() {
            None => RoleError::DuplicateName { name, number },
            Some(_) => RoleError::DuplicateNameAfterTraining(name),
        });
    }
    match request.purpose.training_schema() {
        Some(training) => assign_from_training(table, training, request),
        None => assign_from_options(table, request),
    }
}

/// Assigns the roles of a file that is read on its own.
fn assign_from_options(
    InputTable { fields, reading, .. }: &InputTable,
    request: &Request,
) -> Result<FieldRoles, RoleError> {
    let mut per_field: Vec<FieldRole> = fields.iter().map(by_format).collect();
    let lists = [
        ("ignore", &reading.ignore, FieldRole::Skipped(SkipReason::IgnoreOption)),
        ("categorical", &reading.categorical, FieldRole::Fixed(ValueKind::Category)),
        ("numeric", &reading.numeric, FieldRole::Fixed(ValueKind::Number)),
    ];
    let mut named = HashMap::new();
    for (option, list, role) in lists {
        for wanted in list {
            let index = names::find(fields, option, wanted)?;
            let name = fields[index].name.clone();
            if named.insert(index, role).is_some_and(|earlier| earlier != role) {
                return Err(RoleError::NamedTwice { option, name });
            }
            match when_named(&fields[index]) {
                FieldRole::Inferred => per_field[index] = role,
                FieldRole::Skipped(_) | FieldRole::Raw if matches!(role, FieldRole::Skipped(_)) => {
                    per_field[index] = role
                }
                FieldRole::Skipped(reason) => {
                    return Err(RoleError::OptionOnSkipped { option, name, reason });
                }
                _ => return Err(RoleError::OptionOnFixed { option, name }),
            }
        }
    }

    let usable = |(field, role): (&Field, &FieldRole)| {
        field.can_be_default_target && matches!(role, FieldRole::Inferred | FieldRole::Fixed(_))
    };
    let target = match &reading.target {
        Some(wanted) => names::find(fields, "target", wanted)?,
        None => fields.iter().zip(&per_field).rposition(usable).ok_or(RoleError::NoTarget)?,
    };
    let name = fields[target].name.clone();
    if request.labels.is_some() && target + 1 != fields.len() {
        return Err(RoleError::TargetAndLabels(name));
    }
    if !named.contains_key(&target)
        && (fields[target].field_type == FieldType::Index || reading.task.is_some())
    {
        per_field[target] = when_named(&fields[target]);
    }
    per_field[target] = match (per_field[target], reading.task.map(by_task)) {
        (FieldRole::Skipped(reason), _) => return Err(RoleError::TargetSkipped { name, reason }),
        (FieldRole::Raw, _) => return Err(RoleError::TargetHasManyValues(name)),
        (FieldRole::Inferred, Some(role)) | (role, None) => role,
        (role, Some(by_task)) if role == by_task => role,
        _ if fields[target].field_type == FieldType::Classes => return Err(RoleError::RegressionOnFolders),
        _ => return Err(RoleError::TaskContradictsKind(name)),
    };
    let is_input =
        |(index, role): &(usize, &mut FieldRole)| *index != target && !matches!(role, FieldRole::Skipped(_));
    let mut inputs: Vec<(usize, &mut FieldRole)> =
        per_field.iter_mut().enumerate().filter(is_input).collect();
    if inputs.is_empty() {
        return Err(RoleError::NoInputs { target: name, is_delimited: reading.delimiter.is_some() });
    }

    let has_pixels = inputs
        .iter()
        .any(|(index, _)| matches!(fields[*index].field_type, FieldType::Pixels(_) | FieldType::Pixels16(_)));
    let shape = if has_pixels { None } else { reading.shape.as_ref() };
    let shape = shape.map(|sides| [sides[0], sides[1], sides.get(2).copied().unwrap_or(1)]);
    if let Some(sides) = shape {
        let values = sides.iter().fold(1usize, |values, side| values.saturating_mul(*side));
        if values != inputs.len()
            || inputs
                .iter()
                .any(|(_, role)| matches!(role, FieldRole::Fixed(ValueKind::Category) | FieldRole::Raw))
        {
            return Err(RoleError::ShapeMismatch { values, columns: inputs.len() });
        }
        inputs.iter_mut().for_each(|(_, role)| **role = FieldRole::Fixed(ValueKind::Number));
    }
    Ok(FieldRoles { per_field, target: Some(target), shape })
}

/// Assigns the roles that the columns had in the training file.
fn assign_from_training(
    InputTable { fields, .. }: &InputTable,
    training: &TrainingSchema,
    request: &Request,
) -> Result<FieldRoles, RoleError> {
    let given = &request.options;
    let trained = &training.reading;
    let differs = |given: &Vec<String>, trained| !given.is_empty() && given != trained;
    let contradictions = [
        ("task", given.task.is_some() && given.task != trained.task),
        ("bit_depth", given.bit_depth.is_some_and(|bits| bits != trained.bit_depth.unwrap_or(8))),
        ("ignore", differs(&given.ignore, &trained.ignore)),
        ("categorical", differs(&given.categorical, &trained.categorical)),
        ("numeric", differs(&given.numeric, &trained.numeric)),
        (
            "shape",
            given
                .shape
                .as_ref()
                .is_some_and(|sides| !trained.shape.as_ref().is_some_and(|all| all.starts_with(sides))),
        ),
        (
            "target",
            given.target.as_ref().is_some_and(|wanted| {
                wanted != training.target()
                    && !names::find(fields, "target", wanted)
                        .is_ok_and(|index| fields[index].name == training.target())
            }),
        ),
    ];
    if let Some((option, _)) = contradictions.iter().find(|(_, contradicts)| *contradicts) {
        return Err(RoleError::ContradictsTraining(option));
    }

    let indices: HashMap<&str, usize> = fields.iter().map(|field| field.name.as_str()).zip(0..).collect();
    let find = |name: &str, usage: ColumnUse| {
        let index = *indices.get(name).ok_or_else(|| {
            let known: HashSet<&str> = training.columns.iter().map(|column| column.name.as_str()).collect();
            let unknown = fields.iter().map(|field| field.name.as_str()).filter(|name| !known.contains(name));
            let hint = match names::nearest(name, unknown) {
                Some(nearest) => MissingColumnHint::Misspelt(nearest.to_owned()),
                None if training.reading.target.as_deref() == Some(name) => MissingColumnHint::UsePredict,
                None => MissingColumnHint::AddColumn,
            };
            RoleError::MissingColumn { name: name.to_owned(), usage, hint }
        })?;
        match when_named(&fields[index]) {
            FieldRole::Skipped(reason) => {
                Err(RoleError::UnusableColumn { name: name.to_owned(), usage, reason })
            }
            role => Ok((index, role)),
        }
    };
    let mut per_field = vec![FieldRole::Skipped(SkipReason::NotModelInput); fields.len()];
    for column in training.inputs() {
        let (index, role) = find(&column.name, ColumnUse::Input)?;
        per_field[index] = match column.kind {
            _ if role == FieldRole::Raw => role,
            ColumnKind::Category => FieldRole::Fixed(ValueKind::Category),
            ColumnKind::Date => FieldRole::Fixed(ValueKind::Date),
            _ => FieldRole::Fixed(ValueKind::Number),
        };
    }
    let mut target = None;
    if request.purpose.needs_target() {
        let (index, role) = find(training.target(), ColumnUse::Target)?;
        if role == FieldRole::Raw {
            return Err(RoleError::TrainedTargetHasManyValues(training.target().to_owned()));
        }
        per_field[index] = by_task(trained.task.unwrap_or(DatasetTask::Classification));
        target = Some(index);
    }
    Ok(FieldRoles { per_field, target, shape: None })
}
