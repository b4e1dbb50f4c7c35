//! The figures of one group of keys.

use std::cmp::Reverse;

use bytes::Bytes;
use jiff::civil::Date;

use crate::ops::data::{FieldCount, Key};

const BIGGEST: usize = 5;
const MAX_NAME_LENGTH: usize = 256;
/// The fields of a pattern's first hashes are all counted, and so are those of any large one.
const EXACT_HASHES: f64 = 2000.0;
const EXACT_BYTES: f64 = 65_536.0;

/// What sets keys of one pattern apart.
#[derive(Clone, PartialEq)]
pub struct Class {
    pub db: u32,
    pub kind: Bytes,
    pub rule: Option<usize>,
}

impl Class {
    /// A copy that does not keep a whole receive buffer alive.
    pub fn detached(&self) -> Self {
        Self { kind: Bytes::copy_from_slice(&self.kind), ..*self }
    }
}

#[derive(Default)]
pub struct Stats {
    pub keys: u64,
    pub bytes: u64,
    pub keys_without_ttl: u64,
    pub example_without_ttl: Option<Box<[u8]>>,
    pub oldest: Option<Date>,
    /// Sizes and names, the biggest first.
    pub biggest: Vec<(u64, Box<[u8]>)>,
    pub fields: Option<FieldStats>,
    bytes_without_ttl: u64,
}

/// Sums over a sample of hashes, each weighted by how many it stands for.
#[derive(Default)]
pub struct FieldStats {
    pub total: f64,
    /// With no TTL of their own or on their key.
    pub lasting: f64,
    /// A key that has such a field.
    pub lasting_example: Option<Box<[u8]>>,
    pub is_estimate: bool,
    bytes_without_key_ttl: f64,
    lasting_bytes: f64,
}

impl Stats {
    pub fn add_key(&mut self, key: &[u8], bytes: u64, has_ttl: bool, date: Option<Date>) {
        self.keys += 1;
        self.bytes += bytes;
        if !has_ttl {
            self.keys_without_ttl += 1;
            self.bytes_without_ttl += bytes;
            self.example_without_ttl.get_or_insert_with(|| name(key));
        }
        self.oldest = self.oldest.into_iter().chain(date).min();
        if self.biggest.get(BIGGEST - 1).is_none_or(|(smallest, _)| bytes > *smallest) {
            self.rank([(bytes, name(key))]);
        }
    }

    /// The chance with which to count the fields of the hash that was just added.
    pub fn sampling_chance(&mut self, bytes: u64) -> f64 {
        let chance = (EXACT_HASHES / self.keys as f64).max(bytes as f64 / EXACT_BYTES).min(1.0);
        self.fields.get_or_insert_default().is_estimate |= chance < 1.0;
        chance
    }

    pub fn add_fields(&mut self, key: &Key, count: FieldCount, chance: f64) {
        let fields = self.fields.get_or_insert_default();
        fields.is_estimate |= count.is_estimate;
        fields.total += count.total as f64 / chance;
        if key.deadline.is_none() && count.total > 0 {
            fields.lasting += count.without_ttl as f64 / chance;
            if count.without_ttl > 0 {
                fields.lasting_example.get_or_insert_with(|| name(&key.name));
            }
            fields.bytes_without_key_ttl += key.bytes as f64 / chance;
            fields.lasting_bytes += key.bytes as f64 / chance * (count.without_ttl as f64 / count.total as f64);
        }
    }

    /// The memory that no key TTL or field TTL will free.
    pub fn lasting_bytes(&self) -> u64 {
        let sampled = self.fields.as_ref().filter(|fields| fields.bytes_without_key_ttl > 0.0);
        let share = sampled.map_or(1.0, |fields| fields.lasting_bytes / fields.bytes_without_key_ttl);
        (self.bytes_without_ttl as f64 * share).round() as u64
    }

    pub fn absorb(&mut self, other: Self) {
        self.keys += other.keys;
        self.bytes += other.bytes;
        self.keys_without_ttl += other.keys_without_ttl;
        self.bytes_without_ttl += other.bytes_without_ttl;
        self.oldest = self.oldest.into_iter().chain(other.oldest).min();
        self.example_without_ttl = self.example_without_ttl.take().or(other.example_without_ttl);
        self.rank(other.biggest);
        if let Some(other) = other.fields {
            let fields = self.fields.get_or_insert_default();
            fields.total += other.total;
            fields.lasting += other.lasting;
            fields.lasting_example = fields.lasting_example.take().or(other.lasting_example);
            fields.is_estimate |= other.is_estimate;
            fields.bytes_without_key_ttl += other.bytes_without_key_ttl;
            fields.lasting_bytes += other.lasting_bytes;
        }
    }

    fn rank(&mut self, candidates: impl IntoIterator<Item = (u64, Box<[u8]>)>) {
        self.biggest.extend(candidates);
        self.biggest.sort_by_key(|(bytes, _)| Reverse(*bytes));
        self.biggest.truncate(BIGGEST);
    }
}

fn name(key: &[u8]) -> Box<[u8]> {
    key[..key.len().min(MAX_NAME_LENGTH)].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_of_skewed_hashes_comes_within_five_percent() {
        let (mut stats, mut random) = (Stats::default(), fastrand::Rng::with_seed(1));
        let (mut total, mut sampled) = (0, 0);
        for _ in 0..200_000 {
            let fields = (2.0 / random.f64().max(1e-6)) as u64;
            total += fields;
            stats.add_key(b"key", 50 * fields, false, None);
            let chance = stats.sampling_chance(50 * fields);
            if random.f64() < chance {
                sampled += 1;
                let count = FieldCount { total: fields, without_ttl: fields, is_estimate: false };
                stats.add_fields(
                    &Key { name: "key".into(), kind: "hash".into(), bytes: 50 * fields, deadline: None },
                    count,
                    chance,
                );
            }
        }
        let fields = stats.fields.unwrap();
        assert!(fields.is_estimate && sampled < 20_000 && (fields.total / total as f64 - 1.0).abs() < 0.05);
    }
}
