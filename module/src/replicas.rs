//! Whether there are replicas, and keeping away those that lack the module.
//!
//! Such a replica would refuse what carries a value and its deadline, and lose the value. It cannot get through a full
//! sync from here, since every dump has the module's record. So the module only has to distrust replicas that joined
//! before it did: while they are attached it does not load, and it makes them sync in full when they return.

use std::cell::Cell;

use crate::host::{Ctx, Pending};
use crate::state::Lapse;

#[derive(Default)]
pub struct Replicas {
    /// Whether the server has a replication backlog, or None to ask it.
    backlog: Cell<Option<bool>>,
    /// The data came from a server without the module, whose other replicas could resume from this one.
    foreign_history: Cell<bool>,
    /// This server has been a primary that replicas asked to sync.
    has_led: Cell<bool>,
}

impl Replicas {
    pub fn may_exist(&self, ctx: &Ctx) -> bool {
        let exists = self.backlog.get().unwrap_or_else(|| has_backlog(ctx));
        self.backlog.set(Some(exists));
        exists
    }

    /// A first replica starts from a fork, and needs nothing that was written before it.
    pub fn forked(&self) {
        self.backlog.set(None);
    }

    pub fn role_changed(&self) {
        self.backlog.set(None);
        if self.has_led.get() {
            self.foreign_history.set(false);
        }
    }

    pub fn loaded(&self, with_record: bool) {
        self.backlog.set(None);
        self.foreign_history.set(!with_record);
    }
}

fn has_backlog(ctx: &Ctx) -> bool {
    ctx.server_info(c"replication", c"repl_backlog_active").as_deref() != Some("0")
}

pub fn check_at_load(lapse: &Lapse, ctx: &Ctx) -> Result<(), String> {
    if !has_backlog(ctx) || lapse.settings.get().replicas_have_module {
        return Ok(());
    }
    if ctx.flags().leads() {
        return Err("This primary has replicas, and one without the module would lose the values written with a TTL. \
                    Load it on every replica first, and then here with the arguments: replicas-have-module yes"
            .into());
    }
    lapse.replicas.foreign_history.set(true);
    Ok(())
}

/// Turns `PSYNC id offset [FAILOVER]` into a full sync if its sender has only ever known servers without the module.
pub fn vet_psync(lapse: &Lapse, ctx: &Ctx, command: &mut Pending) {
    let replicas = &lapse.replicas;
    let leads = ctx.flags().leads();
    replicas.has_led.set(replicas.has_led.get() || leads);
    if !replicas.foreign_history.get() || lapse.settings.get().replicas_have_module || command.len() < 3 {
        return;
    }
    // A primary takes a new id when it starts or is promoted, which FAILOVER is about to do.
    let own_id = ctx.server_info(c"replication", c"master_replid").unwrap_or_default();
    if command.len() > 3 || leads && command.arg(1).is_some_and(|id| id.bytes() != own_id.as_bytes()) {
        command.replace(2, ctx.string("-1"));
    }
}
