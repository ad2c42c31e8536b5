//! `shoal inspect`, which shows how a file would be read, and needs no server.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use shoal_ingest::{Purpose, Request, ingest};
use shoal_protocol::{DatasetTask, Description};

use crate::{
    console::print_result,
    reading::{ReadingArgs, rereadable_source, source},
    scratch::with_scratch_folder,
};

const MAX_CLASSES_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct InspectArgs {
    /// A table, an array, or a folder or zip of images
    data: PathBuf,
    /// Answer as `POST /datasets` would
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: ReadingArgs,
}

pub async fn run(InspectArgs { data, json, reading }: InspectArgs) -> anyhow::Result<()> {
    let labels = reading.labels.as_deref().map(source);
    let options = reading.options()?;
    let request =
        Request { file: rereadable_source(&data)?, labels, purpose: Purpose::of_upload(&options), options };
    with_scratch_folder(move |env| {
        let description = ingest(&request, &env.scratch.join("data"), env)?.description;
        if !json {
            return print_result(|out| write_description(&request.file.name, &description, out));
        }
        let mut output = serde_json::json!(description);
        output["name"] = request.file.name.into();
        print_result(|out| writeln!(out, "{output:#}"))
    })
    .await
}

/// Returns one line that gives a data set's size and what is to be predicted.
pub fn summary_line(name: &str, Description { rows, task, target, classes, .. }: &Description) -> String {
    let ellipsis = if classes.len() > MAX_CLASSES_SHOWN { ", …" } else { "" };
    let shown: Vec<_> =
        classes.iter().take(MAX_CLASSES_SHOWN).map(|class| class.escape_debug().to_string()).collect();
    match task {
        DatasetTask::Regression => format!("{name}: {rows} rows; the target {target:?} is a quantity"),
        DatasetTask::Classification => format!(
            "{name}: {rows} rows; the target {target:?} has {} classes: {}{ellipsis}",
            classes.len(),
            shown.join(", ")
        ),
    }
}

fn write_description(name: &str, description: &Description, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}\n\nRead as:", summary_line(name, description))?;
    for (option, value) in serde_json::json!(description.reading).as_object().into_iter().flatten() {
        if !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty()) {
            writeln!(out, "  --{:<12} {value}", option.replace('_', "-"))?;
        }
    }
    let names: Vec<String> =
        description.columns.iter().map(|column| column.name.escape_debug().to_string()).collect();
    let width = names.iter().map(|name| name.chars().count()).fold(6, usize::max).min(40);
    writeln!(out, "\n{:>4}  {:<width$}  {:<8}  missing", "", "column", "kind")?;
    for ((position, name), column) in (1..).zip(&names).zip(&description.columns) {
        let kind = format!("{:?}", column.kind).to_lowercase();
        let note = column.note.as_deref().unwrap_or_default();
        let line = format!("{position:>4}  {name:<width$}  {kind:<8}  {:>7}  {note}", column.missing);
        writeln!(out, "{}", line.trim_end())?;
    }
    description.warnings.iter().try_for_each(|warning| writeln!(out, "warning: {warning}"))
}
