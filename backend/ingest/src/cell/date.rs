//! Parses dates and times into seconds since 1970.

use jiff::{
    civil::{Date, DateTime, Time, date},
    fmt::{strtime::BrokenDownTime, temporal::Pieces},
    tz::Offset,
};

use super::Candidates;

// The two conventions for a date such as 01/02/2024, as indices into `Candidates`.
pub const DAY_FIRST: usize = 0;
pub const MONTH_FIRST: usize = 1;

const YEAR_FIRST: [&str; 4] = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m"];
const MONTH_FIRST_NAMED: [&str; 4] = ["%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"];
const DAY_FIRST_NAMED: [&str; 5] = ["%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y"];
const TIMES: [&str; 8] = [
    "%H:%M",
    "%H:%M:%S%.f",
    "%I:%M %p",
    "%I:%M:%S %p",
    "%H:%M:%S%.f%:z",
    "%H:%M:%S%.f%z",
    "%H:%M:%S%.f %:z",
    "%H:%M:%S%.f %z",
];

/// The start of 1970, from which seconds are counted.
pub const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);

/// A date or time that was parsed from a cell.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ParsedTime {
    /// The seconds since 1970 under each convention. A time that states no offset is counted as if it were in UTC.
    pub candidates: Candidates,
    /// The offset from UTC that the text states.
    pub offset: Option<Offset>,
}

impl ParsedTime {
    fn unambiguous(seconds: f64, offset: Option<Offset>) -> Self {
        Self { candidates: [Some(seconds); 2], offset }
    }

    fn at(clock: DateTime, offset: Option<Offset>) -> Self {
        let since = clock.duration_since(EPOCH);
        let whole = since.as_secs() - offset.map_or(0, |offset| i64::from(offset.seconds()));
        Self::unambiguous(whole as f64 + f64::from(since.subsec_nanos()) / 1e9, offset)
    }
}

/// Parses an offset from UTC, such as `-08:00`, `+0530`, `-08`, `Z` or `UTC`.
pub fn parse_offset(text: &str) -> Option<Offset> {
    Pieces::parse(&format!("1970-01-01T00:00{}", if text == "UTC" { "Z" } else { text }))
        .ok()?
        .to_numeric_offset()
}

/// Formats an offset from UTC as `-08:00`.
pub fn format_offset(offset: Offset) -> String {
    let mut parsed_time = BrokenDownTime::default();
    parsed_time.set_offset(Some(offset));
    parsed_time.to_string("%:z").expect("the offset is set")
}

/// Returns the parsed date, or the first day of its month or year if it has no day. Years before 1000 are
/// refused, since `%Y` also takes "24" for the year 24.
fn to_date(parsed: &mut BrokenDownTime) -> Option<Date> {
    let day = match parsed.to_date() {
        Ok(day) => day,
        Err(_) if parsed.day().is_none() => Date::new(parsed.year()?, parsed.month().unwrap_or(1), 1).ok()?,
        Err(_) => return None,
    };
    (day.year() >= 1000).then_some(day)
}

/// Parses a date with a strftime format that the user gave.
pub fn parse_with_format(format: &str, text: &str) -> Option<ParsedTime> {
    let mut parsed = BrokenDownTime::parse(format, text).ok()?;
    if let Some(instant) = parsed.timestamp() {
        return Some(ParsedTime::unambiguous(
            instant.as_duration().as_secs_f64(),
            parsed.offset().or(Some(Offset::UTC)),
        ));
    }
    Some(ParsedTime::at(to_date(&mut parsed)?.to_datetime(parsed.to_time().ok()?), parsed.offset()))
}

/// Parses a date in this form, which may be followed by a time.
fn parse_date_then_time(form: &str, text: &str) -> Option<ParsedTime> {
    let (mut parsed, length) = BrokenDownTime::parse_prefix(form, text).ok()?;
    let day = to_date(&mut parsed)?;
    let rest = text.get(length..)?;
    if rest.is_empty() {
        return Some(ParsedTime::at(day.into(), None));
    }
    let time = rest.strip_prefix([' ', 'T', ','])?.trim_start();
    parse_time(day, time)
}

fn parse_time(day: Date, text: &str) -> Option<ParsedTime> {
    let in_utc = ["Z", " UTC", " GMT"].iter().find_map(|zone| text.strip_suffix(zone));
    let parsed = TIMES.iter().find_map(|form| BrokenDownTime::parse(form, in_utc.unwrap_or(text)).ok())?;
    Some(ParsedTime::at(
        day.to_datetime(parsed.to_time().ok()?),
        parsed.offset().or(in_utc.map(|_| Offset::UTC)),
    ))
}

