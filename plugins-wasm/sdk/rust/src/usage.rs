//! Carries a team's daily usage on to the present.

use std::cell::Cell;
use std::f64::consts::LN_2;

use crate::UsageDay;

/// A minute, in the queue role's unit.
pub const MINUTE: i64 = 60;
/// An hour, in the queue role's unit.
pub const HOUR: i64 = 60 * MINUTE;
/// A day, in the queue role's unit.
pub const DAY: i64 = 24 * HOUR;

const KEPT_DAYS: usize = 400;

/// The days were sent at `told`. The team has used `card_seconds` from then to `since`, and held `gpu_milli` from then on.
#[derive(Default)]
pub(crate) struct Meter {
    told: i64,
    since: i64,
    card_seconds: f64,
    pub(crate) gpu_milli: i64,
    /// A half-life, and what was left under it of all days but the last when that began.
    older: Cell<Option<(i64, f64)>>,
}

impl Meter {
    pub(crate) fn recent(&self, days: &[UsageDay], now: i64, half_life: i64) -> f64 {
        let rate = LN_2 / half_life as f64;
        // What is left at a time of an amount that was used evenly over a span.
        let left = |amount: f64, from: i64, to: i64, at: i64| {
            let span = rate * (to - from) as f64;
            let at_its_end = if span > 0.0 { amount * -(-span).exp_m1() / span } else { amount };
            at_its_end * (-rate * (at - to).max(0) as f64).exp()
        };
        let fresh = left(self.card_seconds, self.told, self.since, now) + left(self.held(now), self.since, now, now);
        let Some((last, earlier)) = days.split_last() else { return fresh };
        let older = match self.older.get() {
            Some((known, older)) if known == half_life => older,
            _ => earlier.iter().map(|day| left(day.card_seconds, day.start, day.start + DAY, last.start)).sum(),
        };
        self.older.set(Some((half_life, older)));
        let latest = left(last.card_seconds, last.start, self.told.min(last.start + DAY), now);
        fresh + left(older, last.start, last.start, now) + latest
    }

    fn held(&self, now: i64) -> f64 {
        self.gpu_milli as f64 / 1000.0 * (now - self.since).max(0) as f64
    }

    pub(crate) fn hold(&mut self, gpu_milli: i64, now: i64) {
        self.card_seconds += self.held(now);
        (self.gpu_milli, self.since) = (self.gpu_milli + gpu_milli, now);
    }

    /// Returns the known days with those that were sent, oldest first.
    pub(crate) fn merge(&mut self, mut known: Vec<UsageDay>, sent: Vec<UsageDay>, now: i64) -> Vec<UsageDay> {
        (self.told, self.since, self.card_seconds) = (now, now, 0.0);
        for day in sent {
            let place = known.binary_search_by_key(&day.start, |day| day.start);
            if !place.is_ok_and(|i| i + 1 == known.len() || known[i] == day) {
                self.older.set(None);
            }
            match place {
                Ok(i) => known[i] = day,
                Err(i) => known.insert(i, day),
            }
        }
        known.drain(..known.len().saturating_sub(KEPT_DAYS));
        known
    }
}
