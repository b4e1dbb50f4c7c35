//! The server settings that the module depends on.

use std::ffi::CStr;

use crate::host::{Ctx, Level, Pending, Value, log};
use crate::state::Lapse;
use crate::{acl, replicas};

const PREAMBLE: &str = "aof-use-rdb-preamble";

/// The server's commands that the module sends to replicas, and the others whose arguments the filter records.
const PROPAGATED: [&CStr; 4] = [c"hset", c"hdel", c"unlink", c"pexpireat"];
const RECORDED: [&CStr; 4] = [c"hmset", c"hsetnx", c"hincrbyfloat", c"copy"];

pub fn prepare(lapse: &Lapse, ctx: &Ctx) -> Result<(), String> {
    let alone = ctx.ask(c"module", &[b"list"]).is_ok_and(|list| list.value().elements().is_empty());
    if !alone {
        lapse.meet_other_module(ctx);
    }
    if let Some(name) = PROPAGATED.iter().find(|name| !ctx.has_command(name)) {
        return Err(format!("The command {name:?} is renamed, and the module cannot replicate without it"));
    }
    if !lapse.native {
        lapse.renamed_commands.set(RECORDED.iter().any(|name| !ctx.has_command(name)));
        replicas::check_at_load(lapse, ctx)?;
        turn_on(ctx, PREAMBLE, "without it an AOF rewrite would drop every field TTL");
    }
    if lapse.version < acl::CHECKS_FOR_MODULES && !ctx.has_command(c"acl") {
        let advice = "deny its commands by name to each user that has +@all and must not write or read hashes";
        log(ctx, Level::Warning, format_args!("ACL is renamed, so the module cannot read users' rights: {advice}"));
    }
    if lapse.settings.get().set_lazyfree {
        let why = "without it a huge hash that expires blocks the server (set-lazyfree no leaves it alone)";
        turn_on(ctx, "lazyfree-lazy-expire", why);
    }
    let role = if lapse.native { "using the server's own field TTLs" } else { "keeping field TTLs for this server" };
    log(ctx, Level::Notice, format_args!("Lapse {}, {role}", crate::VERSION));
    Ok(())
}

fn turn_on(ctx: &Ctx, name: &str, why: &str) {
    let is_on = || {
        let reply = ctx.ask(c"config", &[b"get", name.as_bytes()]);
        reply.is_ok_and(|reply| matches!(reply.value().elements(), [_, Value::Bytes(b"yes")]))
    };
    if is_on() {
        return;
    }
    drop(ctx.ask(c"config", &[b"set", name.as_bytes(), b"yes"]));
    if is_on() {
        log(ctx, Level::Notice, format_args!("Turned on {name}: {why}"));
    } else {
        log(ctx, Level::Warning, format_args!("CONFIG is not available. Make sure that {name} is yes: {why}"));
    }
}

/// Makes a CONFIG SET that would turn the preamble off fail. A filter cannot reply, but the server's error quotes the
/// name of an unknown setting.
pub fn guard_config(ctx: &Ctx, command: &mut Pending) {
    let turns_off = |&name: &usize| command.arg_is(name, PREAMBLE) && command.arg_is(name + 1, "no");
    if let Some(name) = (2..command.len()).step_by(2).find(turns_off) {
        command.replace(name, ctx.string(format!("{PREAMBLE} no (refused by lapse: it would drop every field TTL)")));
    }
}
