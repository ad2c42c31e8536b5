//! The one migration that SQL cannot do: writing a model card for each run that was stored before there were cards.

use std::sync::Arc;

use shoal_model::ModelCard;
use shoal_protocol::{BlockLayout, Step};
use shoal_store::StoredRun;

use super::planning::Planner;
use crate::{Error, models::Model};

pub async fn write_missing_cards(planner: &Planner) -> Result<(), Error> {
    let runs = planner.context.store.runs();
    for stored in runs.without_model_cards().await? {
        let layout = match write_card(planner, &stored).await {
            Ok(layout) => layout,
            Err(error) if error.is_permanent() => {
                tracing::warn!("the run {} cannot be given a model.json: {error}", stored.run.id);
                BlockLayout::default()
            }
            Err(error) => return Err(error),
        };
        runs.record_model_card(stored.key, &layout).await?;
    }
    Ok(())
}

async fn write_card(planner: &Planner, StoredRun { key, run, .. }: &StoredRun) -> Result<BlockLayout, Error> {
    let state_dir = &planner.context.store.folder;
    let folder = state_dir.run(*key);
    if folder.model_card().exists() {
        return Ok(Model::read(run, &folder)?.layout());
    }
    let mut new_plan = planner.plan_new_run(&run.id, &mut run.spec.clone(), None).await?;
    // These runs were trained on unscaled numbers, so one that has taken a step must go on with those.
    if run.step > Step(0)
        && let Model::Builtin { card, .. } = &mut new_plan.plan.model
    {
        let card = Arc::make_mut(card);
        card.encoder.disable_scaling();
        card.format = ModelCard::format_for(&card.encoder);
    }
    Ok(new_plan.write_files(state_dir, *key, &run.id)?.model.layout())
}
