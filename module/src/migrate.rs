//! Takes deadlines along when MIGRATE moves a hash, which is how a cluster is resharded.
//!
//! A dump of a hash has no room for them. So the filter turns MIGRATE into LAPSE.MIGRATE, which moves the keys and
//! then, by a second MIGRATE, a *parcel* for each: a value of the module's type that holds the key's deadlines. The
//! target reads a parcel while restoring it, and never stores it. The source serves nobody in between, so no client of
//! a cluster meets the key without its deadlines. An empty parcel goes first, to find out whether the target has the
//! module while nothing has moved.

use crate::acl::{Plain, Rights};
use crate::chores::{self, Chore};
use crate::commands::Call;
use crate::hash::Indexed;
use crate::host::{CallError, Caller, CommandSpec, Ctx, Error, KeyKind, OwnedStr, Pending, Reply, Str, Value};
use crate::index::{Db, Fields, Index};
use crate::persist;
use crate::propagate::{Deadlines, keyed};
use crate::state::{Lapse, Scope};

/// It declares no keys, and leaves the checks on them to MIGRATE. Its arguments may hold a password.
pub const COMMAND: CommandSpec = CommandSpec {
    name: c"lapse.migrate",
    arity: -6,
    flags: c"write no-monitor no-slowlog",
    acl_categories: c"keyspace write slow dangerous",
    key: None,
    summary: c"MIGRATE, with the fields' TTLs. MIGRATE becomes this by itself.",
};

/// Goes before a key's name to make its parcel's. Its CRC-16 is zero, which leaves the cluster slot as it was.
const PARCEL_PREFIX: &[u8] = b"lapse-ttl:bdtb:";

/// The arguments of MIGRATE: `host port key db timeout [option ...] [KEYS key ...]`.
struct Request<'a> {
    args: &'a [&'a Str],
    options: &'a [&'a Str],
    keys: &'a [&'a Str],
    copy: bool,
}

impl<'a> Request<'a> {
    /// None if MIGRATE would refuse it.
    fn parse(args: &'a [&'a Str]) -> Option<Self> {
        let (mut rest, mut copy) = (args.get(5..)?, false);
        while let Some((option, after)) = rest.split_first() {
            let values = match option.bytes().to_ascii_lowercase().as_slice() {
                b"keys" => {
                    let options = &args[5..args.len() - rest.len()];
                    return args[2].bytes().is_empty().then_some(Self { args, options, keys: after, copy });
                }
                b"copy" | b"replace" => 0,
                b"auth" => 1,
                b"auth2" => 2,
                _ => return None,
            };
            copy |= option.bytes().eq_ignore_ascii_case(b"copy");
            rest = after.get(values..)?;
        }
        Some(Self { args, options: &args[5..], keys: &args[2..3], copy })
    }

    fn target_db(&self) -> Option<Db> {
        str::from_utf8(self.args[3].bytes()).ok()?.parse().ok()
    }
}

pub fn redirect(lapse: &Lapse, ctx: &Ctx, command: &mut Pending) {
    let args: Vec<&Str> = command.args(1).collect();
    let has_deadlines = |key: &&Str| lapse.index.borrow().holds(key.bytes());
    let needed = |request: Request| lapse.waiting.borrow().any() || request.keys.iter().any(has_deadlines);
    if Request::parse(&args).is_some_and(needed) {
        command.replace(0, ctx.string(COMMAND.name.to_bytes()));
    }
}

pub fn run(call: &Call) -> Result<(), Error> {
    let Scope { lapse, ctx, .. } = *call.scope;
    let may_migrate = |rights: Rights| rights.all_keys && rights.may_run(Plain::Migrate);
    if !ctx.calls_as_user() && !may_migrate(lapse.acl.exact_rights(call.scope)) {
        return Err(CallError::Denied.for_command(c"migrate"));
    }
    let args = keyed(call.key, call.args);
    let request = Request::parse(&args);
    let mut parcels = request.as_ref().map(|request| pack(call.scope, request)).unwrap_or_default();
    let Some((request, first)) = request.zip(parcels.first()) else {
        ctx.relay(&migrate(ctx, Caller::PropagatingUser, &args)?);
        return Ok(());
    };
    send(ctx, &request, vec![Parcel::new(first.key, None)]).map_err(|cause| match cause {
        cause if cause.ends_with(b"Bad data format") => {
            Error::new("ERR the target has no Lapse module that can take this key's field TTLs, so nothing was moved")
        }
        cause => Error::new(cause),
    })?;

    let reply = migrate(ctx, Caller::PropagatingUser, &args)?;
    let all_arrived = matches!(reply.value(), Value::Bytes(b"OK"));
    parcels.retain(|parcel| if request.copy { all_arrived } else { ctx.tend(parcel.key).kind() == KeyKind::Missing });
    let deadlines: usize = parcels.iter().map(|parcel| parcel.deadlines).sum();
    if deadlines > 0 {
        send(ctx, &request, parcels).map_err(|cause| {
            lapse.count_dropped(deadlines);
            Error::new([b"ERR the keys were moved, but their field TTLs may be lost: ", &cause[..]].concat())
        })?;
    }
    ctx.relay(&reply);
    Ok(())
}

