//! Tells the variable parts of one key segment from the fixed ones.

use jiff::civil::Date;

use crate::text::Printable;

pub const ID: &str = "<id>";
pub const DATE: &str = "<date>";
/// Eight digits that start like a date and are none. Where they outnumber the dates, those are ids too.
pub const NEAR_DATE: &str = "<near-date>";

const MAX_LENGTH: usize = 128;
/// Shorter mixes of letters and digits, such as `i18n`, tend to be words.
const MIN_TOKEN_LENGTH: usize = 8;

/// `9` stands for a digit.
const DATE_SPELLINGS: [(&str, &str); 7] = [
    ("99999999", DATE),
    ("9999-99-99", "<date:%Y-%m-%d>"),
    ("9999/99/99", "<date:%Y/%m/%d>"),
    ("9999.99.99", "<date:%Y.%m.%d>"),
    ("9999_99_99", "<date:%Y_%m_%d>"),
    ("9999999999", "<date:%Y%m%d%H>"),
    ("999999999999", "<date:%Y%m%d%H%M>"),
];
/// `f` stands for a hexadecimal digit.
const UUID: &str = "ffffffff-ffff-ffff-ffff-ffffffffffff";

/// Appends the segment in pattern syntax, such as `ad_<id>_<date>`, and returns the first date in it.
pub fn generalize(segment: &[u8], shape: &mut String) -> Option<Date> {
    let Some(mut rest) = plain_text(segment) else {
        shape.push_str(ID);
        return None;
    };
    let mut first_date = None;
    while let Some(character) = rest.chars().next() {
        let word = &rest[..rest.bytes().take_while(u8::is_ascii_alphanumeric).count()];
        let letters = word.bytes().take_while(u8::is_ascii_alphabetic).count();
        let is_hex = || word.len() >= MIN_TOKEN_LENGTH && word.bytes().all(|byte| byte.is_ascii_hexdigit());
        let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        let (length, text) = if word.is_empty() {
            shape.extend(r"<*\ ".contains(character).then_some('\\'));
            (character.len_utf8(), &rest[..character.len_utf8()])
        } else if starts_like(rest, UUID) {
            (UUID.len(), ID)
        } else if letters == word.len() {
            (letters, word)
        } else if let Some((length, placeholder, date)) = leading_date(rest) {
            first_date = first_date.or(Some(date));
            (length, placeholder)
        } else if is_number(word) {
            (word.len(), if word.len() == 8 && word.starts_with("20") { NEAR_DATE } else { ID })
        } else if is_number(&word[letters..]) && !is_hex() {
            (letters, &word[..letters])
        } else {
            (word.len(), if word.len() >= MIN_TOKEN_LENGTH { ID } else { word })
        };
        shape.push_str(text);
        rest = &rest[length..];
    }
    first_date
}

/// The segment, if it is short and safe to show as it is.
fn plain_text(segment: &[u8]) -> Option<&str> {
    let text = str::from_utf8(segment).ok().filter(|text| text.len() <= MAX_LENGTH)?;
    let is_plain = segment.iter().all(|byte| (b' '..=b'~').contains(byte)) || Printable(segment).to_string() == text;
    is_plain.then_some(text)
}

fn leading_date(text: &str) -> Option<(usize, &'static str, Date)> {
    if !text.starts_with("20") {
        return None;
    }
    let (spelling, placeholder) = DATE_SPELLINGS.into_iter().find(|(spelling, _)| starts_like(text, spelling))?;
    let mut digits = text[2..spelling.len()].bytes().filter(u8::is_ascii_digit).map(|digit| (digit - b'0') as i8);
    let mut pair = || Some(digits.next()? * 10 + digits.next()?);
    let date = Date::new(2000 + i16::from(pair()?), pair()?, pair()?).ok()?;
    (pair() < Some(24) && pair() < Some(60)).then_some((spelling.len(), placeholder, date))
}

/// Whether `text` starts with something of this form, and no letter or digit follows it.
fn starts_like(text: &str, form: &str) -> bool {
    let fits = |(byte, wanted): (&u8, u8)| match wanted {
        b'9' => byte.is_ascii_digit(),
        b'f' => byte.is_ascii_hexdigit(),
        _ => *byte == wanted,
    };
    text.as_bytes().split_at_checked(form.len()).is_some_and(|(start, rest)| {
        start.iter().zip(form.bytes()).all(fits) && !rest.first().is_some_and(u8::is_ascii_alphanumeric)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_ids_and_dates_among_words() {
        for (segment, expected) in [
            (&b"budget"[..], "budget"),
            (b"{42}", "{<id>}"),
            (b"ad42_2022-03-15", "ad<id>_<date:%Y-%m-%d>"),
            (b"day20220315", "day<date>"),
            (b"2022031523", "<date:%Y%m%d%H>"),
            (b"2022031524", "<id>"),
            (b"20220230", "<near-date>"),
            (b"abcdef12", "<id>"),
            (b"deadbeef-cafe-4abc-8def-0123456789ab", "<id>"),
            (b"i18n", "i18n"),
            ("广告*".as_bytes(), r"广告\*"),
            (b"a\x1b[2J", "<id>"),
            (b"\xff", "<id>"),
        ] {
            let mut shape = String::new();
            generalize(segment, &mut shape);
            assert_eq!(shape, expected);
        }
    }
}
