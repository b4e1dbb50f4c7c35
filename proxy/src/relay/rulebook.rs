//! One thread's use of the rules: what happens to each write, and the count of it.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use jiff::Timestamp;
use lru::LruCache;
use prometheus::IntCounter;
use tracing::warn;

use super::permits::Verdict;
use crate::metrics::METRICS;
use crate::resp::{Request, Splice};
use crate::rules::{HashWrite, Matcher, Means, Mode, Plan, RuleSet};
use crate::session::{Identity, Kind};
use crate::text::Printable;
use crate::upstream::{Capabilities, Objection};

const WARNING_INTERVAL: Duration = Duration::from_secs(60);
const WARNINGS_REMEMBERED: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

/// What becomes of a request, with the index of its rule.
#[derive(Clone, Copy)]
pub enum Course {
    Pass,
    Observe(usize),
    /// It goes as a `LAPSE.*` command, if the user may run that.
    Rewrite(usize, HashWrite),
    /// It goes untouched, and native commands follow it.
    Attach(usize, HashWrite),
    Impossible(usize, Objection),
    /// An EXPIRE, PERSIST or RENAME: an application that manages a key suggests that the rule is too wide.
    Managed(usize),
}

/// Why a write got no TTL.
pub enum Obstacle<'a> {
    Server(Objection),
    /// The monitor has not yet confirmed that, so nothing else was tried.
    ModuleGone,
    Acl {
        user: &'a [u8],
        means: &'a [Means],
    },
    /// The commands that attach the TTL failed.
    Error(&'a [u8]),
    Transaction,
    Opaque,
}

pub struct Rulebook {
    rules: RuleSet,
    matcher: RefCell<Matcher>,
    entries: Vec<Entry>,
    random: RefCell<fastrand::Rng>,
    /// The rule that was counted last, and the writes that its counter has yet to hear of.
    tally: Cell<(usize, u64)>,
    warned: RefCell<LruCache<(usize, &'static str, Bytes), Instant>>,
}

struct Entry {
    label: String,
    writes: IntCounter,
    /// The encoded `ttl` argument, if it is the same for every write.
    constant_ttl: Option<Bytes>,
}

impl Rulebook {
    pub fn new(rules: RuleSet) -> Self {
        let mut random = fastrand::Rng::new();
        let entries = rules.iter().map(|rule| {
            let label = rule.pattern.to_string();
            let counters = if rule.mode == Mode::Observe { &METRICS.observed } else { &METRICS.rewrites };
            let constant_ttl = rule.is_constant().then(|| encoded(rule.plan(b"", Timestamp::UNIX_EPOCH, &mut random)));
            Entry { writes: counters.with_label_values(&[&label]), label, constant_ttl }
        });
        Self {
            entries: entries.collect(),
            matcher: rules.matcher().into(),
            rules,
            random: random.into(),
            tally: Cell::default(),
            warned: LruCache::new(WARNINGS_REMEMBERED).into(),
        }
    }

    /// The course of a request on a node with these capabilities.
    #[inline]
    pub fn consult(&self, kind: Kind, request: &Request<'_>, node: &Capabilities) -> Course {
        let (write, key) = match kind {
            Kind::HashWrite(write) => (Some(write), write.key(request)),
            Kind::Expire => (None, request.argument(0)),
            Kind::Rename => (None, request.arguments().find(|key| self.matcher.borrow_mut().find(key).is_some())),
            _ => return Course::Pass,
        };
        let Some(index) = key.and_then(|key| self.matcher.borrow_mut().find(key)) else { return Course::Pass };
        let rule = &self.rules[index];
        match (rule.mode, write, node.objection(rule)) {
            (Mode::Exempt, ..) => Course::Pass,
            (_, None, _) => Course::Managed(index),
            (Mode::Observe, ..) => Course::Observe(index),
            (_, _, Some(objection)) => Course::Impossible(index, objection),
            (_, Some(write), None) if node.module => Course::Rewrite(index, write),
            (_, Some(write), None) => Course::Attach(index, write),
        }
    }

    /// Puts `request`, which lies within `source`, into `splice` as its course has it. `verdict` matters to a rewrite only.
    #[inline]
    pub fn apply(&self, course: Course, verdict: Verdict, request: &Request<'_>, source: &[u8], splice: &mut Splice) {
        let (Course::Rewrite(rule, write), Verdict::Both) = (course, verdict) else {
            return splice.keep(source, request.frame());
        };
        let out = splice.insert(source);
        match &self.entries[rule].constant_ttl {
            Some(ttl) => write.rewrite(request, ttl, out),
            None => write.rewrite(request, &encoded(self.plan(rule, request)), out),
        }
    }

