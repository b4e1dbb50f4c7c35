//! What the admin endpoint shows of offline work. Counters are this process's; pending work is every proxy's.

use std::sync::LazyLock;

use prometheus::{
    Gauge, IntCounter, IntCounterVec, IntGauge, register_gauge, register_int_counter, register_int_counter_vec,
    register_int_gauge,
};

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics::register().expect("the names are valid and unique"));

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

impl Metrics {
    fn register() -> prometheus::Result<Self> {
        let counter = |name: &str, help: &str| register_int_counter!(format!("lapse_offline_{name}_total"), help);
        Ok(Self {
            events: register_int_counter_vec!("lapse_offline_events_total", "Events recorded", &["event"])?,
            refused: counter("refused", "Events passed over: malformed, too late or past a limit")?,
            lost: counter("lost", "Stream entries that were trimmed before they were read")?,
            finished: counter("jobs_finished", "Jobs and rechecks finished")?,
            cancelled: counter("jobs_cancelled", "Jobs cancelled because the ad came back, or may have")?,
            keys: counter("keys_unlinked", "Keys unlinked")?,
            passes: counter("passes", "Passes begun over the keyspace")?,
            errors: counter("errors", "Attempts that failed and will be made again")?,
            up: register_int_gauge!("lapse_offline_up", "Whether events are being heard and recorded")?,
            pending: register_int_gauge!("lapse_offline_pending", "Jobs not finished, grace and recheck included")?,
            oldest: register_gauge!("lapse_offline_oldest_pending_seconds", "Age of the oldest pending job")?,
        })
    }
}
