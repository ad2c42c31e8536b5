//! Tests that a random table is always stored in the same way, however different programs and locales save it.

use fastrand::Rng;

use super::{files::gzip, *};

const WORDS: [&str; 5] = ["red", "dark blue", "a, b; c", "say \"hi\"", "café"];

struct SampleRecord {
    cents: Option<i32>,
    count: u32,
    word: Option<&'static str>,
    flag: bool,
    day: jiff::civil::Date,
    class: u8,
}

fn table(rng: &mut Rng) -> Vec<SampleRecord> {
    let row = |index: usize| SampleRecord {
        cents: (index < 2 || rng.u8(..6) > 0).then(|| rng.i32(-500_000..500_000) | 1),
        count: rng.u32(..900),
        word: (index < 2 || rng.u8(..6) > 0).then(|| rng.choice(WORDS).unwrap()),
        flag: rng.bool(),
        day: jiff::civil::date(2024, rng.i8(1..13), if index == 1 { 25 } else { rng.i8(1..29) }),
        class: index as u8 % 2,
    };
    (0..12).map(row).collect()
}

/// Saves the rows as text in a random style, or in the plainest one if there is no generator.
fn save(rows: &[SampleRecord], mut rng: Option<&mut Rng>) -> Vec<u8> {
    let mut pick =
        |choices: &[&'static str]| rng.as_mut().map_or(choices[0], |rng| choices[rng.usize(..choices.len())]);
    let delimiter = pick(&[",", ";", "\t", "|", ", ", "   "]);
    let ending = pick(&["\n", "\r\n", "\r"]);
    let spaced = delimiter == "   ";
    let (point, thousands) =
        if pick(&[".", ","]) == "." { (".", pick(&["", ","])) } else { (",", pick(&["", ".", "\u{a0}"])) };
    let missing = pick(&["NA", "", "NaN", "#N/A", "?"]);
    let truth = pick(&["true false", "TRUE FALSE", "True False"]);
    let dates = pick(&["%Y-%m-%d", "%d/%m/%Y", "%-m/%-d/%Y", "%d.%m.%Y", "%Y-%m-%d 00:00:00", "%d %b %Y"]);
    let whole = pick(&["", "0"]);
    let quoting = pick(&["least", "all"]);
    let index = pick(&["none", "none", "pandas", "R"]);
    let trailing = if spaced || index == "R" { "" } else { pick(&["", "", delimiter]) };
    let line = |cells: Vec<String>| {
        let quoted = cells.into_iter().map(|cell| {
            let needs =
                cell.contains(['"', delimiter.chars().next().unwrap()]) || (spaced && cell.is_empty());
            if needs || quoting == "all" { format!("\"{}\"", cell.replace('"', "\"\"")) } else { cell }
        });
        quoted.collect::<Vec<_>>().join(delimiter) + trailing + ending
    };

    let mut text = match pick(&["none", "none", "title", "padded", "comment", "sep"]) {
        "title" => format!("Sales report{ending}{ending}"),
        "padded" if !spaced => format!("Sales{}{ending}", delimiter.repeat(5)),
        "comment" => format!("# Exported 2024-01-31{ending}# Source: shop{ending}"),
        "sep" if delimiter.len() == 1 => format!("sep={delimiter}{ending}"),
        _ => String::new(),
    };
    let names = ["price", "count", "word", "flag", "day", "y"].map(str::to_owned);
    text += &line((index == "pandas").then(String::new).into_iter().chain(names).collect());
    for (number, row) in rows.iter().enumerate() {
        let price = row.cents.map(|cents| {
            let sign = if cents < 0 { "-" } else { "" };
            let units = cents.abs() / 100;
            let units = if units < 1000 {
                units.to_string()
            } else {
                format!("{}{thousands}{:03}", units / 1000, units % 1000)
            };
            format!("{sign}{units}{point}{:02}", cents.abs() % 100)
        });
        let integer =
            |value: u32| if whole.is_empty() { value.to_string() } else { format!("{value}{point}0") };
        let cells = [
            price.unwrap_or(missing.to_owned()),
            integer(row.count),
            row.word.unwrap_or(missing).to_owned(),
            truth.split(' ').nth(usize::from(!row.flag)).unwrap().to_owned(),
            row.day.strftime(dates).to_string(),
            integer(row.class.into()),
        ];
        text += &line((index != "none").then(|| number.to_string()).into_iter().chain(cells).collect());
        text += pick(&["", "", "", "", ending]);
    }
    match pick(&["plain", "plain", "mark", "utf-16", "gzip", "no ending"]) {
        "mark" => format!("\u{feff}{text}").into_bytes(),
        "utf-16" => format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        "gzip" => gzip(text),
        "no ending" => text.trim_end_matches(['\r', '\n']).into(),
        _ => text.into_bytes(),
    }
}

#[test]
fn a_table_is_stored_alike_however_it_was_saved() {
    let mut rng = Rng::with_seed(4);
    for _ in 0..25 {
        let rows = table(&mut rng);
        let clean = file(save(&rows, None)).read();
        assert_eq!(clean.kinds().replace('I', "C"), "NNCCDC");
        for _ in 0..12 {
            let saved = save(&rows, Some(&mut rng));
            let read = file(&saved).read();
            assert_eq!(
                read.description.sha256,
                clean.description.sha256,
                "{}\n{read:?}",
                String::from_utf8_lossy(&saved)
            );
        }
    }
}