    /// Counts what [`Self::apply`] does with a request, and warns of a write that gets no TTL.
    #[inline]
    pub fn record(&self, course: Course, verdict: Verdict, identity: &Identity, request: &Request<'_>) {
        let key = || request.argument(0).unwrap_or_default();
        match (course, verdict) {
            (Course::Pass | Course::Attach(..), _) | (Course::Rewrite(..), Verdict::Neither) => {}
            (Course::Rewrite(rule, _), Verdict::Both) | (Course::Observe(rule), _) => self.count(rule),
            (Course::Rewrite(rule, _), Verdict::OriginalOnly) => {
                self.unenforced(
                    rule,
                    key(),
                    Obstacle::Acl { user: identity.user(), means: &HashWrite::ALL.map(Means::Module) },
                );
            }
            (Course::Rewrite(rule, _), Verdict::Missing) => self.unenforced(rule, key(), Obstacle::ModuleGone),
            (Course::Impossible(rule, objection), _) => self.unenforced(rule, key(), Obstacle::Server(objection)),
            (Course::Managed(rule), _) => self.note_management(rule, request.name(), key()),
        }
    }

    /// Counts a request that goes on a connection where nothing can be rewritten.
    pub fn pass_unread(&self, request: &Request<'_>, node: &Capabilities) {
        if let Course::Rewrite(rule, _) | Course::Attach(rule, _) = self.consult(Kind::of(request), request, node) {
            self.unenforced(rule, request.argument(0).unwrap_or_default(), Obstacle::Opaque);
        }
    }

    pub fn plan(&self, rule: usize, request: &Request<'_>) -> Plan {
        self.rules[rule].plan(request.argument(0).unwrap_or_default(), Timestamp::now(), &mut self.random.borrow_mut())
    }

    /// Counts a write that was rewritten or observed. The count shows after [`Self::publish_counts`].
    #[inline]
    pub fn count(&self, rule: usize) {
        if self.tally.get().0 != rule {
            self.publish_counts();
        }
        self.tally.set((rule, self.tally.get().1 + 1));
    }

    pub fn publish_counts(&self) {
        if let (rule, count @ 1..) = self.tally.take() {
            self.entries[rule].writes.inc_by(count);
        }
    }

    pub fn unenforced(&self, rule: usize, key: &[u8], obstacle: Obstacle<'_>) {
        let (reason, subject) = match obstacle {
            Obstacle::Server(_) | Obstacle::ModuleGone => ("server", &b""[..]),
            Obstacle::Acl { user, .. } => ("acl", user),
            Obstacle::Error(_) => ("error", &b""[..]),
            Obstacle::Transaction => ("transaction", &b""[..]),
            Obstacle::Opaque => ("connection", &b""[..]),
        };
        let label = &self.entries[rule].label;
        METRICS.unenforced.with_label_values(&[label, reason]).inc();
        if self.is_time_to_warn(rule, reason, subject) {
            warn!(rule = %label, key = %Printable(key).shortened(), "a write got no TTL: {obstacle}");
        }
    }

    fn note_management(&self, rule: usize, command: &[u8], key: &[u8]) {
        let label = &self.entries[rule].label;
        METRICS.managed_by_application.with_label_values(&[label]).inc();
        if self.is_time_to_warn(rule, "managed", b"") {
            let (key, command) = (Printable(key).shortened(), Printable(command));
            warn!(rule = %label, %key, %command, "the application manages a key that a rule matches: is the rule too wide?");
        }
    }

    fn is_time_to_warn(&self, rule: usize, reason: &'static str, subject: &[u8]) -> bool {
        let (mut warned, topic) = (self.warned.borrow_mut(), (rule, reason, Bytes::copy_from_slice(subject)));
        let is_time = warned.get(&topic).is_none_or(|when| when.elapsed() > WARNING_INTERVAL);
        if is_time {
            warned.put(topic, Instant::now());
        }
        is_time
    }
}

fn encoded(plan: Plan) -> Bytes {
    let mut ttl = BytesMut::with_capacity(64);
    plan.encode(&mut ttl);
    ttl.freeze()
}

impl Display for Obstacle<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Server(objection) => objection.fmt(f),
            Self::ModuleGone => f.write_str("the server no longer has the module"),
            Self::Acl { user, means } => {
                let commands = means.iter().flat_map(|means| means.commands()).collect::<Vec<_>>().join(" +");
                write!(f, "its user may not attach one; fix: ACL SETUSER {} +{commands}", Printable(user).shortened())
            }
            Self::Error(reply) => write!(f, "attaching it failed: {}", Printable(reply.trim_ascii_end()).shortened()),
            Self::Opaque => f.write_str("its connection passes bytes unread"),
            Self::Transaction => f.write_str(
                "without the module, TTLs follow the EXEC, and the transaction also changes the key or its deadlines",
            ),
        }
    }
}
