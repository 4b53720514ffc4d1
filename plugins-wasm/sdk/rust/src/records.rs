use std::str::FromStr;

use crate::{Amount, CardUse, Node, Pair, Pod, QosPod, QosQuery, QosRule, QuotaPod, Sample, Workload};

impl Pair {
    /// Returns a label or an annotation.
    pub fn new(key: &str, value: &str) -> Self {
        Self { key: key.into(), value: value.into() }
    }
}

fn lookup<'a>(pairs: &'a [Pair], key: &str) -> Option<&'a str> {
    pairs.iter().find(|pair| pair.key == key).map(|pair| pair.value.as_str())
}

macro_rules! labelled {
    ($($record:ty),*) => {$(
        impl $record {
            /// The value of a label that the manifest lists.
            pub fn label(&self, key: &str) -> Option<&str> {
                lookup(&self.labels, key)
            }

            /// A label as a number or the like, unless it is absent or malformed.
            pub fn label_as<T: FromStr>(&self, key: &str) -> Option<T> {
                self.label(key)?.parse().ok()
            }

            /// The value of an annotation that the manifest lists.
            pub fn annotation(&self, key: &str) -> Option<&str> {
                lookup(&self.annotations, key)
            }
        }
    )*};
}

labelled!(Pod, Node, QuotaPod, QosQuery, QosPod, Workload);

/// Returns a resource's value, if the list has it.
pub fn amount_of(amounts: &[Amount], resource: &str) -> Option<i64> {
    amounts.iter().find(|amount| amount.resource == resource).map(|amount| amount.value)
}

/// The CPU quota of a container without a limit.
pub const NO_QUOTA: i64 = -1;
/// The least CPU quota that may be set, in microseconds.
pub const MIN_QUOTA: i64 = 1000;

/// Whether the CPU quota `a` is tighter than `b`.
pub fn quota_below(a: i64, b: i64) -> bool {
    a != NO_QUOTA && (b == NO_QUOTA || a < b)
}

impl QosPod {
    /// The pod's part in a card, if it has one.
    pub fn card(&self, id: &str) -> Option<&CardUse> {
        self.cards.iter().find(|part| part.card_id == id)
    }
}

impl QosRule {
    /// Whether a sample is above the rule's watermark.
    pub fn high(&self, sample: &Sample) -> bool {
        sample.value > self.watermark
    }
}
