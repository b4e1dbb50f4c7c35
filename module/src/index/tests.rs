use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

type Model = BTreeMap<(Db, Vec<u8>), BTreeMap<Vec<u8>, Millis>>;

/// Distinct for distinct `n`: empty, short, the longest that a slot can measure, and now and then longer.
fn name(n: u32) -> Vec<u8> {
    let width = if n % 40 == 5 { [255, 256, 700][n as usize % 3] } else { [1, 12, 3, 254, 9, 12, 7][n as usize % 7] };
    if n == 0 { Vec::new() } else { format!("{n:0width$}").into_bytes() }
}

fn set(index: &mut Index, db: Db, key: &[u8], field: &[u8], deadline: Option<Millis>) -> Update {
    index.edit(db, key, 0, |fields| fields.update(field, |_| deadline))
}

/// Expires as the timer does, and returns what went, in order.
fn expire(index: &mut Index, now: Millis) -> Vec<(Db, Vec<u8>, Vec<u8>)> {
    let mut gone = Vec::new();
    while let Some((db, key)) = index.first_due(now).map(|(db, key)| (db, key.to_vec())) {
        index.edit(db, &key, now, |fields| fields.take_due(now, 2, |f| gone.push((db, key.clone(), f.to_vec()))));
    }
    gone
}

#[derive(Clone, Debug)]
enum Step {
    /// Gives a run of fields, in a run of keys, deadlines from this one on, or none.
    Set {
        db: Db,
        keys: (u32, u32),
        fields: (u32, u32),
        deadline: Option<Millis>,
    },
    Rename {
        db: Db,
        from: u32,
        to: u32,
    },
    Remove {
        db: Db,
        key: u32,
    },
    Swap,
    Flush(Db),
    Expire(Millis),
}

fn step() -> impl Strategy<Value = Step> {
    let deadline = || proptest::option::weighted(0.7, 1..1000u64);
    let set = |(db, keys, fields, deadline)| Step::Set { db, keys, fields, deadline };
    prop_oneof![
        6 => (0..2u32, (0..3u32, 1..2u32), (0..300u32, 1..200u32), deadline()).prop_map(set),
        4 => (0..2u32, (0..100u32, 1..80u32), (0..3u32, 1..4u32), deadline()).prop_map(set),
        1 => (0..2u32, 0..4u32, 0..4u32).prop_map(|(db, from, to)| Step::Rename { db, from, to }),
        1 => (0..2u32, 0..4u32).prop_map(|(db, key)| Step::Remove { db, key }),
        1 => prop_oneof![Just(Step::Swap), (0..2u32).prop_map(Step::Flush)],
        3 => (0..1100u64).prop_map(Step::Expire),
    ]
}

fn apply(index: &mut Index, model: &mut Model, step: Step) {
    match step {
        Step::Set { db, keys, fields, deadline } => {
            for (k, f) in (keys.0..keys.0 + keys.1).flat_map(|k| (fields.0..fields.0 + fields.1).map(move |f| (k, f))) {
                let new = deadline.map(|first| first + Millis::from((k + f) * 7 % 100));
                let hash = model.entry((db, name(k))).or_default();
                let old = match new {
                    Some(deadline) => hash.insert(name(f), deadline),
                    None => hash.remove(&name(f)),
                };
                assert_eq!(set(index, db, &name(k), &name(f), new), Update { old, new });
            }
        }
        Step::Rename { db, from, to } => {
            let fields = index.remove(db, &name(from)).unwrap_or_default();
            index.replace(db, &name(to), fields);
            let fields = model.remove(&(db, name(from))).unwrap_or_default();
            model.insert((db, name(to)), fields);
        }
        Step::Remove { db, key } => {
            assert_eq!(index.remove(db, &name(key)).is_some(), model.remove(&(db, name(key))).is_some());
        }
        Step::Swap => {
            index.swap_dbs(0, 1);
            *model = mem::take(model).into_iter().map(|((db, key), fields)| ((1 - db, key), fields)).collect();
        }
        Step::Flush(db) => {
            index.remove_db(db);
            model.retain(|(id, _), _| *id != db);
        }
        Step::Expire(now) => {
            let due = model.values().flat_map(BTreeMap::values).filter(|&&deadline| deadline < now);
            assert_eq!(index.backlog(now), due.map(|deadline| Backlog::one(now - deadline)).sum());
            for (db, key, field) in expire(index, now) {
                let deadline = model.get_mut(&(db, key)).and_then(|fields| fields.remove(&field));
                assert!(deadline.is_some_and(|deadline| deadline < now), "took a field that was not due");
            }
            assert!(model.values().flat_map(BTreeMap::values).all(|&deadline| deadline >= now), "left a due field");
        }
    }
    model.retain(|_, fields| !fields.is_empty());
}

