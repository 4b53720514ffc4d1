//! All that a Rust plugin for Inlay needs. A plugin is a `cdylib` for `wasm32-unknown-unknown`:
//!
//! ```
//! use inlay_sdk::{Manifest, Node, Plugin, Pod, Scorer, Server, TestHost, Verdict};
//!
//! struct Roomiest;
//!
//! impl Plugin for Roomiest {
//!     fn manifest(&self) -> Manifest {
//!         Manifest { name: "roomiest".into(), ..Manifest::default() }
//!     }
//! }
//!
//! impl Scorer for Roomiest {
//!     fn score(&mut self, _: &Pod, node: &Node) -> Verdict {
//!         Verdict::score((node.cpu_milli - node.used_cpu_milli) as f64 / 1000.0)
//!     }
//! }
//!
//! inlay_sdk::register!(Server::score(Roomiest));
//!
//! // Its tests need no Wasm.
//! let mut host = TestHost::new(Roomiest, "").unwrap();
//! assert_eq!(host.score(&Pod::default(), &Node { cpu_milli: 8000, ..Node::default() }), Verdict::score(8.0));
//! ```
//!
//! The host caches answers, so the same pod and node must get the same answer until the plugin calls [`invalidate`].

#[rustfmt::skip]
mod abi;
mod cards;
#[cfg(target_family = "wasm")]
#[doc(hidden)]
pub mod exports;
mod json;
mod queue;
mod records;
mod server;
mod settings;
mod test_host;
mod test_node;
mod test_queue;
mod usage;
mod wire;

use std::borrow::Cow;
use std::cell::Cell;

pub use abi::*;
pub use cards::pick;
pub use json::Json;
pub use queue::Queue;
pub use records::{MIN_QUOTA, NO_QUOTA, amount_of, quota_below};
pub use server::Server;
pub use test_host::TestHost;
pub use test_node::TestNode;
pub use test_queue::QueueTestHost;
pub use usage::{DAY, HOUR, MINUTE};
pub use wire::{Malformed, Message};

/// Bounds a score on both sides of zero.
pub const MAX_SCORE: f64 = 1_000_000.0;

/// What plugins of every role have.
pub trait Plugin {
    /// Names the plugin and lists what it reads. The SDK fills in `roles`.
    fn manifest(&self) -> Manifest;

    /// Called once, before anything else, with the user's settings or [`Json::Null`]. It may change what the manifest
    /// asks to read. An error refuses the configuration and is shown to the user.
    fn configure(&mut self, config: &Json, _manifest: &mut Manifest) -> Result<(), String> {
        match config {
            Json::Null => Ok(()),
            _ => Err("this plugin takes no configuration".into()),
        }
    }

    /// Called for each pod that has a node, if the manifest sets `placed_pods`. A new instance is told of all of them.
    /// Call [`invalidate`] when one changes the plugin's answers.
    fn pod_placed(&mut self, _pod: &PlacedPod) {}

    /// Given the record that `pod_placed` was, once that pod is gone.
    fn pod_removed(&mut self, _pod: &PlacedPod) {}

    /// Called at growing intervals if the manifest sets `mix`, with the most frequent shape first.
    fn learn_mix(&mut self, _shapes: &[Shape]) {}
}

/// The score role.
pub trait Scorer: Plugin {
    /// Judges a node for a pod. The pod goes to the node with the highest weighted sum of all plugins' scores that no
    /// plugin and no Kubernetes filter refuses.
    fn score(&mut self, pod: &Pod, node: &Node) -> Verdict;
}

/// The device role, which replaces the built-in device plugin.
pub trait Assigner: Scorer {
    /// Called for the chosen node. Returns positions in `node.cards`: `count` of them for each of the pod's requests, in
    /// order, or `None` if the pod does not fit. A card that cannot hold its request is a fault. See [`pick`].
    fn assign(&mut self, pod: &Pod, node: &Node) -> Option<Vec<usize>>;
}

