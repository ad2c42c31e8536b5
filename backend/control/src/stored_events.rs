//! The reads of a run's stored history that several parts of this crate need.

use std::collections::BTreeMap;

use shoal_protocol::{Event, ParamServer, ServerId, Step};
use shoal_store::{Checkpoint, LogQuery, Paging, RunKey, Store};

use crate::Error;

pub async fn events(
    store: &Store,
    run: RunKey,
    query: LogQuery,
    paging: Paging,
) -> Result<Vec<Event>, Error> {
    Ok(store.history().list(run, query, paging).await?.items.into_iter().map(|entry| entry.event).collect())
}

pub async fn latest_event(store: &Store, run: RunKey, query: LogQuery) -> Result<Option<Event>, Error> {
    Ok(events(store, run, query, Paging::LATEST).await?.pop())
}

/// Returns the steps of the checkpoints that count, oldest first.
pub async fn checkpoint_steps(store: &Store, run: RunKey) -> Result<Vec<Step>, Error> {
    let step = |event| if let Event::Checkpoint(checkpoint) = event { Some(checkpoint.step) } else { None };
    Ok(events(store, run, LogQuery::Checkpoints, Paging::ALL).await?.into_iter().filter_map(step).collect())
}

/// Returns each parameter server as its latest event shows it.
pub async fn param_servers(store: &Store, run: RunKey) -> Result<BTreeMap<ServerId, ParamServer>, Error> {
    let by_id = |event| if let Event::ParamServer(server) = event { Some((server.id, server)) } else { None };
    Ok(events(store, run, LogQuery::Servers, Paging::ALL).await?.into_iter().filter_map(by_id).collect())
}

/// If a checkpoint is from the middle of a validation whose result the history has, adds that result to it.
pub async fn finish_validation(store: &Store, run: RunKey, checkpoint: &mut Checkpoint) -> Result<(), Error> {
    if checkpoint.position.validation_due
        && let Some(validation) = store.history().validation(run, checkpoint.position.step).await?
    {
        checkpoint.finish_validation(validation);
    }
    Ok(())
}