fn migrate<'a>(ctx: &'a Ctx, caller: Caller, args: &[&Str]) -> Result<Reply<'a>, Error> {
    ctx.call(caller, c"migrate", args).map_err(|error| error.for_command(c"migrate"))
}

struct Parcel<'a> {
    key: &'a Str,
    deadlines: usize,
    words: Vec<u64>,
}

impl<'a> Parcel<'a> {
    fn new(key: &'a Str, content: Option<(Db, &Fields)>) -> Self {
        let mut words = Vec::new();
        persist::encode(content.map(|(db, fields)| (db, key.bytes(), fields)).into_iter(), |word| words.push(word));
        Self { key, deadlines: content.map_or(0, |(_, fields)| fields.len()), words }
    }
}

fn pack<'a>(scope: &Scope, request: &Request<'a>) -> Vec<Parcel<'a>> {
    let parcel = |&key: &&'a Str| {
        drop(Indexed::tend(scope, key)?);
        let index = scope.lapse.index.borrow();
        Some(Parcel::new(key, Some((request.target_db()?, index.get(scope.ctx.db(), key.bytes())?))))
    };
    request.keys.iter().filter_map(parcel).collect()
}

/// Fails with the text of an error reply.
fn send(ctx: &Ctx, request: &Request, parcels: Vec<Parcel>) -> Result<(), Vec<u8>> {
    let mut names = Vec::<OwnedStr>::new();
    for parcel in parcels {
        let name = ctx.string([PARCEL_PREFIX, parcel.key.bytes()].concat());
        let mut key = ctx.tend(&name);
        if key.kind() == KeyKind::Missing {
            key.set_parcel(parcel.words);
            names.push(name);
        }
    }
    let [no_key, copy, keys] = ["", "COPY", "KEYS"].map(|word| ctx.string(word));
    let mut args = [&request.args[..5], request.options, &[&copy, &keys]].concat();
    args[2] = &no_key;
    args.extend(names.iter().map(|name| &**name));
    let reply = migrate(ctx, Caller::QuietUser, &args);
    names.iter().for_each(|name| ctx.tend(name).unlink());
    match reply.map_err(Error::into_bytes)?.value() {
        Value::Bytes(b"OK") => Ok(()),
        Value::Error(cause) => Err(cause.to_vec()),
        _ => Err([b"ERR a key whose name begins with ", PARCEL_PREFIX, b" is in the way"].concat()),
    }
}

/// On the target: gives a parcel a deadline in 1970, so that RESTORE reads it and answers OK without storing it.
pub fn prepare_restore(ctx: &Ctx, command: &mut Pending) {
    let is_parcel = command.len() >= 4 && command.arg(1).is_some_and(|key| key.bytes().starts_with(PARCEL_PREFIX));
    if is_parcel && !ctx.flags().in_script() {
        command.replace(2, ctx.string("1"));
        command.push(ctx, ctx.string("ABSTTL"));
    }
}

/// On the target, inside RESTORE. The user was allowed the parcel's name, so it may hold no other key's deadlines.
pub fn received(scope: &Scope, name: &Str, parcel: Index) -> Result<(), String> {
    let key = name.bytes().strip_prefix(PARCEL_PREFIX);
    let from_client = scope.flags.leads() && !scope.flags.in_script();
    if key.is_none() || !from_client || parcel.iter().any(|(_, named, _)| Some(named) != key) {
        return Err("Refused a value of the module's own type that did not come from MIGRATE".into());
    }
    chores::add(scope.lapse, scope.ctx, Chore::Deliver(parcel));
    Ok(())
}

pub fn deliver(scope: &Scope, parcel: Index) {
    let Scope { lapse, ctx, .. } = *scope;
    for (_, key, fields) in parcel.iter().filter(|&(db, ..)| ctx.select(db)) {
        let key = ctx.string(key);
        if lapse.native {
            if !persist::convert(scope, &key, fields) {
                lapse.count_dropped(fields.len());
            }
        } else if let Some(mut hash) = Indexed::tend(scope, &key) {
            persist::in_batches(ctx, fields, |batch| {
                let present: Deadlines = batch.iter().copied().filter(|(field, _)| hash.key().has(field)).collect();
                hash.edit(|fields| {
                    for &(field, deadline) in &present {
                        fields.update(field, |_| deadline);
                    }
                });
                scope.stream().inspect(|stream| stream.deadlines(&key, &present));
            });
            scope.expect(Some(fields.earliest()));
        }
    }
    lapse.disposal.index(parcel);
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_parcel_is_in_the_slot_of_its_key() {
        assert_eq!(crc16::State::<crc16::XMODEM>::calculate(super::PARCEL_PREFIX), 0);
        assert!(!super::PARCEL_PREFIX.contains(&b'{'));
    }
}
