//! `shoal predict` and `shoal evaluate`, which apply a trained model to one file and need no server.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use shoal_control::{Scorer, TrainedModel, WEIGHTS_FILE};
use shoal_model::ModelCard;

use crate::{
    console::{print_note, print_result},
    reading::{FormatArgs, rereadable_source, source},
    scratch::with_scratch_folder,
    train::holds_unfinished_run,
};

#[derive(clap::Args)]
pub struct PredictArgs {
    /// The model's folder
    #[arg(value_name = "DIR")]
    model: PathBuf,
    /// Rows with the columns that the model was trained on
    data: PathBuf,
    /// Columns to copy into the output, such as an id
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    keep: Vec<String>,
    #[command(flatten)]
    file_format: FormatArgs,
}

#[derive(clap::Args)]
pub struct EvaluateArgs {
    /// The model's folder
    #[arg(value_name = "DIR")]
    model: PathBuf,
    /// Rows with the columns that the model was trained on, and the target
    data: PathBuf,
    /// A second file that holds the targets
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    #[command(flatten)]
    file_format: FormatArgs,
}

pub async fn predict(PredictArgs { model, data, keep, file_format }: PredictArgs) -> anyhow::Result<()> {
    with_scratch_folder(move |env| {
        let scorer = load_model(&model)?;
        let rows = scorer.read_input(rereadable_source(&data)?, file_format.options()?, keep, env)?;
        print_warnings(&rows.warnings);
        print_result(|out| scorer.write_csv(&rows, out))
    })
    .await
}

pub async fn evaluate(EvaluateArgs { model, data, labels, file_format }: EvaluateArgs) -> anyhow::Result<()> {
    with_scratch_folder(move |env| {
        let (metrics, warnings) = load_model(&model)?.evaluate(
            rereadable_source(&data)?,
            labels.as_deref().map(source),
            file_format.options()?,
            env,
        )?;
        print_warnings(&warnings);
        print_result(|out| writeln!(out, "{}", serde_json::to_string(&metrics)?))
    })
    .await
}

fn print_warnings(warnings: &[String]) {
    warnings.iter().for_each(|warning| print_note(format_args!("warning: {warning}")));
}

fn load_model(folder: &Path) -> anyhow::Result<Scorer> {
    let is_unfinished = holds_unfinished_run(folder) && !folder.join(ModelCard::FILE).exists();
    ensure!(!is_unfinished, "the run in {} has not ended; run its `shoal train` again", folder.display());
    ensure!(
        folder.join(ModelCard::FILE).exists(),
        "{} holds no model; give the folder that `shoal train --out` wrote, or an unpacked model.zip",
        folder.display()
    );
    Ok(Scorer::new(TrainedModel::read(&folder.join(ModelCard::FILE), &folder.join(WEIGHTS_FILE))?)?)
}
