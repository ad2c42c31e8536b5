//! Encodes one column's cells as its plan says, and gathers the statistics that confirm or overturn the plan.

use std::sync::{Arc, atomic::AtomicUsize};

use foldhash::HashSet;
use shoal_dataset::MISSING_CODE;

use super::{
    Field, FieldType, RowPosition,
    categories::canonical,
    cell_stats::{CellStats, ParseRules},
    dictionary::CategoryDictionary,
    error::CellError,
    names,
    number_stats::NumberStats,
    offsets::TimeAligner,
    roles::{FieldRole, ValueKind},
    sums::RunningSums,
};
use crate::{
    cell::number::{self, COMMA, DotUsage},
    limits::{MAX_CATEGORIES, MAX_CELL_BYTES, MAX_CLASSES, MAX_DICTIONARY_BYTES, MAX_INFERRED_CATEGORIES},
};

/// The total memory for the dictionaries of all the columns that are inferred to hold categories.
const INFERRED_DICTIONARY_BYTES: usize = 256 << 20;

/// The memory budgets that a table's columns divide among themselves.
pub struct SharedBudget {
    /// The number of columns that are planned as categories.
    category_columns: usize,
    /// The number of columns that are named as ids.
    id_columns: usize,
    /// The bytes that are left for the target's dictionary, and those of the columns that are known to need one.
    known_category_bytes: Arc<AtomicUsize>,
}

impl SharedBudget {
    pub fn new(fields: &[Field], plans: &[ColumnPlan]) -> Self {
        Self {
            category_columns: plans.iter().filter(|plan| plan.value_kind == ValueKind::Category).count(),
            id_columns: fields.iter().filter(|field| names::suggests_id(&field.name)).count(),
            known_category_bytes: Arc::new(MAX_DICTIONARY_BYTES.into()),
        }
    }
}

/// How a column is encoded in one pass.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ColumnPlan {
    pub value_kind: ValueKind,
    /// The index of the candidate to take from an ambiguous cell, if anything decides that.
    pub convention: Option<usize>,
    /// Whether numbers are stored as f64, and not as f32.
    pub is_double: bool,
}

impl ColumnPlan {
    #[inline]
    fn store_number(self, value: f64, out: &mut Vec<u8>) {
        // Adding zero turns -0 into 0.
        if self.is_double {
            out.extend_from_slice(&(value + 0.0).to_le_bytes());
        } else {
            out.extend_from_slice(&(value as f32 + 0.0).to_le_bytes());
        }
    }
}

/// The state of one column during a pass.
pub struct ColumnEncoder {
    /// The index of the column among the table's fields.
    pub field: usize,
    pub plan: ColumnPlan,
    pub is_target: bool,
    /// Whether its kind comes from its cells, and not from an option, the format or the training file.
    pub is_inferred: bool,
    /// Whether words such as "NA" count as missing, as an empty cell always does.
    has_missing_words: bool,
    /// The number of stored rows in which it is missing.
    pub missing: u64,
    pub cell_stats: CellStats,
    pub number_stats: NumberStats,
    pub sums: RunningSums,
    pub time_aligner: TimeAligner,
    /// The categories seen so far. It is `None` for other kinds of column, and once there are too many.
    pub dictionary: Option<CategoryDictionary>,
}

impl ColumnEncoder {
    pub fn new(
        index: usize,
        field: &Field,
        role: FieldRole,
        plan: ColumnPlan,
        is_target: bool,
        budget: &SharedBudget,
    ) -> Self {
        let is_inferred = role == FieldRole::Inferred;
        let dictionary = (plan.value_kind == ValueKind::Category).then(|| match (is_target, is_inferred) {
            (true, _) => CategoryDictionary::new(MAX_CLASSES, budget.known_category_bytes.clone()),
            (_, false) => CategoryDictionary::new(MAX_CATEGORIES, budget.known_category_bytes.clone()),
            (_, true) => {
                let bytes = (INFERRED_DICTIONARY_BYTES / budget.category_columns).min(16 << 20);
                CategoryDictionary::new(MAX_INFERRED_CATEGORIES, Arc::new(bytes.into()))
            }
        });
        Self {
            field: index,
            plan,
            is_target,
            is_inferred,
            has_missing_words: !matches!(field.field_type, FieldType::Classes | FieldType::Categories),
            missing: 0,
            cell_stats: CellStats {
                values: (is_target && is_inferred).then(HashSet::default),
                ..CellStats::default()
            },
            number_stats: NumberStats::new(is_inferred && names::suggests_id(&field.name), budget.id_columns),
            sums: RunningSums::default(),
            time_aligner: TimeAligner::default(),
            dictionary,
        }
    }

    /// Returns whether a cell is missing. A row is dropped if its target is.
    #[inline]
    pub fn is_missing_cell(&self, cell: &[u8], rules: &ParseRules) -> bool {
        if let Some(entry) = self.dictionary.as_ref().and_then(|dictionary| dictionary.spellings.get(cell)) {
            return entry.code == MISSING_CODE;
        }
        str::from_utf8(cell).is_ok_and(|text| self.is_missing(text.trim(), rules))
    }

    fn is_missing(&self, text: &str, rules: &ParseRules) -> bool {
        text.is_empty() || (self.has_missing_words && rules.missing.contains(text, self.is_target))
    }

