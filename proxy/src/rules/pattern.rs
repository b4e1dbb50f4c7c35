//! Key patterns such as `xxx:<ad>:<date>`.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::sync::OnceLock;

use jiff::civil::Date;
use regex_automata::meta::Regex;
use regex_automata::util::syntax;

use super::date::DateFormat;

const MAX_LENGTH: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Literal(String),
    /// `<name>`: one non-empty segment without `:`.
    Segment(String),
    /// `<date>` or `<date:FORMAT>`.
    Date(DateFormat),
    /// `*`: any run of bytes.
    Any,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    #[error("a `<` has no `>`; write `\\<` for the character itself")]
    Unclosed,
    #[error("a `\\` at the end escapes nothing")]
    TrailingEscape,
    #[error("<{}> is not a placeholder: a name has letters, digits, `_` and `-`", .0.escape_debug())]
    BadName(String),
    #[error("<{0}> appears twice")]
    Repeated(String),
    #[error("the date format {0:?} needs %Y (or %y), %m and %d once each, and may have %H and %M")]
    DateFormat(String),
    #[error("it has no literal text besides `:`, so it would match keys of every kind")]
    NoLiteral,
    #[error("it starts or ends with a space; remove it, or write `\\ ` if the keys really have it")]
    Padded,
    #[error("it is longer than {MAX_LENGTH} bytes")]
    TooLong,
}

/// Matches a whole key, as bytes, in time linear in the key.
#[derive(Clone)]
pub struct Pattern {
    source: String,
    parts: Vec<Part>,
    /// Most rules are only ever matched through their [`super::RuleSet`].
    regex: OnceLock<Regex>,
}

impl FromStr for Pattern {
    type Err = PatternError;

    fn from_str(source: &str) -> Result<Self, PatternError> {
        if source.len() > MAX_LENGTH {
            return Err(PatternError::TooLong);
        }
        if source.trim() != source && !source.trim().ends_with('\\') {
            return Err(PatternError::Padded);
        }
        let (mut parts, mut characters) = (Vec::new(), source.chars());
        while let Some(character) = characters.next() {
            match character {
                '*' => parts.push(Part::Any),
                '<' => {
                    let (inside, rest) = characters.as_str().split_once('>').ok_or(PatternError::Unclosed)?;
                    parts.push(placeholder(inside, &parts)?);
                    characters = rest.chars();
                }
                '\\' => push_literal(&mut parts, characters.next().ok_or(PatternError::TrailingEscape)?),
                _ => push_literal(&mut parts, character),
            }
        }
        if !parts.iter().any(|part| matches!(part, Part::Literal(text) if text.contains(|each| each != ':'))) {
            return Err(PatternError::NoLiteral);
        }
        Ok(Self { source: source.into(), parts, regex: OnceLock::new() })
    }
}

fn push_literal(parts: &mut Vec<Part>, character: char) {
    match parts.last_mut() {
        Some(Part::Literal(text)) => text.push(character),
        _ => parts.push(Part::Literal(character.into())),
    }
}

fn placeholder(inside: &str, earlier: &[Part]) -> Result<Part, PatternError> {
    let (name, format) = inside.split_once(':').unwrap_or((inside, DateFormat::DEFAULT));
    // `<DATE>` read as a plain segment would also match keys that hold no date.
    if name.eq_ignore_ascii_case("date") {
        if earlier.iter().any(|part| matches!(part, Part::Date(_))) {
            return Err(PatternError::Repeated(name.into()));
        }
        return DateFormat::parse(format).map(Part::Date);
    }
    if inside.is_empty() || !inside.chars().all(|each| each.is_ascii_alphanumeric() || "_-".contains(each)) {
        return Err(PatternError::BadName(inside.into()));
    }
    let part = Part::Segment(name.into());
    if earlier.contains(&part) { Err(PatternError::Repeated(name.into())) } else { Ok(part) }
}

