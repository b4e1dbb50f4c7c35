//! The `ttl` argument of the LAPSE.* writes, such as `field-nx:60000,key:86400000`.

use super::syntax::integer;
use crate::hash::Retime;
use crate::host::Error;
use crate::index::{MAX_DEADLINE, Millis};

#[derive(Debug, Default, PartialEq)]
pub struct Ttl {
    pub fields: Option<Retime>,
    pub key: Option<Retime>,
}

impl Ttl {
    pub fn parse(text: &[u8], now: Millis) -> Result<Self, Error> {
        let mut ttl = Self::default();
        // No integer has a comma, so the usual single term needs no search for one.
        if ttl.add(text, now).is_some() || text.split(|&byte| byte == b',').all(|term| ttl.add(term, now).is_some()) {
            return Ok(ttl);
        }
        Err(Error::new("ERR invalid ttl: expected field:MS or field-nx:MS, key:MS or key-nx:MS, or one of each"))
    }

    fn add(&mut self, term: &[u8], now: Millis) -> Option<()> {
        let (slot, rest) = match term.strip_prefix(b"field") {
            Some(rest) => (&mut self.fields, rest),
            None => (&mut self.key, term.strip_prefix(b"key")?),
        };
        let (retime, count): (fn(Millis) -> Retime, _) = match rest.strip_prefix(b":") {
            Some(count) => (Retime::AtLeast, count),
            None => (Retime::IfNone, rest.strip_prefix(b"-nx:")?),
        };
        let count = Millis::try_from(integer(count)?).ok().filter(|&count| count > 0)?;
        let deadline = Some(now + count).filter(|&deadline| deadline <= MAX_DEADLINE)?;
        slot.replace(retime(deadline)).is_none().then_some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_a_term_for_the_fields_and_one_for_the_key() {
        assert_eq!(Ttl::parse(b"field:5", 100), Ok(Ttl { fields: Some(Retime::AtLeast(105)), key: None }));
        let both = Ttl { fields: Some(Retime::IfNone(101)), key: Some(Retime::AtLeast(107)) };
        assert_eq!(Ttl::parse(b"key:7,field-nx:1", 100), Ok(both));
    }

    #[test]
    fn refuses_anything_else() {
        let bad = ["", "5", "field", "field:", "field:0", "field:-1", "key:1,", "key:1,key-nx:2", "hash:1", "key:1s"];
        for text in bad.into_iter().chain(["field:70368744177663", "key:9223372036854775807"]) {
            assert!(Ttl::parse(text.as_bytes(), 100).is_err(), "{text:?}");
        }
    }
}
