//! A hash's fields and their deadlines, a chunk at a time.

use anyhow::{Context, Result, bail};
use bytes::Bytes;

use super::{BATCH_BYTES, Deadline, Features, Field, Key, Pipe, Store};
use crate::resp::{Command, Reply, ReplyExt};

const MAX_CHUNK: u64 = 1000;

/// Ends a command with `FIELDS count names...`.
pub fn on_fields<'a>(command: Command, names: impl IntoIterator<Item = &'a Bytes, IntoIter: Clone>) -> Command {
    let names = names.into_iter();
    command.arg("FIELDS").arg(names.clone().count()).args(names)
}

/// Reads a reply to HPEXPIRETIME: -2 stands for no such field, and -1 for no deadline.
pub fn field_deadlines(reply: &Reply) -> impl Iterator<Item = Deadline> {
    let known = reply.items().unwrap_or_default().iter().map(|each| each.int().unwrap_or(-2));
    known.chain(std::iter::repeat(if reply.error().is_some() { -1 } else { -2 }))
}

/// An HSCAN of one hash.
pub struct HashWalk {
    key: Bytes,
    cursor: Option<Bytes>,
    count: u64,
}

impl HashWalk {
    pub fn new(key: &Key) -> Self {
        // The values of a large hash may be large too.
        let count = if key.bytes > BATCH_BYTES { 1 } else { MAX_CHUNK };
        Self { key: key.name.clone(), cursor: Some("0".into()), count }
    }

    pub fn is_done(&self) -> bool {
        self.cursor.is_none()
    }

    fn advance(&mut self, reply: &Reply) -> Result<Vec<Field>> {
        if reply.error().is_some() {
            self.cursor = None;
            return Ok(Vec::new());
        }
        let [cursor, items] = reply.items()? else { bail!("the server's reply is not a page of fields") };
        self.cursor = Some(cursor.bytes()?.clone()).filter(|cursor| cursor != "0");
        let field = |[name, value]: &[Reply; 2]| {
            Ok(Field { name: name.bytes()?.clone(), value: value.bytes()?.clone(), deadline: None })
        };
        let fields = items.items()?.as_chunks().0.iter().map(field).collect::<Result<Vec<_>>>()?;
        let bytes = fields.iter().map(|field| field.name.len() + field.value.len()).sum::<usize>() as u64;
        let fitting = (BATCH_BYTES * fields.len() as u64).checked_div(bytes).unwrap_or(self.count);
        self.count = fitting.clamp(1, MAX_CHUNK.min(self.count * 8));
        Ok(fields)
    }
}

/// The next chunk of each walk, in order; an empty one for a walk that is done.
pub async fn read_chunks(pipe: &mut impl Pipe, walks: &mut [HashWalk], features: Features) -> Result<Vec<Vec<Field>>> {
    let mut commands = Vec::new();
    for walk in walks.iter() {
        let Some(cursor) = &walk.cursor else { continue };
        commands.push(Command::new("HSCAN").key(&walk.key).arg(cursor).arg("COUNT").arg(walk.count));
        // Most old hashes have no deadlines, and asking for each field's would double the server's work.
        commands.extend(features.hstat.then(|| hstat(&walk.key)));
    }
    let replies = pipe.run(&commands).await?;
    let mut chunks = vec![Vec::new(); walks.len()];
    let (mut asked, mut questions) = (Vec::new(), Vec::new());
    let ongoing = walks.iter_mut().zip(&mut chunks).filter(|(walk, _)| !walk.is_done());
    for ((walk, fields), replies) in ongoing.zip(replies.chunks(1 + usize::from(features.hstat))) {
        *fields = walk.advance(&replies[0])?;
        let has_none = replies.get(1).and_then(read_hstat).is_some_and(|count| count.without_ttl == count.total);
        if features.field_ttls && !has_none && !fields.is_empty() {
            let names = fields.iter().map(|field| &field.name);
            questions.push(on_fields(Command::new("HPEXPIRETIME").key(&walk.key), names));
            asked.push(fields);
        }
    }
    for (fields, reply) in asked.into_iter().zip(pipe.run(&questions).await?) {
        let mut deadlines = field_deadlines(&reply);
        fields.retain_mut(|field| {
            let deadline = deadlines.next();
            field.deadline = deadline.filter(|deadline| *deadline >= 0);
            deadline != Some(-2)
        });
    }
    Ok(chunks)
}

#[derive(Clone, Copy)]
pub struct FieldCount {
    pub total: u64,
    pub without_ttl: u64,
    /// Whether `without_ttl` comes from a sample.
    pub is_estimate: bool,
}

/// Counts each hash's fields without walking it. Leaves idle times alone where [`Features::counts_fields`].
pub async fn count_fields(store: &mut Store, hashes: &[&Key]) -> Result<Vec<FieldCount>> {
    let for_each = |command: &dyn Fn(&Key) -> Command| hashes.iter().map(|key| command(key)).collect::<Vec<_>>();
    if store.features.hstat {
        let replies = store.run(&for_each(&|key| hstat(&key.name))).await?;
        return replies
            .iter()
            .map(read_hstat)
            .collect::<Option<_>>()
            .context("the server's reply is not a field count");
    }
    let lengths = store.run(&for_each(&|key| Command::new("HLEN").key(&key.name))).await?;
    let lengths = lengths.iter().map(|reply| reply.int().unwrap_or(0) as u64);
    let mut counts: Vec<_> =
        lengths.map(|total| FieldCount { total, without_ttl: total, is_estimate: false }).collect();
    if store.features.field_ttls {
        let sample = |key: &Key| Command::new("HRANDFIELD").key(&key.name).arg((key.bytes >> 10).clamp(32, MAX_CHUNK));
        let samples = store.run(&for_each(&sample)).await?;
        let samples: Vec<_> = samples.iter().map(|sample| sample.items().unwrap_or_default()).collect();
        let ask = |(key, names): (&&Key, &&[Reply])| {
            let command = Command::new("HPEXPIRETIME").key(&key.name);
            (!names.is_empty()).then(|| on_fields(command, names.iter().filter_map(|name| name.bytes().ok())))
        };
        let replies = store.run(&hashes.iter().zip(&samples).filter_map(ask).collect::<Vec<_>>()).await?;
        let sampled = counts.iter_mut().zip(samples.iter().map(|names| names.len())).filter(|(_, size)| *size > 0);
        for ((count, size), reply) in sampled.zip(&replies) {
            let without_ttl = field_deadlines(reply).take(size).filter(|deadline| *deadline == -1).count();
            count.without_ttl = count.total * without_ttl as u64 / size as u64;
            count.is_estimate = (size as u64) < count.total;
        }
    }
    Ok(counts)
}

fn hstat(key: &[u8]) -> Command {
    Command::new("LAPSE.HSTAT").key(key)
}

fn read_hstat(reply: &Reply) -> Option<FieldCount> {
    let [total, expiring] = reply.items().ok()? else { return None };
    let (total, expiring) = (total.int().ok()? as u64, expiring.int().ok()? as u64);
    Some(FieldCount { total, without_ttl: total.saturating_sub(expiring), is_estimate: false })
}
