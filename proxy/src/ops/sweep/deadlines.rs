//! Adds and removes TTLs, on keys and on fields.

use anyhow::Result;

use super::plan::{Action, Task};
use super::sweeper::Sweeper;
use crate::ops::data::{Field, HashWalk, Pipe, batches, count_fields, on_fields, read_chunks};
use crate::ops::journal::{PersistedField, Record, checksum};
use crate::resp::{Command, Reply, ReplyExt};

impl Sweeper<'_> {
    pub async fn add_key_ttls(&mut self, tasks: &[Task<'_>]) -> Result<()> {
        self.pause().await?;
        let (features, clock, mut commands) = (self.store.features, self.store.clock, Vec::new());
        for task in tasks {
            let (key, deadline) = (&task.key.name, task.deadlines(clock.latest())[0].expect("the rule has a key TTL"));
            self.journal().add(&Record::KeyExpiring { key: key.clone(), deadline });
            let expire = features.expire_if_lasting(key, deadline);
            commands.extend([features.ask_deadline(key), expire, Command::new("TYPE").key(key)]);
        }
        self.sync()?;
        let (replies, mut repairs) = (self.store.run(&commands).await?, Vec::new());
        // Since it was inspected, a key may have become another type or, where there is no NX, got a TTL of its own.
        for (task, [earlier, is_set, kind]) in tasks.iter().zip(replies.as_chunks().0) {
            match features.read_deadline(earlier, &clock)? {
                _ if is_set.int()? == 0 => {}
                Some(earlier) => repairs.push(Command::new("PEXPIREAT").key(&task.key.name).arg(earlier)),
                None if kind.bytes()? != "hash" => repairs.push(Command::new("PERSIST").key(&task.key.name)),
                None => self.report.add(task, Action::AddKeyTtl, 0),
            }
        }
        self.store.run(&repairs).await.map(drop)
    }

    pub async fn remove_key_ttls(&mut self, tasks: &[Task<'_>]) -> Result<()> {
        self.pause().await?;
        let (features, clock, mut commands) = (self.store.features, self.store.clock, Vec::new());
        for task in tasks {
            let (key, deadline) = (&task.key.name, task.key.deadline.expect("the key has a TTL"));
            self.journal().add(&Record::KeyPersisted { key: key.clone(), deadline });
            let persist = Command::new("PERSIST").key(key);
            commands.extend([features.ask_deadline(key), persist, Command::new("TYPE").key(key)]);
        }
        self.sync()?;
        let (replies, mut repairs) = (self.store.run(&commands).await?, Vec::new());
        // 6.2 tells only the time that is left, so two readings of one deadline differ.
        let slack = if features.expire_conditions { 0 } else { 1000 };
        // Since it was inspected, a key may have become another type, or got a later deadline for undo to put back.
        for (task, [removed, _, kind]) in tasks.iter().zip(replies.as_chunks().0) {
            let (key, Some(deadline)) = (&task.key.name, features.read_deadline(removed, &clock)?) else { continue };
            if kind.bytes()? != "hash" {
                repairs.push(features.expire_if_lasting(key, deadline));
                continue;
            }
            if Some(deadline - slack) > task.key.deadline {
                self.journal().add(&Record::KeyPersisted { key: key.clone(), deadline });
            }
            self.report.add(task, Action::RemoveKeyTtl, 0);
        }
        self.sync()?;
        self.store.run(&repairs).await.map(drop)
    }

    /// Counts the fields that `action` applies to and, if `changes`, applies it.
    pub async fn visit_fields(&mut self, action: Action, mut tasks: Vec<Task<'_>>, changes: bool) -> Result<()> {
        let adds = action == Action::AddFieldTtls;
        if !self.store.features.field_ttls {
            // No field has a TTL here, and only a rule that observes gets this far.
            tasks.iter().filter(|_| adds).for_each(|task| self.report.add(task, action, 0));
            return Ok(());
        }
        if self.store.features.hstat {
            let counts = count_fields(&mut self.store, &tasks.iter().map(|task| &task.key).collect::<Vec<_>>()).await?;
            let affected =
                counts.iter().map(|each| if adds { each.without_ttl } else { each.total - each.without_ttl });
            let affected = tasks.into_iter().zip(affected).filter(|(_, fields)| *fields > 0);
            if !changes {
                affected.for_each(|(task, fields)| self.report.add(&task, action, fields));
                return Ok(());
            }
            tasks = affected.map(|(task, _)| task).collect();
        }
        for batch in batches(&tasks, |task| &task.key) {
            self.walk(action, batch, changes).await?;
        }
        Ok(())
    }

    async fn walk(&mut self, action: Action, tasks: &[Task<'_>], changes: bool) -> Result<()> {
        let mut walks: Vec<_> = tasks.iter().map(|task| HashWalk::new(&task.key)).collect();
        let (mut is_reported, features) = (vec![false; tasks.len()], self.store.features);
        while !walks.iter().all(HashWalk::is_done) {
            if changes {
                self.pause().await?
            } else {
                self.store.rest().await
            }
            let mut chunks = read_chunks(&mut self.store, &mut walks, features).await?;
            for fields in &mut chunks {
                fields.retain(|field| field.deadline.is_none() == (action == Action::AddFieldTtls));
            }
            let chunks: Vec<_> = chunks.into_iter().enumerate().filter(|(_, fields)| !fields.is_empty()).collect();
            let mut counts: Vec<_> = chunks.iter().map(|(_, fields)| fields.len()).collect();
            if changes && !chunks.is_empty() {
                let commands: Vec<_> =
                    chunks.iter().map(|(index, fields)| self.record(&tasks[*index], fields)).collect();
                self.sync()?;
                let changed = |reply: &Reply| {
                    reply.items().unwrap_or_default().iter().filter(|each| **each == Reply::Integer(1)).count()
                };
                counts = self.store.run(&commands).await?.iter().map(changed).collect();
            }
            for (&(index, _), count) in chunks.iter().zip(counts).filter(|(_, count)| *count > 0) {
                if !std::mem::replace(&mut is_reported[index], true) {
                    self.report.add(&tasks[index], action, 0);
                }
                self.report.change(&tasks[index], action).fields += count as u64;
            }
        }
        Ok(())
    }

    /// Adds the change of these fields to the journal, and returns the command that makes it.
    fn record(&mut self, task: &Task<'_>, fields: &[Field]) -> Command {
        let (key, names) = (task.key.name.clone(), fields.iter().map(|field| &field.name));
        // Counted from now, since a large hash takes a while.
        let (command, record) = if let [_, Some(deadline)] = task.deadlines(self.store.clock.latest()) {
            let command = Command::new("HPEXPIREAT").key(&key).arg(deadline).arg("NX");
            (command, Record::FieldsExpiring { key, deadline, names: names.clone().cloned().collect() })
        } else {
            let persisted = |field: &Field| {
                let (name, deadline) = (field.name.clone(), field.deadline?);
                Some(PersistedField { name, deadline, checksum: checksum(&field.value) })
            };
            let command = Command::new("HPERSIST").key(&key);
            (command, Record::FieldsPersisted { key, fields: fields.iter().filter_map(persisted).collect() })
        };
        self.journal().add(&record);
        on_fields(command, names)
    }
}
