//! Durations and sizes.

use std::time::Duration;

use bytesize::ByteSize;
use jiff::{Span, SpanRelativeTo};

const DAY: u64 = 86_400_000;
const MAX_DAYS: u64 = 36_500;

/// Reads `30d`, `1h30m`, `90 seconds` and the like, to the millisecond.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let refuse = |why: &str| format!("{text:?} {why}; write a number and one of ms, s, m, h, d, such as \"30d\"");
    let trimmed = text.trim();
    if trimmed == "0" {
        return Ok(Duration::ZERO);
    }
    if trimmed.parse::<f64>().is_ok() {
        return Err(refuse("has no unit"));
    }
    if trimmed.split(|each: char| !each.is_alphabetic()).any(|unit| unit == "M") {
        return Err(refuse("could mean months or minutes"));
    }
    let groups_digits = |pair: &[u8]| pair[0].is_ascii_digit() && pair[1] == b',';
    if trimmed.as_bytes().windows(2).any(groups_digits) {
        return Err(refuse("has a comma, which could be a decimal point or a thousands separator"));
    }
    let span: Span = trimmed.to_lowercase().parse().map_err(|_| refuse("is not a duration"))?;
    let signed = span.to_duration(SpanRelativeTo::days_are_24_hours());
    let signed = signed.map_err(|_| refuse("has months or years, which vary in length"))?;
    match u64::try_from(signed.as_millis()) {
        Err(_) => Err(refuse("is negative")),
        Ok(millis) if millis > MAX_DAYS * DAY => Err(format!("{text:?} is more than {MAX_DAYS} days")),
        Ok(millis) => Ok(Duration::from_millis(millis)),
    }
}

/// Spelled so that [`parse_duration`] reads it back: `30d`, `1h30m`.
pub fn show_duration(duration: Duration) -> String {
    let (mut left, mut shown) = (duration.as_millis() as u64, String::new());
    for (unit, millis) in [("d", DAY), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)] {
        if left >= millis {
            shown += &format!("{}{unit}", left / millis);
            left %= millis;
        }
    }
    if shown.is_empty() { "0s".into() } else { shown }
}

/// Reads `512MiB` and the like.
pub fn parse_size(text: &str) -> Result<usize, String> {
    match text.trim().parse::<ByteSize>() {
        Ok(size) if size >= ByteSize::mib(1) => usize::try_from(size.as_u64()).map_err(|error| error.to_string()),
        Ok(_) => Err(format!("{text:?} is less than 1MiB")),
        Err(_) => Err(format!("{text:?} is not a size such as \"512MiB\"")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_usual_spellings() {
        for text in
            ["36h", "1d12h", " 36 H ", "1 day, 12 hours", "2160m", "2160 min", "129600s", "129600000ms", "P1DT12H"]
        {
            assert_eq!(parse_duration(text).map(show_duration).as_deref(), Ok("1d12h"), "{text}");
        }
    }

    #[test]
    fn refuses_to_guess() {
        for (text, cause) in
            [("30", "no unit"), ("1M", "months"), ("1mo", "vary"), ("-1s", "negative"), ("1,000s", "comma")]
        {
            assert!(parse_duration(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