impl Pattern {
    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// The names of the `<name>` placeholders.
    pub fn segments(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| if let Part::Segment(name) = part { Some(name.as_str()) } else { None })
    }

    pub fn has_date(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::Date(_)))
    }

    pub fn matches(&self, key: &[u8]) -> bool {
        self.compiled().is_match(key)
    }

    /// What `<name>` stands for in `key`, if the key matches.
    pub fn segment<'k>(&self, name: &str, key: &'k [u8]) -> Option<&'k [u8]> {
        let index = self.parts.iter().position(|part| matches!(part, Part::Segment(each) if each == name))?;
        Some(&key[self.locate(index, key)?])
    }

    /// The date in `key`, if the key matches.
    pub fn date(&self, key: &[u8]) -> Option<Date> {
        self.parts.iter().enumerate().find_map(|(index, part)| match part {
            Part::Date(format) => format.read(&key[self.locate(index, key)?]),
            _ => None,
        })
    }

    /// A pattern for `SCAN ... MATCH` that lets through every matching key, and some others.
    pub fn glob(&self) -> Vec<u8> {
        self.glob_with(|_| None)
    }

    pub(super) fn glob_with<'a>(&self, value_of: impl Fn(&str) -> Option<&'a [u8]>) -> Vec<u8> {
        let mut glob = Vec::new();
        for part in &self.parts {
            let Some(text) = known_text(part, &value_of) else {
                glob.push(b'*');
                continue;
            };
            for byte in text {
                glob.extend(br"*?[]\".contains(byte).then_some(b'\\').into_iter().chain([*byte]));
            }
        }
        glob
    }

    /// One group per part, in order.
    pub(super) fn regex(&self) -> String {
        let group = |part: &Part| match part {
            Part::Literal(text) => format!("({})", regex_syntax::escape(text)),
            Part::Segment(_) => "([^:]+)".into(),
            Part::Date(format) => format!("({})", format.regex()),
            Part::Any => "(.*)".into(),
        };
        format!(r"\A{}\z", self.parts.iter().map(group).collect::<String>())
    }

    fn compiled(&self) -> &Regex {
        self.regex.get_or_init(|| {
            let mut builder = Regex::builder();
            builder.syntax(byte_syntax()).configure(Regex::config().utf8_empty(false));
            builder.build(&self.regex()).expect("a pattern of bounded length compiles")
        })
    }

    fn locate(&self, part: usize, key: &[u8]) -> Option<Range<usize>> {
        let mut captures = self.compiled().create_captures();
        self.compiled().captures(key, &mut captures);
        Some(captures.get_group(part + 1)?.range())
    }
}

/// The bytes that `part` stands for, where they are fixed.
pub(super) fn known_text<'p, 'v: 'p>(part: &'p Part, value_of: impl Fn(&str) -> Option<&'v [u8]>) -> Option<&'p [u8]> {
    match part {
        Part::Literal(text) => Some(text.as_bytes()),
        Part::Segment(name) => value_of(name),
        Part::Date(_) | Part::Any => None,
    }
}

pub(super) fn byte_syntax() -> syntax::Config {
    syntax::Config::new().unicode(false).utf8(false).dot_matches_new_line(true)
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.parts == other.parts
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self
            .source
            .chars()
            .map(|each| if each.is_control() { each.escape_default().collect() } else { String::from(each) });
        f.pad(&shown.collect::<String>())
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;
    use proptest::prelude::*;

    use super::*;

    fn pattern(source: &str) -> Pattern {
        source.parse().unwrap()
    }

    #[test]
    fn matches_whole_keys_as_bytes() {
        let ad = pattern("xxx:<ad>");
        assert_eq!(ad.segment("ad", b"xxx:\xff\n 7"), Some(&b"\xff\n 7"[..]));
        assert!(["xxx:", "xxx:7:x", "axxx:7", "XXX:7"].iter().all(|key| !ad.matches(key.as_bytes())));
        assert!(pattern("{é.}:*").matches("{é.}:a:\n".as_bytes()));
        assert!(pattern(r"a\*\<b>").matches(b"a*<b>") && !pattern(r"a\*").matches(b"ab"));
    }

    #[test]
    fn a_date_is_exactly_a_real_one() {
        let dated = pattern("d:<date>");
        for (year, month, day) in
            (1999..=2100).flat_map(|y| (0..=13).flat_map(move |m| (0..=32).map(move |d| (y, m, d))))
        {
            let real = Date::new(year, month, day).ok().filter(|_| (2000..2100).contains(&year));
            let key = format!("d:{year}{month:02}{day:02}");
            assert_eq!((dated.matches(key.as_bytes()), dated.date(key.as_bytes())), (real.is_some(), real), "{key}");
        }
        assert_eq!(pattern("d:<date:%d.%m.%y %H:%M>").date(b"d:15.03.22 23:59"), Some(date(2022, 3, 15)));
        assert!(!pattern("d:<DATE>").matches(b"d:budget"));
    }

    #[test]
    fn refuses_what_is_probably_a_slip() {
        let error = |source: &str| source.parse::<Pattern>().unwrap_err();
        assert_eq!(error("<a>:*"), PatternError::NoLiteral);
        assert_eq!(error("x:<a"), PatternError::Unclosed);
        assert_eq!(error("x:<a> "), PatternError::Padded);
        assert_eq!(error("x:<a>:<a>"), PatternError::Repeated("a".into()));
        assert_eq!(error("x:<day:%F>"), PatternError::BadName("day:%F".into()));
        assert_eq!(error("x:<date:%Y%m>"), PatternError::DateFormat("%Y%m".into()));
    }

    #[test]
    fn a_glob_escapes_literal_text() {
        assert_eq!(pattern(r"a[1]?\*:<ad>:<date>").glob(), br"a\[1\]\?\*:*:*");
    }

    proptest! {
        #![proptest_config(crate::seeded(1000))]

        #[test]
        fn any_accepted_pattern_compiles_and_matches_its_own_example(
            source in r"(<a>|<b>|<date>|[*:<>\\(){}.+?|^$#&~é ab\-\[\]\n]){1,8}",
        ) {
            let Ok(pattern) = source.parse::<Pattern>() else { return Ok(()) };
            let example = pattern.parts().iter().map(|part| known_text(part, |_| None).unwrap_or(b"20240229"));
            prop_assert!(pattern.matches(&example.collect::<Vec<_>>().concat()));
        }
    }
}
