//! How a date is spelled inside a key.

use jiff::civil::Date;

use super::PatternError;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DateFormat(Vec<Piece>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Piece {
    Text(char),
    Century,
    Year,
    Month,
    Day,
    Hour,
    Minute,
}

const ANY_YEAR: &str = "[0-9]{2}";
/// Years, months and days that together spell exactly the real dates of 2000 to 2099.
const CALENDAR: [[&str; 3]; 4] = [
    [ANY_YEAR, "0[1-9]|1[0-2]", "0[1-9]|1[0-9]|2[0-8]"],
    [ANY_YEAR, "0[13-9]|1[0-2]", "29|30"],
    [ANY_YEAR, "0[13578]|1[02]", "31"],
    ["[02468][048]|[13579][26]", "02", "29"],
];

impl DateFormat {
    pub const DEFAULT: &str = "%Y%m%d";

    pub fn parse(format: &str) -> Result<Self, PatternError> {
        use Piece::*;
        let invalid = || PatternError::DateFormat(format.into());
        let (mut pieces, mut characters) = (Vec::new(), format.chars());
        while let Some(character) = characters.next() {
            match (character, if character == '%' { characters.next() } else { None }) {
                ('%', Some('Y')) => pieces.extend([Century, Year]),
                ('%', Some('y')) => pieces.push(Year),
                ('%', Some('m')) => pieces.push(Month),
                ('%', Some('d')) => pieces.push(Day),
                ('%', Some('H')) => pieces.push(Hour),
                ('%', Some('M')) => pieces.push(Minute),
                ('%', Some('F')) => pieces.extend([Century, Year, Text('-'), Month, Text('-'), Day]),
                ('%', _) => return Err(invalid()),
                (text, _) => pieces.push(Text(text)),
            }
        }
        let once = |wanted: &Piece| pieces.iter().filter(|piece| *piece == wanted).count() == 1;
        if [Year, Month, Day].iter().all(once) { Ok(Self(pieces)) } else { Err(invalid()) }
    }

    pub(super) fn regex(&self) -> String {
        let spell = |[year, month, day]: [&str; 3]| -> String {
            let piece = |piece: &Piece| match piece {
                Piece::Text(text) => regex_syntax::escape(&text.to_string()),
                Piece::Century => "20".into(),
                Piece::Year => year.into(),
                Piece::Month => month.into(),
                Piece::Day => day.into(),
                Piece::Hour => "[01][0-9]|2[0-3]".into(),
                Piece::Minute => "[0-5][0-9]".into(),
            };
            self.0.iter().map(|each| format!("(?:{})", piece(each))).collect()
        };
        CALENDAR.map(spell).join("|")
    }

    /// The date in `text`, which [`Self::regex`] has matched.
    pub(super) fn read(&self, text: &[u8]) -> Option<Date> {
        let number = |wanted: Piece| {
            let before = self.0.iter().take_while(|piece| **piece != wanted);
            let offset = before.map(|piece| if let Piece::Text(text) = piece { text.len_utf8() } else { 2 }).sum();
            str::from_utf8(text.get(offset..offset + 2)?).ok()?.parse::<i8>().ok()
        };
        Date::new(2000 + i16::from(number(Piece::Year)?), number(Piece::Month)?, number(Piece::Day)?).ok()
    }
}
