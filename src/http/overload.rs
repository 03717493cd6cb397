//! Keeps refusals from crowding out the requests that are being served.
//!
//! Refusing a request costs about half as much as serving it, since its body must still be read.
//! Clients that send again at once would take the whole core. So past a few percent of its time,
//! refusals leave at a steady pace, and each holds its connection until then.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// The time that a refusal books, about thirty times what it costs.
const BOOKED_EACH: Duration = Duration::from_micros(500);
const BOOKED_PER_BYTE: Duration = Duration::from_nanos(10);
/// Refusals leave at once until this much is booked ahead.
const BURST: Duration = Duration::from_secs(1);
const LONGEST_HOLD: Duration = Duration::from_secs(1);

/// One for each core.
#[derive(Default)]
pub struct Refusals {
    booked_until: Cell<Option<Instant>>,
}

impl Refusals {
    /// How long to hold back the refusal of a body of this size.
    pub fn book(&self, body: usize, now: Instant) -> Duration {
        let turn = self.booked_until.get().map_or(now, |until| until.max(now));
        let cost = BOOKED_EACH + BOOKED_PER_BYTE * u32::try_from(body).unwrap_or(u32::MAX);
        let until = (turn + cost).min(now + BURST + LONGEST_HOLD);
        self.booked_until.set(Some(until));
        (turn - now).saturating_sub(BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_flood_is_held_and_never_for_long() {
        let (refusals, mut now) = (Refusals::default(), Instant::now());
        for _ in 0..10_000 {
            now += Duration::from_millis(1);
            assert_eq!(refusals.book(20_000, now), Duration::ZERO);
        }
        let flood: Vec<_> = (0..5000).map(|_| refusals.book(20_000, now)).collect();
        assert!(flood.is_sorted() && flood[1000].is_zero());
        assert_eq!(flood.last(), Some(&LONGEST_HOLD));
        assert_eq!(refusals.book(usize::MAX, now), LONGEST_HOLD);
        assert_eq!(refusals.book(0, now + LONGEST_HOLD), Duration::ZERO);
    }
}
