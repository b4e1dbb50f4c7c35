//! Loading saved deadlines: into the index, or on a server with field TTLs of its own into those.

mod format;

use std::cell::{Cell, RefCell};

pub use self::format::{TYPE_NAME, VERSION, decode, encode};
use crate::hash::Native;
use crate::host::{Ctx, KeyKind, Level, LoadEvent, OwnedStr, Str, log};
use crate::index::{Fields, Index, Millis};
use crate::propagate::BATCH;
use crate::state::Scope;

#[derive(Default)]
pub struct Loading {
    /// What has been loaded beside the live data, while the server does the same with its keys.
    staged: RefCell<Option<Index>>,
    /// The index of the data that Redis 6.2 has set aside.
    backup: RefCell<Index>,
    saw_record: Cell<bool>,
}

impl Loading {
    pub fn is_staging(&self) -> bool {
        self.staged.borrow().is_some()
    }
}

/// Takes in a record that has just been read. The keys are loaded, and the rest of an AOF is still to come.
pub fn loaded(scope: &Scope, saved: Index) -> Result<(), String> {
    let loading = &scope.lapse.loading;
    loading.saw_record.set(true);
    if loading.is_staging() {
        loading.staged.replace(Some(saved));
        return Ok(());
    }
    adopt(scope, saved)
}

pub fn load_event(scope: &Scope, event: LoadEvent) {
    let lapse = scope.lapse;
    let Loading { staged, backup, saw_record } = &lapse.loading;
    match event {
        LoadEvent::Ended => {
            lapse.replicas.loaded(saw_record.take());
            lapse.timer.audit.begin(lapse);
        }
        LoadEvent::BackupCreated => drop(backup.replace(lapse.index.take())),
        LoadEvent::BackupRestored => lapse.disposal.index(lapse.index.replace(backup.take())),
        LoadEvent::BackupDiscarded => lapse.disposal.index(backup.take()),
        LoadEvent::StagingStarted => drop(staged.replace(Some(Index::default()))),
        LoadEvent::StagingAborted => lapse.disposal.index(staged.take().unwrap_or_default()),
        LoadEvent::StagingCompleted => {
            lapse.disposal.index(lapse.index.take());
            if let Err(cause) = adopt(scope, staged.take().unwrap_or_default()) {
                log(scope.ctx, Level::Warning, cause);
            }
        }
    }
}

fn adopt(scope: &Scope, saved: Index) -> Result<(), String> {
    let Scope { lapse, ctx, .. } = *scope;
    let (fields, mut converted) = (saved.fields(), true);
    saved.drain(|db, key, fields| {
        let name = ctx.string(key);
        // The server skips a key that is past its own TTL, and a new hash of that name must not inherit these.
        if !ctx.select(db) || ctx.tend(&name).kind() != KeyKind::Hash {
            return;
        }
        if lapse.native {
            converted &= convert(scope, &name, &fields);
        } else {
            lapse.subscription.deadline_set(ctx);
            lapse.assign(db, key, fields);
        }
    });
    if !converted {
        return Err("Cannot turn the saved field TTLs into the server's own: HPEXPIREAT was refused".into());
    }
    if lapse.native && fields > 0 {
        log(ctx, Level::Notice, format_args!("Turned {fields} saved field TTLs into the server's own"));
    }
    Ok(())
}

/// Sets native deadlines. False if the server would not.
pub fn convert(scope: &Scope, key: &Str, fields: &Fields) -> bool {
    let (hash, mut converted) = (Native::unchecked(scope, key), true);
    scope.ctx.ignoring_slots(|| in_batches(scope.ctx, fields, |batch| converted &= hash.set_deadlines(batch).is_ok()));
    converted
}

/// Passes the fields to `take` as server strings, sorted within each batch so that equal deadlines share a command.
pub fn in_batches(ctx: &Ctx, fields: &Fields, mut take: impl FnMut(&[(&Str, Option<Millis>)])) {
    let mut rest = fields.iter().peekable();
    while rest.peek().is_some() {
        let mut batch: Vec<(OwnedStr, Millis)> =
            rest.by_ref().take(BATCH).map(|(name, at)| (ctx.string(name), at)).collect();
        batch.sort_unstable_by_key(|&(_, deadline)| deadline);
        take(&batch.iter().map(|(name, deadline)| (&**name, Some(*deadline))).collect::<Vec<_>>());
    }
}
