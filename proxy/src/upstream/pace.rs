//! Paces bulk work, so that other clients do not feel it. Time is passed in.
//!
//! A round trip is the network's time plus the server's. The quickest one seen stands for the network; the rest is time
//! in which other clients wait, or in which the server is busy with them. Either is a reason to do less.

use std::time::Duration;

const SMALLEST_BATCH: usize = 64;
const LARGEST_BATCH: usize = 16_384;
/// Timers cannot sleep for less, so shorter rests add up until they reach this.
const SHORTEST_REST: Duration = Duration::from_millis(1);
const LONGEST_REST: Duration = Duration::from_millis(250);

pub struct Pacer {
    slice: Duration,
    rest_per_work: f64,
    smallest: usize,
    batch: usize,
    network: Duration,
    /// The server's time per key in the last batches.
    key_costs: [Duration; 8],
    owed: Duration,
}

impl Pacer {
    /// Aims at batches that hold the server for `slice`, and that together take `percent` of its time.
    pub fn new(slice: Duration, percent: u8) -> Self {
        let rest_per_work = 100.0 / f64::from(percent.clamp(1, 100)) - 1.0;
        let (network, owed) = (Duration::MAX, Duration::ZERO);
        Self {
            slice,
            rest_per_work,
            smallest: SMALLEST_BATCH,
            batch: SMALLEST_BATCH,
            network,
            key_costs: [Duration::from_micros(1); 8],
            owed,
        }
    }

    /// For work so light that `keys` cannot overrun the slice: if they seem to, a smaller batch would not help.
    pub fn at_least(self, keys: usize) -> Self {
        Self { smallest: keys.min(LARGEST_BATCH), ..self }
    }

    /// How many keys or fields the next batch should cover on each node.
    pub fn batch(&self) -> usize {
        self.batch
    }

    /// Takes note of a round trip that covered a whole [`Self::batch`], and sizes the next one.
    pub fn record(&mut self, round_trip: Duration) {
        self.key_costs.rotate_right(1);
        self.key_costs[0] = self.servers_part(round_trip) / self.batch as u32;
        // A busy host or network delays some replies, and a busy server all. The very best may have been a short page.
        let mut key_costs = self.key_costs;
        let work = *key_costs.select_nth_unstable(1).1 * self.batch as u32;
        // Far beyond the slice, the time went on waiting in line, which has slowed us down already.
        self.earn_rest(work.min(self.slice * 4));
        // A distant server's round trips vary by more than a slice, which would pin the batch at its smallest.
        let target = self.slice.max((self.network / 8).min(Duration::from_millis(2)));
        let scale = target.div_duration_f64(work.max(Duration::from_micros(1))).clamp(0.7, 1.25);
        self.batch = ((self.batch as f64 * scale) as usize).clamp(self.smallest, LARGEST_BATCH);
    }

    /// Takes note of any other round trip, and returns the server's part of it. It earns rest, but sizes nothing.
    pub fn charge(&mut self, round_trip: Duration) -> Duration {
        self.charge_at_most(round_trip, Duration::MAX)
    }

    /// [`Self::charge`] for commands that cannot take longer than `limit`, so that anything beyond is noise.
    pub fn charge_at_most(&mut self, round_trip: Duration, limit: Duration) -> Duration {
        let work = self.servers_part(round_trip).min(limit);
        self.earn_rest(work);
        work
    }

    fn servers_part(&mut self, round_trip: Duration) -> Duration {
        self.network = self.network.min(round_trip);
        round_trip - self.network
    }

    fn earn_rest(&mut self, work: Duration) {
        self.owed += work.mul_f64(self.rest_per_work).min(LONGEST_REST);
    }

    /// For strain that latency does not show, such as replica lag: rests for `pause`, then starts small again.
    pub fn hold_back(&mut self, pause: Duration) {
        self.owed = self.owed.max(pause);
        self.batch = SMALLEST_BATCH;
    }

    /// How long to sleep before the next batch, if at all.
    pub fn rest(&mut self) -> Option<Duration> {
        (self.owed >= SHORTEST_REST).then(|| std::mem::take(&mut self.owed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MICROSECOND: Duration = Duration::from_micros(1);

    /// Runs against a server that takes `per_key`, and returns the share of the time outside the network that it worked.
    fn run(pacer: &mut Pacer, network: Duration, per_key: Duration) -> f64 {
        let (mut worked, mut rested) = (Duration::ZERO, Duration::ZERO);
        for _ in 0..1000 {
            let work = per_key * pacer.batch() as u32;
            pacer.record(network + work);
            worked += work;
            rested += pacer.rest().unwrap_or_default();
        }
        worked.div_duration_f64(worked + rested)
    }

    #[test]
    fn settles_on_its_slice_and_share_whatever_the_network_adds() {
        for network in [30, 5000] {
            let mut pacer = Pacer::new(1000 * MICROSECOND, 25);
            let share = run(&mut pacer, network * MICROSECOND, MICROSECOND);
            assert!((1000..1100).contains(&pacer.batch()), "{}", pacer.batch());
            assert!((0.24..0.28).contains(&share), "{share}");
        }
    }

    #[test]
    fn does_less_when_the_server_slows_down() {
        let mut pacer = Pacer::new(1000 * MICROSECOND, 25);
        run(&mut pacer, 30 * MICROSECOND, MICROSECOND);
        run(&mut pacer, 30 * MICROSECOND, 10 * MICROSECOND);
        assert!(pacer.batch() < 120, "{}", pacer.batch());
    }

    #[test]
    fn is_not_slowed_by_a_host_that_delays_most_replies() {
        let mut pacer = Pacer::new(1000 * MICROSECOND, 25);
        for delay in [0, 20_000, 5000, 9000].into_iter().cycle().take(400) {
            pacer.record((30 + delay + pacer.batch() as u32) * MICROSECOND);
            assert!(pacer.rest() < Some(5000 * MICROSECOND));
        }
        assert!((1000..1200).contains(&pacer.batch()), "{}", pacer.batch());
    }

    #[test]
    fn a_full_share_rests_only_when_held_back() {
        let mut pacer = Pacer::new(1000 * MICROSECOND, 100);
        assert_eq!(run(&mut pacer, 30 * MICROSECOND, MICROSECOND), 1.0);
        pacer.hold_back(Duration::from_secs(1));
        assert_eq!((pacer.rest(), pacer.rest(), pacer.batch()), (Some(Duration::from_secs(1)), None, SMALLEST_BATCH));
    }
}
