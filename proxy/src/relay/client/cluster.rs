//! Carries out the requests that concern more than one shard.

use bytes::Bytes;
use redis_protocol::redis_keyslot;

use super::call::{Call, Carrier};
use super::lanes::Target;
use super::{Client, Hangup};
use crate::cluster::facade;
use crate::cluster::spread::{Cursor, Spread};
use crate::relay::ledger::Answer;
use crate::relay::link::error_reply;
use crate::resp::Request;
use crate::session::Kind;
use crate::text::Printable;

impl Client {
    pub(super) async fn spread(
        &mut self,
        spread: Spread,
        request: &Request<'_>,
        bytes: &Bytes,
    ) -> Result<Answer, Hangup> {
        let reply = match spread {
            Spread::BySlot(..) => return self.perform_one(bytes).await,
            Spread::Everywhere(join) => {
                let writes = Kind::of(request).may_write(request);
                let call = |index| Call { writes, ..Call::new(bytes.clone(), Target::Lane(index), Carrier::Private) };
                let answers = self.call_all(&Vec::from_iter((0..self.lanes.view.nodes.len()).map(call))).await?;
                join.apply(&Vec::from_iter(answers.into_iter().map(|answer| answer.bytes)))
            }
            Spread::Scan => self.scan(request).await?,
            Spread::Facade => facade::answer(
                request,
                self.socket.peer.proxy,
                self.session.identity.resp3,
                self.lanes.view.is_healthy(),
            ),
            Spread::Refused => error_reply(format_args!(
                "in a cluster, this use of {} concerns one node: connect to that node directly",
                Printable(&request.name().to_ascii_uppercase())
            )),
        };
        Ok(Answer::of(reply))
    }

    async fn scan(&mut self, request: &Request<'_>) -> Result<Bytes, Hangup> {
        let view = self.lanes.view.clone();
        // The same in every proxy, so that a scan can move between them.
        let stamp = |shard: usize| Some(redis_keyslot(view.nodes.get(shard)?.address.to_string().as_bytes()));
        let Some(cursor) = Cursor::parse(request, stamp) else { return Ok("-ERR invalid cursor\r\n".into()) };
        let answer =
            self.call(Call::new(cursor.request_for_node(request), Target::Lane(cursor.shard), Carrier::Usual)).await?;
        Ok(cursor.reply_for_client(&answer.bytes, stamp).unwrap_or(answer.bytes))
    }
}
