//! A data set, as the API shows it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{DatasetId, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Dataset {
    pub id: DatasetId,
    /// The name of the uploaded file.
    pub name: String,
    pub created_at: Time,
    /// Its size as stored.
    pub bytes: u64,
    /// The SHA-256 of its stored form, by which workers cache it.
    pub sha256: String,
    pub rows: u64,
    /// The width of the model's input.
    pub features: u64,
    pub task: DatasetTask,
    /// The column that holds the classes.
    pub target: String,
    /// The model's outputs, in order.
    pub classes: Vec<String>,
    pub columns: Vec<Column>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DatasetTask {
    Classification,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Column {
    pub name: String,
    pub kind: ColumnKind,
    /// How many rows have no value here.
    pub missing: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ColumnKind {
    Number,
    Category,
}
