//! This Inlay plugin lets urgent workloads go ahead of others of their priority, and evicts them last. It runs on top of
//! the built-in queue policy, whose other decisions stand.

use inlay_sdk::*;

const URGENT: &str = "example.com/urgent";

inlay_sdk::register!(Server::queue(Policy));

struct Policy;

impl Plugin for Policy {
    fn manifest(&self) -> Manifest {
        let (name, version) = ("my-plugin".into(), env!("CARGO_PKG_VERSION").into());
        Manifest { name, version, pod_labels: vec![URGENT.into()], ..Manifest::default() }
    }
}

impl QueuePolicy for Policy {
    // It edits only the workloads that have changed, which come with the built-in policy's decisions. For a rule that
    // turns on the time, read queue.now and call queue.ask_at: SystemTime::now() does not work in a plugin.
    fn decide(&mut self, queue: &mut Queue) {
        for workload in queue.changed() {
            // Doubling the tiers leaves one free above each.
            let decision = queue.edit(&workload);
            decision.tier *= 2;
            decision.victim_tier *= 2;
            if workload.label(URGENT) == Some("true") {
                decision.tier += 1;
                decision.victim_tier += 1;
                decision.reason = "it is urgent".into();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urgent_work_goes_first_within_its_priority() {
        let mut host = QueueTestHost::new(Policy, "").unwrap();
        host.set(Workload { id: 1, ..Workload::default() });
        host.set(Workload { id: 2, labels: vec![Pair::new(URGENT, "true")], ..Workload::default() });
        host.set(Workload { id: 3, priority: 1, ..Workload::default() });
        host.decide();
        assert_eq!(host.order(), [3, 2, 1]);
    }
}