    /// Returns the number in a cell, if this column holds numbers.
    pub fn number(&self, cell: &[u8], rules: &ParseRules) -> Option<f64> {
        let text = str::from_utf8(cell).ok()?.trim();
        if self.plan.value_kind != ValueKind::Number || self.is_missing(text, rules) {
            return None;
        }
        let candidates = number::parse(text)?.candidates;
        let convention = self.plan.convention.unwrap_or(0);
        candidates[convention].or(candidates[1 - convention])
    }

    /// Counts the cell of a dropped row, since a row counter and a total include that row too.
    pub fn count_dropped(&mut self, cell: &[u8], rules: &ParseRules) {
        let Some(value) = self.number(cell, rules) else { return };
        self.sums.add(value);
        if !self.is_target && value.fract() == 0.0 {
            self.number_stats.add(value);
        }
    }

    /// Appends the stored form of a trimmed cell. A cell that does not fit the plan is stored as missing, and
    /// is recorded in the statistics, so that the pass's output is not used.
    #[inline]
    pub fn store(
        &mut self,
        cell: &[u8],
        position: RowPosition,
        rules: &ParseRules,
        out: &mut Vec<u8>,
    ) -> Result<(), CellError> {
        if self.plan.value_kind == ValueKind::Number {
            if let Some((value, dot)) = number::parse_plain(cell)
                && (dot != DotUsage::Ambiguous || self.plan.convention != Some(COMMA))
                && !rules.missing.contains_number(value)
                && self.cell_stats.add_plain(cell, dot)
            {
                self.sums.add_stored(value);
                self.number_stats.add(value);
                self.plan.store_number(value, out);
                return Ok(());
            }
        } else if let Some(code) =
            self.dictionary.as_mut().and_then(|dictionary| dictionary.count_known(cell))
        {
            self.missing += u64::from(code == MISSING_CODE);
            out.extend_from_slice(&code.to_le_bytes());
            return Ok(());
        }
        self.store_slow(cell, position, rules, out)
    }

    /// Stores a cell that is neither a plain number nor a known spelling of a category.
    #[inline(never)]
    fn store_slow(
        &mut self,
        cell: &[u8],
        position: RowPosition,
        rules: &ParseRules,
        out: &mut Vec<u8>,
    ) -> Result<(), CellError> {
        if cell.len() > MAX_CELL_BYTES {
            return Err(CellError::TooLong);
        }
        let text = str::from_utf8(cell).map_err(|_| rules.malformed.clone())?.trim();
        let text = if self.is_missing(text, rules) { None } else { Some(text) };
        self.missing += u64::from(text.is_none());
        if self.plan.value_kind == ValueKind::Category {
            out.extend_from_slice(&self.code(cell, text, position, rules)?.to_le_bytes());
            return Ok(());
        }
        let parsed = text.map(|text| self.cell_stats.add(text, position, 1, rules)).unwrap_or_default();
        let candidates =
            if self.plan.value_kind == ValueKind::Date { parsed.date.candidates } else { parsed.number };
        let convention = self.plan.convention.unwrap_or(0);
        let value = candidates[convention]
            .or(candidates[1 - convention])
            .inspect(|value| self.number_stats.add(*value));
        if self.plan.value_kind == ValueKind::Date {
            let seconds =
                value.map_or(f64::NAN, |value| value + self.time_aligner.correction(parsed.date.offset));
            out.extend_from_slice(&seconds.to_le_bytes());
        } else {
            self.sums.add_stored(value.unwrap_or(f64::NAN));
            self.plan.store_number(value.unwrap_or(f64::NAN), out);
        }
        Ok(())
    }

    /// Returns the code of a new spelling. `text` is `None` for a missing value.
    fn code(
        &mut self,
        cell: &[u8],
        text: Option<&str>,
        position: RowPosition,
        rules: &ParseRules,
    ) -> Result<u32, CellError> {
        if self.is_target && text.is_some_and(|text| text.contains(['\n', '\r'])) {
            return Err(CellError::MultilineClass);
        }
        if let Some(dictionary) = &mut self.dictionary {
            let value = text.map(|text| canonical(text, self.plan.convention, rules.version));
            if let Some(code) = dictionary.insert(cell, value, position) {
                return Ok(code);
            }
            self.flush_dictionary_counts(rules);
            self.dictionary = None;
            // A target with numbers in it may yet turn out to be a quantity.
            if !self.is_inferred || (self.is_target && self.cell_stats.numbers.count == 0) {
                return Err(if self.is_target {
                    CellError::TooManyClasses
                } else {
                    CellError::TooManyCategories
                });
            }
        }
        if let Some(text) = text {
            self.cell_stats.add(text, position, 1, rules);
        }
        Ok(MISSING_CODE)
    }

    /// Adds the dictionary's counts to the cell statistics. It is called once a pass, which is cheaper than
    /// parsing every cell.
    pub fn flush_dictionary_counts(&mut self, rules: &ParseRules) {
        let spellings = self.dictionary.iter().flat_map(|dictionary| &dictionary.spellings);
        let mut spellings: Vec<_> = spellings.filter(|(_, entry)| entry.code != MISSING_CODE).collect();
        spellings.sort_by_key(|(_, entry)| entry.first);
        for (cell, entry) in spellings {
            self.cell_stats.add(String::from_utf8_lossy(cell).trim(), entry.first, entry.count, rules);
        }
    }
}
