//! Patterns that name the keys of one ad.

use super::pattern::known_text;
use super::{Part, Pattern};

const MAX_ID_LENGTH: usize = 512;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TemplateError {
    #[error("it has no <{0}>, so it would take the keys of every ad")]
    MissingId(String),
    #[error(
        "<{0}> is not delimited, so one ad could take another's keys: put `:` between it and other placeholders or `*`"
    )]
    Undelimited(String),
    #[error("with `*` on both sides of <{0}>, any segment of a key could pass for the id")]
    Floating(String),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadId {
    #[error("the id is empty")]
    Empty,
    #[error("the id holds `:`")]
    Separator,
    #[error("the id holds `*`, and ids are never patterns")]
    Wildcard,
    #[error("the id is longer than {MAX_ID_LENGTH} bytes")]
    TooLong,
}

/// Whether `id` can stand for a placeholder.
pub fn check_id(id: &[u8]) -> Result<(), BadId> {
    match id {
        [] => Err(BadId::Empty),
        _ if id.len() > MAX_ID_LENGTH => Err(BadId::TooLong),
        _ if id.contains(&b':') => Err(BadId::Separator),
        _ if id.contains(&b'*') => Err(BadId::Wildcard),
        _ => Ok(()),
    }
}

/// A pattern in which a key can hold only one id.
#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    pattern: Pattern,
    id_name: String,
}

impl Template {
    pub fn new(pattern: Pattern, id_name: &str) -> Result<Self, TemplateError> {
        let id = Part::Segment(id_name.into());
        let position = pattern.parts().iter().position(|part| *part == id);
        let position = position.ok_or_else(|| TemplateError::MissingId(id_name.into()))?;
        let (before, after) = (&pattern.parts()[..position], &pattern.parts()[position + 1..]);
        if !is_delimited(before.iter().rev(), '{') || !is_delimited(after.iter(), '}') {
            return Err(TemplateError::Undelimited(id_name.into()));
        }
        if before.contains(&Part::Any) && after.contains(&Part::Any) {
            return Err(TemplateError::Floating(id_name.into()));
        }
        Ok(Self { pattern, id_name: id_name.into() })
    }

    pub fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    /// The ad that `key` belongs to, if the key matches in full.
    pub fn id_of<'k>(&self, key: &'k [u8]) -> Option<&'k [u8]> {
        self.pattern.segment(&self.id_name, key)
    }

    /// Whether an id alone gives the key, with no need to scan.
    pub fn is_exact(&self) -> bool {
        self.pattern.parts().iter().filter(|part| !matches!(part, Part::Literal(_))).count() == 1
    }

    /// The one key of this ad, if the template is exact and the id fits it.
    pub fn exact_key(&self, id: &[u8]) -> Option<Vec<u8>> {
        let pieces =
            self.pattern.parts().iter().map(|part| known_text(part, |name| (name == self.id_name).then_some(id)));
        Some(pieces.collect::<Option<Vec<_>>>()?.concat()).filter(|key| self.id_of(key) == Some(id))
    }

    /// A pattern for `SCAN ... MATCH` that lets through this ad's keys, and some others.
    pub fn glob_for(&self, id: &[u8]) -> Vec<u8> {
        self.pattern.glob_with(|name| (name == self.id_name).then_some(id))
    }
}

/// Whether, going outward from the id, a separator or the key's end comes before anything of variable width.
fn is_delimited<'a>(outward: impl Iterator<Item = &'a Part>, brace: char) -> bool {
    let mut set_apart = false;
    for part in outward {
        match part {
            Part::Literal(text) if text.contains([':', brace]) => return true,
            Part::Literal(_) => set_apart = true,
            Part::Date(_) if set_apart => {}
            _ => return false,
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    fn template(source: &str) -> Result<Template, TemplateError> {
        Template::new(source.parse().unwrap(), "ad")
    }

    #[test]
    fn the_id_must_be_delimited() {
        for source in ["x:<ad>", "x:<ad>:*", "x:{<ad>}*", "ad_<ad>_<date>", "*:x:<ad>", "x:<user>:<ad>"] {
            assert!(template(source).is_ok(), "{source}");
        }
        for source in ["x:<ad>*", "x*<ad>", "x:<ad><date>", "x:<ad>_*", "x:<user>-<ad>"] {
            assert_eq!(template(source), Err(TemplateError::Undelimited("ad".into())), "{source}");
        }
        assert_eq!(template("x:*"), Err(TemplateError::MissingId("ad".into())));
        assert_eq!(template("x:*:<ad>:*"), Err(TemplateError::Floating("ad".into())));
    }

    #[test]
    fn an_id_is_data() {
        let (exact, dated) = (template("x:<ad>").unwrap(), template("x:<ad>:<date>").unwrap());
        assert_eq!(exact.exact_key(b"7"), Some(b"x:7".to_vec()));
        assert_eq!([exact.exact_key(b"7:budget"), exact.exact_key(b""), dated.exact_key(b"7")], [None, None, None]);
        assert_eq!(dated.glob_for(b"[0-9]?"), br"x:\[0-9\]\?:*");
        assert_eq!([dated.id_of(b"x:7:20220315"), dated.id_of(b"x:7:budget")], [Some(&b"7"[..]), None]);
    }
}