/// Parses a time with no date, which falls on the first day of 1970. A duration such as 26:30 runs past that day.
fn parse_time_of_day(text: &str) -> Option<ParsedTime> {
    parse_time(EPOCH.date(), text).or_else(|| {
        let (hours, rest) = text.split_once(':')?;
        let within_hour = parse_time(EPOCH.date(), &format!("0:{rest}"))?;
        Some(ParsedTime::unambiguous(
            3600.0 * hours.parse::<f64>().ok()? + within_hour.candidates[0]?,
            within_hour.offset,
        ))
    })
}

/// Parses a date or time in any of the usual forms. The shape of the text picks the few forms that are tried,
/// since most cells are not dates.
pub fn parse(text: &str) -> Option<ParsedTime> {
    let bytes = text.as_bytes();
    if !(4..=48).contains(&bytes.len()) {
        return None;
    }
    let any = |forms: &[&str]| forms.iter().find_map(|form| parse_date_then_time(form, text));
    let digits = bytes.iter().take_while(|byte| byte.is_ascii_digit()).count();
    match (digits, &bytes[digits..]) {
        (1..=3, [b':', b'0'..=b'5', b'0'..=b'9', ..]) => parse_time_of_day(text),
        _ if bytes.len() < 6 => None,
        (4, [b'-' | b'/' | b'.', ..]) => match Pieces::parse(text) {
            Ok(iso) if iso.date().year() >= 1000 => {
                let parsed_time = iso.date().to_datetime(iso.time().unwrap_or(Time::midnight()));
                Some(ParsedTime::at(parsed_time, iso.to_numeric_offset()))
            }
            _ if bytes.len() >= 7 => any(&YEAR_FIRST),
            _ => None,
        },
        (1 | 2, [separator @ (b'/' | b'.' | b'-'), b'0'..=b'9', ..]) => {
            let forms = match separator {
                b'/' => [["%d/%m/%Y", "%d/%m/%y"], ["%m/%d/%Y", "%m/%d/%y"]],
                b'.' => [["%d.%m.%Y", "%d.%m.%y"], ["%m.%d.%Y", "%m.%d.%y"]],
                _ => [["%d-%m-%Y", "%d-%m-%y"], ["%m-%d-%Y", "%m-%d-%y"]],
            };
            // A two-digit year needs slashes or a padded day and month, since 1.2.10 is a version.
            let allows_short_year = *separator == b'/' || (digits == 2 && bytes[5] == *separator);
            let parsed = forms.map(|[long_year, short_year]| {
                let parsed = parse_date_then_time(long_year, text);
                if parsed.is_none() && allows_short_year {
                    parse_date_then_time(short_year, text)
                } else {
                    parsed
                }
            });
            let offset = parsed[DAY_FIRST].or(parsed[MONTH_FIRST])?.offset;
            Some(ParsedTime { candidates: parsed.map(|parsed_time| parsed_time?.candidates[0]), offset })
        }
        (1 | 2, [b' ' | b'-', name @ ..] | name) if starts_with_month(name) => any(&DAY_FIRST_NAMED),
        (0, name) if starts_with_month(name) => any(&MONTH_FIRST_NAMED),
        _ => None,
    }
}

fn starts_with_month(text: &[u8]) -> bool {
    let mut months = b"janfebmaraprmayjunjulaugsepoctnovdec".chunks(3);
    text.get(..3).is_some_and(|start| months.any(|month| month.eq_ignore_ascii_case(start)))
}

/// Returns `DAY_FIRST` or `MONTH_FIRST` for a strftime format, or `None` if it starts with neither.
pub fn order_of(format: &str) -> Option<usize> {
    match format.replace("%-", "%").get(..2)? {
        "%d" | "%e" => Some(DAY_FIRST),
        "%m" | "%D" => Some(MONTH_FIRST),
        _ => None,
    }
}

/// Returns the strftime format of a date such as 01/02/2024, given which of the day and the month is first.
pub fn format_of(example: &str, order: usize) -> String {
    let separator = example.chars().find(|character| !character.is_ascii_digit()).unwrap_or('/');
    let year = example.split(|character: char| !character.is_ascii_digit()).nth(2).unwrap_or_default();
    let [first, second] = if order == DAY_FIRST { ['d', 'm'] } else { ['m', 'd'] };
    format!("%{first}{separator}%{second}{separator}%{}", if year.len() == 2 { 'y' } else { 'Y' })
}

/// Returns a fixed date written in this format, or `None` if the format cannot be parsed back.
pub fn sample_date(format: &str) -> Option<String> {
    let mut parsed_time = BrokenDownTime::from(date(2024, 11, 23).at(10, 20, 30, 0));
    parsed_time.set_offset(Some(Offset::UTC));
    parsed_time.to_string(format).ok().filter(|text| parse_with_format(format, text).is_some())
}