fn assert_same(index: &Index, model: &Model) {
    let listed = |fields: &Fields| fields.iter().map(|(field, deadline)| (field.to_vec(), deadline)).collect();
    assert_eq!(&index.iter().map(|(db, key, fields)| ((db, key.to_vec()), listed(fields))).collect::<Model>(), model);
    assert_eq!((index.keys(), index.fields()), (model.len(), model.values().map(BTreeMap::len).sum()));
    assert_eq!(index.allocated() == 0, model.is_empty());
    for ((db, key), expected) in model {
        let fields = index.get(*db, key).expect("the key is tracked");
        for (field, &deadline) in expected {
            assert_eq!(fields.get(field), Some(deadline));
            assert!(index.earliest() <= deadline && !fields.all_due(deadline));
            assert!(index.due_holders(key, deadline + 1).any(|(holder, _)| holder == *db));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn behaves_like_a_map_of_maps(steps in proptest::collection::vec(step(), 1..60)) {
        let (mut index, mut model) = (Index::default(), Model::new());
        for step in steps.into_iter().chain([Step::Expire(MAX_DEADLINE)]) {
            apply(&mut index, &mut model, step);
            assert_same(&index, &model);
        }
    }
}

/// `fields` twelve-byte names dealt over `keys` hashes.
fn fill(index: &mut Index, keys: u64, fields: u64, deadline: impl Fn(u64) -> Millis) {
    for n in 0..fields {
        set(index, 0, format!("ad:{}", n % keys).as_bytes(), format!("u{n:011}").as_bytes(), Some(deadline(n)));
    }
}

#[test]
fn stays_within_its_bytes_per_field() {
    for (keys, limit) in [(1, 28), (100, 28), (20_000, 40)] {
        let mut index = Index::default();
        fill(&mut index, keys, 100_000, |n| n + 1);
        assert!(index.allocated() <= limit * 100_000, "{keys} keys take {} bytes", index.allocated());
    }
}

#[test]
fn overwrites_take_no_room_and_expiry_gives_it_back() {
    let mut index = Index::default();
    fill(&mut index, 10, 50_000, |n| n + 1);
    let full = index.allocated();
    (1..5).for_each(|round| fill(&mut index, 10, 50_000, |n| round * 100_000 + n));
    assert_eq!(index.allocated(), full);
    assert_eq!(expire(&mut index, 400_000).len(), 0);
    assert_eq!(expire(&mut index, 449_000).len(), 49_000);
    assert!(index.allocated() < full / 30, "{} of {full} bytes are left", index.allocated());
}

#[test]
fn keys_expire_in_deadline_order() {
    let mut index = Index::default();
    let deadline = |n: u64| n * 7919 % 1000;
    for n in 0..1000 {
        set(&mut index, n as Db % 3, &[(n / 256) as u8, n as u8], b"f", Some(deadline(n)));
    }
    let order = expire(&mut index, 1000).into_iter().map(|(_, key, _)| deadline(key[0] as u64 * 256 + key[1] as u64));
    assert!(order.eq(0..1000));
}

#[test]
fn a_large_backlog_is_estimated_closely() {
    for keys in [1, 100, 40_000] {
        let mut index = Index::default();
        fill(&mut index, keys, 200_000, |n| n * 7919 % 1009);
        let fields = index.backlog(504).fields;
        assert!((85_000..115_000).contains(&fields), "{fields} of about 100,000 in {keys} keys");
    }
}

#[test]
fn the_latest_deadline_survives_packing() {
    let mut index = Index::default();
    set(&mut index, 0, b"k", b"f", Some(MAX_DEADLINE));
    assert_eq!(index.get(0, b"k").and_then(|fields| fields.get(b"f")), Some(MAX_DEADLINE));
}
