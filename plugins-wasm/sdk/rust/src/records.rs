use std::str::FromStr;

use crate::{Amount, Node, Pair, Pod, QuotaPod};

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

labelled!(Pod, Node, QuotaPod);

/// Returns a resource's value, if the list has it.
pub fn amount_of(amounts: &[Amount], resource: &str) -> Option<i64> {
    amounts.iter().find(|amount| amount.resource == resource).map(|amount| amount.value)
}
