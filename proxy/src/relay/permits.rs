//! Whether a user may run both a write and its `LAPSE.*` form.
//!
//! A denied rewrite would abort the client's transaction, and an allowed one must not stand in for a write that the
//! user is denied. So the server is asked first, as that user.

use std::cell::Cell;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use super::ledger::Expect;
use super::link;
use super::pool::Pool;
use crate::net::Address;
use crate::resp::Command;
use crate::rules::HashWrite;
use crate::session::Identity;

/// How soon a changed ACL is noticed, unless a refusal tells of it sooner.
const VALIDITY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Both,
    OriginalOnly,
    /// The write will be refused anyway. That may be down to its key, so it is not remembered.
    Neither,
    /// The node no longer has the module.
    Missing,
}

#[derive(Clone, Copy)]
struct Finding {
    verdict: Verdict,
    until: Instant,
    /// [`link::failures`] at the time.
    failures: u64,
}

/// For one user on one node.
#[derive(Default)]
pub struct Permits {
    verdicts: [Cell<Option<Finding>>; HashWrite::ALL.len()],
    asking: Mutex<()>,
}

impl Permits {
    #[inline]
    pub fn known(&self, write: HashWrite, now: Instant) -> Option<Verdict> {
        self.last(write).filter(|finding| now < finding.until).map(|finding| finding.verdict)
    }

    #[inline]
    fn last(&self, write: HashWrite) -> Option<Finding> {
        self.verdicts[write as usize].get().filter(|finding| finding.failures == link::failures())
    }

    pub fn forget(&self) {
        self.verdicts.iter().for_each(|verdict| verdict.set(None));
    }

    /// `None` if the server could not be asked, and nothing is known.
    pub async fn learn(
        &self,
        write: HashWrite,
        key: &[u8],
        pool: &Pool,
        address: &Address,
        identity: &Identity,
    ) -> Option<Verdict> {
        let _turn = tokio::time::timeout(pool.timeout(), self.asking.lock()).await.ok()?;
        if let Some(verdict) = self.known(write, Instant::now()) {
            return Some(verdict);
        }
        let remember = |verdict| {
            self.verdicts[write as usize].set(Some(Finding {
                verdict,
                until: Instant::now() + VALIDITY,
                failures: link::failures(),
            }))
        };
        // Other clients go on with the old verdict meanwhile.
        let old = self.last(write).map(|finding| finding.verdict).inspect(|&verdict| remember(verdict));
        let mut verdict = ask(write, key, pool, address, identity).await;
        // The client may have selected its db as another user, and this one may not.
        if verdict.is_none() && identity.db != 0 {
            verdict = ask(write, key, pool, address, &Identity { db: 0, ..identity.clone() }).await;
        }
        let Some(verdict) = verdict else { return old };
        match verdict {
            Verdict::Neither | Verdict::Missing => self.verdicts[write as usize].set(None),
            verdict => remember(verdict),
        }
        Some(verdict)
    }
}

/// Queues both commands in a transaction that is then discarded: ACLs are checked at queue time.
///
/// For a user who may not MULTI they do run, so each has a fault that stops it before it writes.
async fn ask(write: HashWrite, key: &[u8], pool: &Pool, address: &Address, identity: &Identity) -> Option<Verdict> {
    let link = pool.lease(address, identity);
    let send = |command: Command| link.send(command.to_bytes(), Expect::Replies(1));
    let is_queuing = !send(Command::new("MULTI")).await.has_error;
    let original = match write {
        HashWrite::SetIfAbsent if is_queuing => Command::new("HSETNX").key(key).args(["", ""]),
        // No fault stops an HSETNX. The module checks that right itself.
        HashWrite::SetIfAbsent => Command::new("HSETNX"),
        HashWrite::Increment | HashWrite::IncrementFloat => Command::new(write.name()).key(key).args(["", "no number"]),
        HashWrite::Set | HashWrite::MultiSet => Command::new(write.name()).key(key).args(["", "", "no value"]),
    };
    let (original, rewritten) =
        (send(original), send(Command::new(write.module_name()).key(key).args(["no ttl", "", ""])));
    let is_clean = !is_queuing || !send(Command::new("DISCARD")).await.has_error;
    let verdict = match (original.await.bytes, rewritten.await.bytes) {
        (original, _) if is_refusal(&original) => Verdict::Neither,
        (_, rewritten) if is_unknown_command(&rewritten) => Verdict::Missing,
        (_, rewritten) if is_denial(&rewritten) => Verdict::OriginalOnly,
        _ => Verdict::Both,
    };
    let is_answered = !link.has_failed();
    if is_clean {
        pool.release(link, identity);
    }
    is_answered.then_some(verdict)
}

/// Whether the server turned a command away for who sent it or what it is called, without running it.
pub fn is_refusal(reply: &[u8]) -> bool {
    is_denial(reply) || is_unknown_command(reply)
}

pub fn is_denial(reply: &[u8]) -> bool {
    reply.starts_with(b"-NOPERM")
}

fn is_unknown_command(reply: &[u8]) -> bool {
    reply.starts_with(b"-ERR unknown command")
}
