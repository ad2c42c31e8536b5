//! Finds and sorts runs through the table `run_index`.

use shoal_protocol::{Run, RunId, RunState};
use sqlx::{QueryBuilder, Sqlite, types::Json};

use crate::{Error, Page, Paging, database::Database};

/// A shorter word would match the start of too many random ids.
const MIN_ID_PREFIX: usize = 4;
/// The index does not have this, so a list that is sorted by it parses each matching run.
const TRAINING_SECONDS: &str =
    "(SELECT body ->> 'training_seconds' FROM runs WHERE key = run AND json_valid(body))";

/// What a listed run must match, and the list's order.
#[derive(Default)]
pub struct RunFilter {
    pub state: Option<RunState>,
    pub has_ended: Option<bool>,
    pub tag: Option<String>,
    /// Words that must each match. See `push_word`.
    pub search: Option<String>,
    /// The run that it started from.
    pub init: Option<RunId>,
    pub sort: RunSort,
}

/// What comes first in a list of runs. Except for `Created`, the cursor is a place in the list.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum RunSort {
    #[default]
    Created,
    BestScore,
    Shortest,
    Longest,
}

pub struct FoundRuns {
    pub page: Page<Run>,
    /// How many runs match, on all pages.
    pub total: usize,
}

fn push_word(select: &mut QueryBuilder<Sqlite>, word: &str) {
    let word = word.to_ascii_lowercase();
    let id_match = if word.len() < MIN_ID_PREFIX { "lower(id) = word" } else { "instr(lower(id), word) = 1" };
    select.push(format_args!(
        " AND ((SELECT instr(text, word) OR {id_match} OR word IN (model, dataset)
            OR word IN (SELECT lower(value) FROM json_each(tags)) FROM (SELECT "
    ));
    select.push_bind(word.clone()).push(
        " AS word)) OR dataset IN (SELECT datasets.id FROM datasets WHERE json_valid(body)
            AND instr(lower(concat_ws(' ', body ->> 'name', body ->> 'label')), ",
    );
    select.push_bind(word).push(")))");
}

pub(crate) async fn find(
    database: &Database,
    filter: &RunFilter,
    paging: Paging,
) -> Result<FoundRuns, Error> {
    let RunFilter { state, has_ended, tag, search, init, sort } = filter;
    let mut select = QueryBuilder::new("SELECT run FROM run_index WHERE id NOT NULL");
    if let Some(state) = state {
        select.push(" AND state = ").push_bind(state.to_string());
    }
    if let Some(has_ended) = has_ended {
        select.push(" AND (state IN ('completed', 'stopped', 'failed')) = ").push_bind(*has_ended);
    }
    if let Some(tag) = tag {
        select.push(" AND ").push_bind(tag.clone()).push(" IN (SELECT value FROM json_each(tags))");
    }
    if let Some(init) = init {
        select.push(" AND init = ").push_bind(init.to_string());
    }
    search.iter().flat_map(|text| text.split_whitespace()).for_each(|word| push_word(&mut select, word));
    select.push(" ORDER BY ");
    match sort {
        RunSort::Created => &mut select,
        RunSort::BestScore => {
            select.push("validated DESC, score IS NULL, score_name, score DESC, loss NULLS LAST, ")
        }
        RunSort::Shortest => select.push(format_args!("{TRAINING_SECONDS}, ")),
        RunSort::Longest => select.push(format_args!("{TRAINING_SECONDS} DESC, ")),
    };
    let is_ranked = *sort != RunSort::Created;
    select.push(if is_ranked && paging.newest_first { "run DESC" } else { "run" });
    let keys: Vec<u64> = select.build_query_scalar().fetch_all(&database.readers).await?;

    let total = keys.len();
    let paging = Paging { newest_first: paging.newest_first && !is_ranked, ..paging };
    let with_cursors =
        keys.into_iter().zip(1..).map(|(key, place)| [if is_ranked { place } else { key }, key]);
    // One row more than the page holds shows whether there is another page.
    let with_one_more = Paging { limit: paging.limit.saturating_add(1), ..paging };
    let wanted = with_one_more.select(with_cursors.collect(), |[cursor, _]| *cursor).items;
    let mut bodies =
        QueryBuilder::new("SELECT * FROM (SELECT wanted.value ->> 0 AS key, body FROM json_each(");
    bodies.push_bind(Json(wanted));
    bodies.push(") AS wanted JOIN runs ON runs.key = wanted.value ->> 1 AND runs.id NOT NULL) WHERE true");
    Ok(FoundRuns { page: database.read_undamaged_bodies(bodies, paging).await?, total })
}
