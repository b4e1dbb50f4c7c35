//! Lapse's own connections to every node, with routing by key.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::discovery::discover;
use super::{Connection, Redirect, Topology, Upstream, UpstreamError};
use crate::net::Address;
use crate::resp::{Command, Reply, ReplyExt};

/// Works the same on a standalone server, a Sentinel group and a cluster. Calls to different nodes can run side by side.
pub struct Fleet {
    connections: Connections,
    topology: Arc<Topology>,
}

impl Fleet {
    /// Discovers the topology. Commands go to the upstream's db.
    pub async fn connect(upstream: Arc<Upstream>) -> Result<Self, UpstreamError> {
        let connections = Connections { db: upstream.db, upstream, idle: RefCell::default() };
        Ok(Self { topology: discover(&connections, None).await?.into(), connections })
    }

    /// The same servers, on new connections to another db.
    pub fn in_db(&self, db: u32) -> Self {
        let connections = Connections { db, upstream: self.upstream().clone(), idle: RefCell::default() };
        Self { connections, topology: self.topology.clone() }
    }

    pub fn upstream(&self) -> &Arc<Upstream> {
        &self.connections.upstream
    }

    pub fn db(&self) -> u32 {
        self.connections.db
    }

    /// As of the last [`Self::refresh`].
    pub fn topology(&self) -> &Arc<Topology> {
        &self.topology
    }

    pub async fn refresh(&mut self) -> Result<(), UpstreamError> {
        let topology = discover(&self.connections, Some(&self.topology)).await?;
        if topology != *self.topology {
            self.topology = topology.into();
        }
        Ok(())
    }

    /// Lends `work` a connection to one node. If the work fails or is cancelled, the next gets a new connection.
    pub async fn with<T>(
        &self,
        address: &Address,
        work: impl AsyncFnOnce(&mut Connection) -> Result<T, UpstreamError>,
    ) -> Result<T, UpstreamError> {
        self.connections.with(address, work).await
    }

    /// [`Connection::ask`] on one node.
    pub async fn ask(&self, address: &Address, command: Command) -> Result<Reply, UpstreamError> {
        self.with(address, async |node| node.ask(command).await).await
    }

    /// Pipelines each command to the owner of its [`Command::key`], following redirects. Commands on one key keep their
    /// order, and error replies are among the replies. A command whose fate is unknown is not sent again.
    pub async fn route(&mut self, commands: &[Command]) -> Result<Vec<Reply>, UpstreamError> {
        let (began, asking) = (Instant::now(), Command::new("ASKING"));
        let mut replies = vec![Reply::Null; commands.len()];
        let owner = |command: &Command| &self.topology.shards[self.topology.owner(command.slot().unwrap_or(0))].primary;
        let mut pending: Vec<_> =
            commands.iter().enumerate().map(|(index, command)| (index, owner(command).clone(), false)).collect();
        let mut is_stale = false;
        for attempt in 0.. {
            let mut by_node = BTreeMap::<_, Vec<_>>::new();
            for (index, address, ask) in pending.drain(..) {
                by_node.entry(address).or_default().push((index, ask));
            }
            let exchanges = by_node.iter().map(|(address, batch)| {
                let sent =
                    batch.iter().flat_map(|&(index, ask)| ask.then_some(&asking).into_iter().chain([&commands[index]]));
                self.with(address, async |node| node.pipeline(sent).await)
            });
            for ((address, batch), answers) in by_node.iter().zip(join_all(exchanges).await) {
                let mut answers = answers?.into_iter();
                for &(index, ask) in batch {
                    replies[index] = answers.nth(ask.into()).expect("a pipeline answers every command");
                    let redirect = replies[index].error().and_then(|text| Redirect::parse(text.as_bytes(), address));
                    is_stale |= matches!(redirect, Some(Redirect::Moved(_)));
                    pending.extend(redirect.map(|redirect| match redirect {
                        Redirect::Moved(target) => (index, target, false),
                        Redirect::Ask(target) => (index, target, true),
                        Redirect::TryAgain => (index, address.clone(), ask),
                    }));
                }
            }
            if pending.is_empty() || began.elapsed() > self.upstream().timeout {
                break;
            }
            pending.sort_by_key(|(index, ..)| *index);
            if attempt > 0 {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
        if is_stale {
            // The replies are good even if this fails; the old map only costs more redirects.
            self.refresh().await.ok();
        }
        Ok(replies)
    }
}

pub(super) struct Connections {
    pub upstream: Arc<Upstream>,
    db: u32,
    idle: RefCell<HashMap<Address, (Connection, Instant)>>,
}

impl Connections {
    pub fn is_open(&self, address: &Address) -> bool {
        self.idle.borrow().contains_key(address)
    }

    pub async fn with<T>(
        &self,
        address: &Address,
        work: impl AsyncFnOnce(&mut Connection) -> Result<T, UpstreamError>,
    ) -> Result<T, UpstreamError> {
        // A server with `timeout` set closes idle connections, which would look like a command of unknown fate.
        const MAX_IDLE: Duration = Duration::from_secs(5);
        let idle = self.idle.borrow_mut().remove(address).filter(|(_, since)| since.elapsed() < MAX_IDLE);
        let mut connection = match idle {
            Some((connection, _)) => connection,
            None => self.upstream.connect(address, self.db).await?,
        };
        let outcome = work(&mut connection).await?;
        self.idle.borrow_mut().insert(address.clone(), (connection, Instant::now()));
        Ok(outcome)
    }
}
