//! Lays out text from the server for a terminal.

use std::{fmt::Display, io::Write, time::Duration};

use indicatif::HumanDuration;
use shoal_protocol::Time;
use tabwriter::TabWriter;

/// Escapes what would move a terminal's cursor, change its settings, or reverse the direction of its text.
pub fn printable(text: &str) -> String {
    let is_unsafe = |character: char| {
        character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.chars()
        .map(
            |character| {
                if is_unsafe(character) { character.escape_default().to_string() } else { character.into() }
            },
        )
        .collect()
}

/// Aligns the columns of some rows.
pub fn columns<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut writer = TabWriter::new(Vec::new());
    for row in rows {
        writeln!(writer, "{}", row.map(|cell| printable(&cell)).join("\t")).expect("it writes to memory");
    }
    let aligned = writer.into_inner().expect("it writes to memory");
    String::from_utf8_lossy(&aligned).lines().map(str::trim_end).collect::<Vec<_>>().join("\n")
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    columns([header.map(String::from)].into_iter().chain(rows))
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

pub fn age(time: Time) -> String {
    format!("{:#}", HumanDuration(Duration::from_secs(Time::now().since(time).as_secs())))
}

/// Writes a time in UTC, to the second.
pub fn to_second(time: Time) -> String {
    let text = time.to_string();
    format!("{}Z", text.split_once('.').map_or(text.as_str(), |(whole, _)| whole))
}
