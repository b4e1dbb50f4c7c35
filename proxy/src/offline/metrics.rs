//! What the admin endpoint shows of offline work. Counters are this process's; pending work is every proxy's.

use std::sync::LazyLock;

use prometheus::{Gauge, IntCounter, IntCounterVec, IntGauge, Opts};

use crate::metrics::registered;

pub struct Metrics {
    pub events: IntCounterVec,
    pub refused: IntCounter,
    pub lost: IntCounter,
    pub finished: IntCounter,
    pub cancelled: IntCounter,
    pub keys: IntCounter,
    pub passes: IntCounter,
    pub errors: IntCounter,
    pub up: IntGauge,
    pub pending: IntGauge,
    pub oldest: Gauge,
}

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let named = |name: &str, help: &str| Opts::new(name, help).namespace("lapse_offline");
    let counter = |name, help| registered(IntCounter::with_opts(named(name, help)));
    Metrics {
        events: registered(IntCounterVec::new(named("events_total", "Events recorded"), &["event"])),
        refused: counter("refused_total", "Events passed over: malformed, too old or past a limit"),
        lost: counter("lost_total", "Stream entries that were trimmed before they were read"),
        finished: counter("jobs_finished_total", "Jobs and rechecks finished"),
        cancelled: counter("jobs_cancelled_total", "Jobs cancelled because the ad came back, or may have"),
        keys: counter("keys_unlinked_total", "Keys unlinked"),
        passes: counter("passes_total", "Passes begun over the keyspace"),
        errors: counter("errors_total", "Attempts that failed and will be made again"),
        up: registered(IntGauge::with_opts(named("up", "Whether events are being heard and recorded"))),
        pending: registered(IntGauge::with_opts(named("pending", "Unfinished jobs, grace and recheck included"))),
        oldest: registered(Gauge::with_opts(named("oldest_pending_seconds", "Age of the oldest unfinished job"))),
    }
});