/// The quota role, which replaces the built-in quota plugin. Its answers are not cached.
pub trait QuotaKeeper: Plugin {
    /// Called before any question that the changes could bear on.
    fn update(&mut self, changes: QuotaChanges);
    /// Says whether a pod may run; the default admits it. A refused pod is asked about again after each change.
    fn admit(&mut self, claim: &Claim) -> Admission;
    /// A pod that could get several models that quotas count has a claim for each. Those of a lower rank are tried first.
    fn rank(&mut self, _claim: &Claim) -> u32 {
        0
    }
    /// Says that every claim in a quota is admitted, whatever is in use, until some quota's settings change. The host then need not ask.
    fn unbounded(&mut self, _quota: &str) -> bool {
        false
    }
    /// Says which pods may be taken, and in what order; the default spares all.
    fn victims(&mut self, eviction: &Eviction) -> Victims;
    /// Returns the figures of every quota for which they differ from those that it last returned.
    fn report(&mut self) -> Vec<QuotaStatus>;
}

/// The qos role, which replaces the built-in qos plugin.
pub trait Planner: Plugin {
    /// Called once for each sample of a node, and again whenever part of the plan has failed. What it must remember goes
    /// in the plan's `state`, which comes back with the next sample. `statuses` may be left empty.
    fn plan(&mut self, query: &QosQuery) -> QosPlan;
}

/// The queue role. It runs after the built-in policy, whose decisions stand unless it edits them.
pub trait QueuePolicy: Plugin {
    /// Called when something has changed, or a time given to [`Queue::ask_at`] has come. Its fuel grows with what has
    /// changed, so it should go through [`Queue::changed`] and seldom through all workloads.
    fn decide(&mut self, queue: &mut Queue);

    /// Called before the first `decide`, if a plugin of this name saved anything. That may have been another version.
    fn load_state(&mut self, _state: &[u8]) {}

    /// Returns what is to outlast restarts, fail-overs and swaps: at most 256 KiB.
    fn save_state(&mut self) -> Vec<u8> {
        Vec::new()
    }
}

/// A score or a refusal.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict(Result<f32, Cow<'static, str>>);

impl Verdict {
    /// Accepts a node. Higher is better; 0 to 100 weighs the same as the built-in plugin.
    pub fn score(score: impl Into<f64>) -> Self {
        Self(Ok(score.into().clamp(-MAX_SCORE, MAX_SCORE) as f32))
    }

    /// Rules a node out. The reason appears in the pod's events, counted over nodes.
    pub fn refuse(reason: impl Into<Cow<'static, str>>) -> Self {
        let reason = reason.into();
        Self(Err(if reason.is_empty() { "Refused".into() } else { reason }))
    }

    /// The score, unless the node was refused.
    pub fn value(&self) -> Option<f32> {
        self.0.as_ref().ok().copied()
    }

    /// Why the node was refused, if it was.
    pub fn reason(&self) -> Option<&str> {
        self.0.as_ref().err().map(Cow::as_ref)
    }
}

thread_local!(static EPOCH: Cell<u64> = const { Cell::new(0) });

/// Tells the host that the plugin's answers have changed, so that it drops those it has cached.
pub fn invalidate() {
    EPOCH.set(EPOCH.get() + 1);
}

/// Writes a line to the scheduler's log, within a rate limit. `println!` goes nowhere in a module.
pub fn log(line: &str) {
    #[cfg(target_family = "wasm")]
    exports::log(line);
    #[cfg(not(target_family = "wasm"))]
    eprintln!("{line}");
}

/// Makes a [`Server`] the module's plugin. The expression runs once, when the module starts.
#[macro_export]
macro_rules! register {
    ($server:expr) => {
        #[cfg_attr(target_family = "wasm", unsafe(no_mangle))]
        #[allow(dead_code)]
        extern "C" fn _initialize() {
            let _start: fn() -> $crate::Server = || $server;
            #[cfg(target_family = "wasm")]
            $crate::exports::start(_start);
        }
    };
}
