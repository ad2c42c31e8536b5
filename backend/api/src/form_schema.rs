//! Describes the reading options as the text fields of a form, in the OpenAPI document.

use std::marker::PhantomData;

use shoal_protocol::ReadingOptions;
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ObjectBuilder, RefOr, Schema, Type},
};

/// The options that hold lists, which a form gives as text with commas.
const LISTS: [&str; 5] = ["ignore", "categorical", "numeric", "na", "shape"];

fn option_fields(left_out: &[&str]) -> RefOr<Schema> {
    let mut schema = ReadingOptions::schema();
    if let RefOr::T(Schema::Object(options)) = &mut schema {
        options.description = None;
        options.properties.retain(|name, _| !left_out.contains(&name.as_str()));
        for (_, field) in options.properties.iter_mut().filter(|(name, _)| LISTS.contains(&name.as_str())) {
            let about = serde_json::json!(field)["description"].as_str().unwrap_or_default().to_owned();
            let description = Some(format!("{about} Separate the items with commas."));
            *field = ObjectBuilder::new().schema_type(Type::String).description(description).into();
        }
    }
    schema
}

/// Every reading option.
#[derive(serde::Serialize)]
pub struct UploadOptions(PhantomData<()>);

/// The options that may differ from those of a model's training file.
#[derive(serde::Serialize)]
pub struct PredictionOptions(PhantomData<()>);

impl PartialSchema for UploadOptions {
    fn schema() -> RefOr<Schema> {
        option_fields(&[])
    }
}

impl PartialSchema for PredictionOptions {
    fn schema() -> RefOr<Schema> {
        option_fields(&["target", "task", "ignore", "categorical", "numeric", "shape", "bit_depth"])
    }
}

impl ToSchema for UploadOptions {}
impl ToSchema for PredictionOptions {}
