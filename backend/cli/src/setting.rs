//! `--set KEY=VALUE`, which sets one key of a spec.

use std::str::FromStr;

use anyhow::{Context, ensure};
use serde_json::{Map, Number, Value};

#[derive(Clone)]
pub struct Setting {
    /// The sections and the key, joined by dots.
    pub path: String,
    value: Value,
}

impl FromStr for Setting {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (path, value) = text.split_once('=').context("write KEY=VALUE, as in optimizer.lr=0.1")?;
        ensure!(!path.split('.').any(str::is_empty), "a part of the key is empty");
        ensure!(path != "dataset", "the data set is DATA");
        // JSON has no number like `.01`, which `bc` prints.
        let number = || Number::from_f64(value.parse().ok()?).map(Value::from);
        let parsed =
            serde_json::from_str(value).ok().or_else(number).filter(|_| !["id", "name"].contains(&path));
        ensure!(path != "tags" || parsed.is_some(), r#"give a JSON list, as in 'tags=["sweep"]'"#);
        Ok(Self { path: path.to_owned(), value: parsed.unwrap_or_else(|| value.into()) })
    }
}

impl Setting {
    pub fn apply(&self, spec: &mut Map<String, Value>) -> anyhow::Result<()> {
        let mut keys = self.path.split('.');
        let last = keys.next_back().unwrap_or_default();
        let section = keys.try_fold(spec, |section, key| {
            let inner = section.entry(key).or_insert_with(|| Map::new().into());
            inner.as_object_mut().with_context(|| format!("--set {}: `{key}` has no keys", self.path))
        })?;
        section.insert(last.to_owned(), self.value.clone());
        Ok(())
    }
}
