//! Where AUTH, HELLO, SELECT and their kin are tried out, on connections that carry nothing else.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::ledger::{Answer, Expect};
use super::link::{Link, error_reply};
use super::pool::Pool;
use crate::net::Address;
use crate::resp::{Command, Request};
use crate::session::{Identity, Kind};

/// Thousands of clients that connect at once take turns on this many connections.
const SIZE: usize = 16;

pub struct Lobby {
    /// Each with its identity, where that is known.
    links: RefCell<Vec<(Rc<Link>, Option<Identity>)>>,
    turns: Semaphore,
}

impl Default for Lobby {
    fn default() -> Self {
        Self { links: RefCell::default(), turns: Semaphore::new(SIZE) }
    }
}

impl Lobby {
    /// What the server answers to `request` on a connection with `identity`, or on a brand-new one.
    ///
    /// Each step waits for the last: from 7.2 on, a failed AUTH gets no reply if others are still unsent.
    pub async fn rehearse(
        &self,
        pool: &Pool,
        address: &Address,
        identity: Option<&Identity>,
        request: Bytes,
    ) -> Answer {
        let Ok(_turn) = timeout(pool.timeout(), self.turns.acquire()).await else {
            return Answer { is_last: true, ..Answer::of(error_reply(format_args!("{address} does not answer"))) };
        };
        let link = match self.take(address, identity) {
            Some((link, true)) => link,
            used => match become_as(pool, used.map(|(link, _)| link), address, identity).await {
                Ok(link) => link,
                Err(refusal) => return Answer { is_last: true, ..refusal },
            },
        };
        let answer = link.send(request.clone(), Expect::Replies(1)).await;
        let mut outcome = identity.cloned().unwrap_or_default();
        let change = Request::parse(&request).filter(|request| Kind::of(request) == Kind::Identity);
        change.inspect(|request| outcome.apply(request));
        let is_certain = !answer.has_error && change.is_none_or(|request| !request.is("reset"));
        self.links.borrow_mut().push((link, is_certain.then_some(outcome)));
        answer
    }

    pub fn retain(&self, is_wanted: impl Fn(&Rc<Link>) -> bool) {
        self.links.borrow_mut().retain(|(link, _)| is_wanted(link));
    }

    /// A link to `address`, and whether it has `identity` already.
    fn take(&self, address: &Address, identity: Option<&Identity>) -> Option<(Rc<Link>, bool)> {
        let mut links = self.links.borrow_mut();
        let usable = links.iter().enumerate().filter(|(_, (link, _))| link.address == *address && link.is_reusable());
        let fits = usable.map(|(position, (_, own))| (own.is_some() && own.as_ref() == identity, position));
        let (has_identity, position) = fits.max()?;
        Some((links.swap_remove(position).0, has_identity))
    }
}

async fn become_as(
    pool: &Pool,
    used: Option<Rc<Link>>,
    address: &Address,
    identity: Option<&Identity>,
) -> Result<Rc<Link>, Answer> {
    let ask = |link: &Rc<Link>, command: Command| link.send(command.to_bytes(), Expect::Replies(1));
    // On 6.2, RESET takes a right that the link's last user may lack.
    let link = match used {
        Some(link) if !ask(&link, Command::new("RESET")).await.has_error && !link.has_failed() => link,
        _ => pool.fresh(address, &Identity::default()),
    };
    for command in identity.into_iter().flat_map(Identity::prelude) {
        let answer = ask(&link, command).await;
        if answer.has_error || answer.is_last {
            return Err(answer);
        }
    }
    Ok(link)
}
