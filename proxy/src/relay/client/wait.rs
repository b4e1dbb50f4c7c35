//! WAIT and WAITAOF, which cover only the writes of the connection that they run on.
//!
//! A shared link that carried the client's writes is retired, so that others move off it, and is asked in short slices,
//! since its other former clients may want to ask too. After that the client writes on a private link.

use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;

use super::call::{Call, Carrier};
use super::lanes::Target;
use super::{Client, Hangup};
use crate::relay::ledger::{Answer, Expect};
use crate::relay::link::Link;
use crate::relay::permits::is_denial;
use crate::resp::{self, Command, Request};

const SLICE: Duration = Duration::from_millis(50);

impl Client {
    pub(super) async fn wait(&mut self, request: &Request<'_>, bytes: &Bytes) -> Result<Answer, Hangup> {
        let (lanes, goal) = (self.lanes.indexes(|lane| !lane.written.is_empty()), Goal::parse(request));
        let Some(goal) = goal.filter(|_| !lanes.is_empty()) else {
            return self.call(Call::new(bytes.clone(), Target::Anywhere, Carrier::Blocking)).await;
        };
        // The links may belong to a user that the client no longer is. Waiting for nobody checks the right, and is instant.
        if self.lanes.iter().any(|lane| lane.written.iter().any(|link| !lane.uses(link))) {
            let for_nobody = Command::new(goal.name).args(goal.wanted.iter().map(|_| 0)).arg(1);
            let check = self.call(Call::own(&for_nobody, Carrier::Usual)).await?;
            if is_denial(&check.bytes) {
                return Ok(check);
            }
        }
        lanes.iter().for_each(|&index| self.lanes[index].waits = true);
        let links: Vec<_> = self.lanes.iter().flat_map(|lane| lane.written.clone()).collect();
        let answers = self
            .attend(None, join_all(links.iter().map(|link| goal.pursue(link))))
            .await?
            .ok_or_else(Hangup::quietly)?;
        // An error tells the client, once, that nothing is known of the writes on that link. A shared link whose writes
        // have arrived is let go too, once the client has moved on: its former clients would queue for it forever.
        for (asked, answer) in links.iter().zip(&answers) {
            for &index in &lanes {
                let written = &mut self.lanes[index].written;
                let has_moved_on = !asked.is_private && written.last().is_some_and(|last| last.is_private);
                if answer.has_error || has_moved_on && goal.is_met(answer) {
                    written.retain(|link| !Rc::ptr_eq(link, asked));
                }
            }
        }
        // Errors have no counts, and come first.
        Ok(answers
            .into_iter()
            .min_by_key(|answer| counts(answer).into_iter().rev().collect::<Vec<_>>())
            .unwrap_or_default())
    }
}

struct Goal {
    name: &'static str,
    wanted: Vec<i64>,
    deadline: Option<Instant>,
}

impl Goal {
    fn parse(request: &Request<'_>) -> Option<Self> {
        let (name, numbers) = if request.is("wait") { ("WAIT", 1) } else { ("WAITAOF", 2) };
        let millis =
            u64::try_from(request.number(numbers)?).ok().filter(|_| request.argument_count() == numbers + 1)?;
        let deadline = Instant::now().checked_add(Duration::from_millis(millis)).filter(|_| millis > 0);
        Some(Self { name, wanted: (0..numbers).map(|index| request.number(index)).collect::<Option<_>>()?, deadline })
    }

    fn is_met(&self, answer: &Answer) -> bool {
        counts(answer).iter().zip(&self.wanted).all(|(count, wanted)| count >= wanted)
    }

    async fn pursue(&self, link: &Rc<Link>) -> Answer {
        if !link.is_private {
            link.retire();
        }
        loop {
            let left =
                self.deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
            let millis = left.min(SLICE).as_micros().div_ceil(1000).max(1) as u64;
            let answer =
                link.send(Command::new(self.name).args(&self.wanted).arg(millis).to_bytes(), Expect::Replies(1)).await;
            if left <= SLICE || answer.has_error || self.is_met(&answer) {
                return answer;
            }
        }
    }
}

fn counts(answer: &Answer) -> Vec<i64> {
    resp::elements(&answer.bytes).chain([&answer.bytes[..]]).filter_map(resp::integer).collect()
}
