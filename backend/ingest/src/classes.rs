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

    pub fn into_column(self, name: &str) -> Result<Column, String> {
        match &self.dictionary[..] {
            [] => Err("the file has no rows".to_owned()),
            [only] => {
                Err(format!("every row of {name:?} has the class {only:?}; a classifier needs two or more"))
            }
            _ => Ok(Column { name: name.to_owned(), kind: Kind::Category { dictionary: self.dictionary } }),
        }
    }
}
