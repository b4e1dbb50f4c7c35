//! When a link writes the requests that it has gathered.
//!
//! Each write costs the proxy and the server as much as several requests do. So a link that is in demand lets the event
//! loop take another turn first, for as long as each turn brings more. No turn waits for anything, and a request that
//! has the link to itself is written at once.

/// A write of this size has little left to gain from company.
const ENOUGH_BYTES: usize = 16 * 1024;
const MOST_TURNS: u8 = 4;

#[derive(Default)]
pub struct Batching {
    /// The sends that are not yet written.
    gathered: usize,
    /// How many there were at the last turn.
    at_last_turn: usize,
    turns: u8,
    was_shared: bool,
}

impl Batching {
    pub fn add(&mut self) {
        self.gathered += 1;
    }

    /// Whether to take another turn, with this many sends unanswered and bytes unwritten. If not, the batch is over.
    pub fn lingers(&mut self, unanswered: usize, unwritten: usize) -> bool {
        let (is_in_demand, is_growing) = (unanswered > 1 || self.was_shared, self.gathered > self.at_last_turn);
        let lingers = is_in_demand && is_growing && self.turns < MOST_TURNS && unwritten < ENOUGH_BYTES;
        if lingers {
            (self.at_last_turn, self.turns) = (self.gathered, self.turns + 1);
        } else if self.gathered > 0 {
            *self = Self { was_shared: self.gathered > 1, ..Self::default() };
        }
        lingers
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many turns pass before the write, if each brings the next of `arrivals` and `earlier` sends are unanswered.
    fn turns(batching: &mut Batching, earlier: usize, arrivals: &[usize], bytes_each: usize) -> usize {
        let mut sends = 0;
        let lingers = |&&arrived: &&usize| {
            (0..arrived).for_each(|_| batching.add());
            sends += arrived;
            batching.lingers(earlier + sends, sends * bytes_each)
        };
        arrivals.iter().take_while(lingers).count()
    }

    #[test]
    fn a_lone_client_is_never_held() {
        let mut batching = Batching::default();
        assert_eq!([0; 3].map(|earlier| turns(&mut batching, earlier, &[1, 0], 50)), [0; 3]);
    }

    #[test]
    fn a_link_in_demand_writes_when_a_turn_brings_nothing() {
        let mut batching = Batching::default();
        assert_eq!(turns(&mut batching, 1, &[1, 3, 0, 9], 50), 2);
        assert_eq!([0; 2].map(|earlier| turns(&mut batching, earlier, &[1, 0], 50)), [1, 0]);
    }

    #[test]
    fn a_steady_stream_is_written_after_a_few_turns_or_kilobytes() {
        assert_eq!(turns(&mut Batching::default(), 1, &[1; 100], 50), 4);
        assert_eq!(turns(&mut Batching::default(), 1, &[1; 100], 6000), 2);
    }
}
