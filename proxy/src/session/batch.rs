//! Which requests may travel together, and which step on an earlier write.

use std::collections::HashSet;

use super::Kind;
use crate::resp::Request;
use crate::rules::Plan;

/// The length of the whole transaction that `bytes` starts with, if it can cross a shared connection in one piece.
///
/// One that ends in DISCARD cannot: if an ACL denied the DISCARD, the transaction would stay open on other clients.
/// A denied EXEC ends it all the same.
pub fn whole_transaction(bytes: &[u8]) -> Option<usize> {
    let mut requests = Request::all(bytes);
    let mut length = requests.next().filter(|multi| multi.argument_count() == 0)?.frame().len();
    for request in requests {
        length += request.frame().len();
        match Kind::of(&request) {
            Kind::Exec if request.argument_count() == 0 => return Some(length),
            kind if kind.is_shareable() => {}
            _ => break,
        }
    }
    None
}

/// The first of `requests`, and those after it that need not wait for the TTLs of the hash writes before them.
pub fn independent<'a>(requests: impl Iterator<Item = Request<'a>>) -> impl Iterator<Item = Request<'a>> {
    let mut written = HashSet::new();
    requests.take_while(move |request| match Kind::of(request) {
        Kind::HashWrite(_) => {
            written.extend(request.argument(0));
            true
        }
        Kind::Script => written.is_empty(),
        kind => kind.is_shareable() && request.arguments().all(|argument| !written.contains(argument)),
    })
}

/// What the later commands of a transaction did to keys, gathered from its end backward.
///
/// TTLs that follow the EXEC must not land on a key that has been replaced, or override the application's own.
#[derive(Default)]
pub struct Aftermath<'a> {
    expired: HashSet<&'a [u8]>,
    disturbed: HashSet<&'a [u8]>,
    anything: bool,
}

impl<'a> Aftermath<'a> {
    pub fn note(&mut self, request: &Request<'a>) {
        match Kind::of(request) {
            Kind::Read | Kind::HashWrite(_) | Kind::Exec | Kind::Unwatch => {}
            Kind::Write if request.is("hdel") => {}
            Kind::Expire => self.expired.extend(request.argument(0)),
            Kind::Write | Kind::Rename | Kind::Script | Kind::Blocking => self.disturbed.extend(request.arguments()),
            _ => self.anything = true,
        }
    }

    /// The part of an earlier write's plan that is still safe.
    pub fn spare(&self, key: &[u8], plan: Plan) -> Option<Plan> {
        let intact = !self.anything && !self.disturbed.contains(key);
        intact.then(|| Plan { key: plan.key.filter(|_| !self.expired.contains(key)), ..plan })
    }
}
