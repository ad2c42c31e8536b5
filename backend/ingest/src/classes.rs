//! The dictionary of a target column.

use std::collections::HashMap;

use shoal_dataset::{Column, Kind};

const MOST_CLASSES: usize = 10_000;
const LONGEST_CLASS: usize = 1024;

#[derive(Default)]
pub struct Classes {
    codes: HashMap<String, u32>,
    dictionary: Vec<String>,
}

impl Classes {
    /// The stored cell for this class.
    pub fn cell(&mut self, class: &str) -> Result<[u8; 4], String> {
        if let Some(code) = self.codes.get(class) {
            return Ok(code.to_le_bytes());
        }
        if self.dictionary.len() == MOST_CLASSES {
            return Err(format!("the target has more than {MOST_CLASSES} classes; is it the right column?"));
        }
        if class.len() > LONGEST_CLASS {
            return Err(format!("a class's name is longer than {LONGEST_CLASS} bytes"));
        }
        let code = self.dictionary.len() as u32;
        self.codes.insert(class.to_owned(), code);
        self.dictionary.push(class.to_owned());
        Ok(code.to_le_bytes())
    }

    /// Signs that the column does not hold what the user thinks.
    pub fn doubts(&self, rows: u64) -> Vec<String> {
        let (mut doubts, count) = (Vec::new(), self.dictionary.len());
        let (numbers, words): (Vec<_>, Vec<_>) =
            self.dictionary.iter().partition(|class| class.parse::<i64>().is_ok());
        if let ([_, ..], [word, ..]) = (&numbers[..], &words[..]) {
            doubts.push(format!("the classes mix numbers with words such as {word:?}"));
        }
        let mut folded = HashMap::new();
        if let Some((first, second)) =
            words.iter().find_map(|word| Some((folded.insert(word.to_lowercase(), word)?, word)))
        {
            doubts.push(format!("{first:?} and {second:?} are different classes"));
        }
        if count > 2 && count as u64 > rows / 2 {
            doubts.push(format!(
                "{rows} rows have {count} classes; check that `target` is not a quantity or an id"
            ));
        }
        doubts
    }

    pub fn into_column(self, name: &str) -> Result<Column, String> {
        match &self.dictionary[..] {
            [] => Err("the file has no rows".to_owned()),
            [only] => Err(format!(
                "every row of {name:?} has the class {only:?}; a classifier needs two or more, so check `target`"
            )),
            _ => Ok(Column { name: name.to_owned(), kind: Kind::Category { dictionary: self.dictionary } }),
        }
    }
}
