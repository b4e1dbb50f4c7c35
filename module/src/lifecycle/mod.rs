//! Keeps the index in step with what the server's own commands do to keys and databases.

mod copy;
mod fields;
mod subscription;

pub use self::copy::{expect_copy, record_copy};
pub use self::subscription::Subscription;
use crate::host::{Ctx, ServerEvent, Str};
use crate::index::Db;
use crate::state::Lapse;
use crate::{expiry, persist};

pub fn key_event(lapse: &Lapse, ctx: &Ctx, db: Db, event: &[u8], key: &Str) {
    match event {
        b"hset" => fields::changed(lapse, ctx, db, key, fields::Change::Set),
        b"hdel" => fields::changed(lapse, ctx, db, key, fields::Change::Delete),
        b"hincrbyfloat" => fields::changed(lapse, ctx, db, key, fields::Change::IncrementFloat),
        b"del" | b"expired" | b"evicted" | b"restore" => lapse.forget(db, key.bytes()),
        b"loaded" if !lapse.loading.is_staging() => lapse.forget(db, key.bytes()),
        b"rename_from" | b"move_from" => {
            lapse.transit.set(lapse.index.borrow_mut().remove(db, key.bytes()).unwrap_or_default());
        }
        b"rename_to" | b"move_to" => lapse.assign(db, key.bytes(), lapse.transit.take()),
        b"copy_to" => copy::copied(lapse, ctx, db, key),
        _ => {}
    }
}

pub fn server_event(lapse: &Lapse, ctx: &Ctx, event: ServerEvent) {
    match event {
        ServerEvent::Cron => cron(lapse, ctx),
        ServerEvent::Flush(None) => lapse.disposal.index(lapse.index.take()),
        ServerEvent::Flush(Some(db)) => lapse.disposal.index(lapse.index.borrow_mut().remove_db(db)),
        ServerEvent::SwapDb(first, second) => lapse.index.borrow_mut().swap_dbs(first, second),
        ServerEvent::RoleChanged => lapse.replicas.role_changed(),
        ServerEvent::Forked => lapse.replicas.forked(),
        ServerEvent::OtherModuleLoaded => lapse.meet_other_module(ctx),
        ServerEvent::Load(event) => persist::load_event(&lapse.scope(ctx), event),
    }
}

fn cron(lapse: &Lapse, ctx: &Ctx) {
    lapse.clock.next_command(ctx);
    let scope = lapse.scope(ctx);
    lapse.waiting.borrow_mut().age(scope.now);
    let any_waiting = lapse.waiting.borrow().any() || ctx.paused();
    lapse.acl.refresh(any_waiting);
    lapse.records.borrow_mut().age(scope.now, any_waiting);
    expiry::cron(&scope);
}
