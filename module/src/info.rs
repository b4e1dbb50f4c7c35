//! `INFO lapse`.

use std::ffi::CString;

use crate::host::{Ctx, InfoSection};
use crate::state::Lapse;

pub fn report(lapse: &Lapse, ctx: &Ctx, section: &mut InfoSection) {
    section.text(c"version", &CString::new(crate::VERSION).unwrap_or_default());
    section.text(c"mode", if lapse.native { c"native" } else { c"index" });
    // A crash report asks too, perhaps in the middle of a change.
    let Ok(index) = lapse.index.try_borrow() else { return };
    let backlog = index.backlog(ctx.wall_clock());
    section.number(c"keys", index.keys() as u64);
    section.number(c"fields", index.fields() as u64);
    section.number(c"index_bytes", index.allocated() as u64);
    section.number(c"expired_fields", lapse.expired_fields.get());
    section.number(c"due_fields", backlog.fields as u64);
    section.number(c"expiry_lag_ms", backlog.lag);
    section.number(c"dropped_deadlines", lapse.dropped_deadlines.get());
}
