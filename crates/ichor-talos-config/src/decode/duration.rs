//! Go's durations.

pub(crate) const SECOND: u128 = 1_000_000_000;

/// The duration as Go writes it: `90s` is `1m30s`.
pub(super) fn normalised(text: &str) -> Option<String> {
    let nanoseconds = nanoseconds(text.strip_prefix(['+', '-']).unwrap_or(text))?;
    let sign = if text.starts_with('-') { "-" } else { "" };
    let seconds = nanoseconds / SECOND;
    let last_minute = decimal(nanoseconds % (60 * SECOND), 9);
    Some(match nanoseconds {
        0 => "0s".to_owned(),
        1..1_000 => format!("{sign}{nanoseconds}ns"),
        1_000..1_000_000 => format!("{sign}{}µs", decimal(nanoseconds, 3)),
        1_000_000..SECOND => format!("{sign}{}ms", decimal(nanoseconds, 6)),
        _ if seconds < 60 => format!("{sign}{last_minute}s"),
        _ if seconds < 3600 => format!("{sign}{}m{last_minute}s", seconds / 60),
        _ => format!("{sign}{}h{}m{last_minute}s", seconds / 3600, seconds / 60 % 60),
    })
}

/// The length of a duration that has no sign.
pub(crate) fn nanoseconds(mut rest: &str) -> Option<u128> {
    if rest == "0" {
        return Some(0);
    }
    let in_number = |character: char| character.is_ascii_digit() || character == '.';
    let mut total = 0;
    loop {
        let (number, after) = rest.split_at(rest.find(|character| !in_number(character))?);
        let (unit, after) = after.split_at(after.find(in_number).unwrap_or(after.len()));
        let unit = match unit {
            "ns" => 1,
            "us" | "µs" | "μs" => 1_000,
            "ms" => 1_000_000,
            "s" => SECOND,
            "m" => 60 * SECOND,
            "h" => 3600 * SECOND,
            _ => return None,
        };
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
            return None;
        }
        let whole: u64 = format!("0{whole}").parse().ok()?;
        let fraction: u128 = format!("{fraction:0<18.18}").parse().ok()?;
        total += u128::from(whole) * unit + fraction * unit / 10_u128.pow(18);
        i64::try_from(total).ok()?;
        if after.is_empty() {
            return Some(total);
        }
        rest = after;
    }
}

/// `value` divided by ten to the power of `places`, without trailing zeros.
fn decimal(value: u128, places: u32) -> String {
    let scale = 10_u128.pow(places);
    let text = format!("{}.{:0width$}", value / scale, value % scale, width = places as usize);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}
