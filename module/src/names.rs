//! A list of byte strings in one reusable buffer.

use std::iter;

const LENGTH: usize = size_of::<u32>();

/// The most room that an emptied list keeps for next time.
const KEPT_CAPACITY: usize = 16 << 10;

#[derive(Clone, Default)]
pub struct Names(Vec<u8>);

impl Names {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    pub fn push(&mut self, name: &[u8]) {
        let length = u32::try_from(name.len()).expect("names are shorter than 4 GB");
        self.0.extend_from_slice(&length.to_ne_bytes());
        self.0.extend_from_slice(name);
    }

    pub fn clear(&mut self) {
        self.0.clear();
        self.0.shrink_to(KEPT_CAPACITY);
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> + Clone {
        let mut rest = &self.0[..];
        iter::from_fn(move || {
            let (length, tail) = rest.split_first_chunk::<LENGTH>()?;
            let name;
            (name, rest) = tail.split_at(u32::from_ne_bytes(*length) as usize);
            Some(name)
        })
    }
}

impl<'a> FromIterator<&'a [u8]> for Names {
    fn from_iter<I: IntoIterator<Item = &'a [u8]>>(names: I) -> Self {
        let mut list = Self::default();
        names.into_iter().for_each(|name| list.push(name));
        list
    }
}
