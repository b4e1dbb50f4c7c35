//! The relay's Prometheus metrics. Labels hold only text from the config file and addresses of servers.

use std::sync::LazyLock;

use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, exponential_buckets,
};

pub struct Metrics {
    pub requests: IntCounter,
    pub latency: Histogram,
    pub clients: IntGauge,
    pub clients_dropped: IntCounterVec,
    pub rewrites: IntCounterVec,
    pub observed: IntCounterVec,
    pub unenforced: IntCounterVec,
    pub managed_by_application: IntCounterVec,
    pub upstream_up: IntGaugeVec,
    pub upstream_connections: IntGauge,
    pub upstream_failures: IntCounter,
    pub redirects: IntCounter,
    pub reloads: IntCounterVec,
}

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let counter = |name: &str, help: &str| registered(IntCounter::new(name, help));
    let counters =
        |name: &str, help: &str, labels: &[&str]| registered(IntCounterVec::new(Opts::new(name, help), labels));
    let gauge = |name: &str, help: &str| registered(IntGauge::new(name, help));
    let latency =
        HistogramOpts::new("lapse_latency_seconds", "From sending a client's batch of requests to having its replies");
    Metrics {
        requests: counter("lapse_requests_total", "Requests from clients"),
        latency: registered(
            exponential_buckets(50e-6, 2.0, 18).and_then(|buckets| Histogram::with_opts(latency.buckets(buckets))),
        ),
        clients: gauge("lapse_clients", "Connected clients"),
        clients_dropped: counters(
            "lapse_clients_dropped_total",
            "Clients that the proxy turned away or closed",
            &["reason"],
        ),
        rewrites: counters("lapse_rewrites_total", "Writes that were sent with a rule's TTL", &["rule"]),
        observed: counters(
            "lapse_observed_writes_total",
            "Writes that a rule in observe mode would rewrite",
            &["rule"],
        ),
        unenforced: counters(
            "lapse_unenforced_writes_total",
            "Writes that matched a rule and got no TTL",
            &["rule", "reason"],
        ),
        managed_by_application: counters(
            "lapse_application_managed_total",
            "EXPIRE, PERSIST and RENAME commands on keys that a rule matches",
            &["rule"],
        ),
        upstream_up: registered(IntGaugeVec::new(
            Opts::new("lapse_upstream_up", "Whether a primary answers"),
            &["node"],
        )),
        upstream_connections: gauge("lapse_upstream_connections", "Connections that carry clients' requests"),
        upstream_failures: counter("lapse_upstream_failures_total", "Connections that failed while replies were owed"),
        redirects: counter("lapse_redirects_total", "MOVED, ASK and TRYAGAIN replies that were followed"),
        reloads: counters("lapse_reloads_total", "Readings of the config file on SIGHUP", &["outcome"]),
    }
});

/// Puts a metric where `/metrics` finds it.
pub fn registered<M: Collector + Clone + 'static>(metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("the metric is well-formed");
    prometheus::register(Box::new(metric.clone())).expect("the metric is registered once");
    metric
}
