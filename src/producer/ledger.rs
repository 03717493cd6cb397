//! The shares that still wait for outcomes.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use slab::Slab;

use super::Receipt;
use crate::budget::Charge;
use crate::outcome::Outcome;

const USUAL_SHARES: usize = 8192;

pub struct Entry {
    pub receipt: Receipt,
    pub unresolved: usize,
    pub deadline: Option<Instant>,
    /// What did not move to batches: it pays for this entry.
    pub charge: Charge,
}

#[derive(Default)]
pub struct Ledger {
    pub open: Slab<Entry>,
    pub receipts: VecDeque<Receipt>,
}

impl Ledger {
    /// Its tables grow in an outage, and nothing pays for them once that is over.
    pub fn release_spare_room(&mut self) {
        if self.open.capacity() > USUAL_SHARES && self.open.is_empty() {
            self.open = Slab::new();
            self.receipts.shrink_to(USUAL_SHARES);
        }
    }

    /// Gives some picks of a share one outcome. If that is an offset, it is the first one's.
    #[inline]
    pub fn resolve(&mut self, share: usize, picks: Range<usize>, mut outcome: Outcome) {
        let entry = &mut self.open[share];
        entry.unresolved -= picks.len();
        for slot in &mut entry.receipt.outcomes[picks] {
            *slot = outcome;
            outcome = advanced(outcome, 1);
        }
        if entry.unresolved == 0 {
            self.receipts.push_back(self.open.remove(share).receipt);
        }
    }
}

/// The outcome of the record that comes `count` later in the same batch.
#[inline]
pub fn advanced(mut outcome: Outcome, count: u32) -> Outcome {
    if let Outcome::Written {
        offset: offset @ 0..,
        ..
    } = &mut outcome
    {
        *offset = offset.saturating_add(count.into());
    }
    outcome
}
