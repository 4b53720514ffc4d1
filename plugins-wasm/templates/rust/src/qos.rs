//! This Inlay plugin halves the CPU of a rule's candidates while the rule is high, and gives it all back after three
//! calm samples. It replaces the built-in qos plugin.

use inlay_sdk::*;

inlay_sdk::register!(Server::qos(Policy));

struct Policy;

impl Plugin for Policy {
    fn manifest(&self) -> Manifest {
        Manifest { name: "my-plugin".into(), version: env!("CARGO_PKG_VERSION").into(), ..Manifest::default() }
    }
}

impl Planner for Policy {
    // It keeps nothing in the plugin. The state, a byte for each calm sample, comes back with the next query.
    fn plan(&mut self, query: &QosQuery) -> QosPlan {
        let high = query.rules.iter().position(|r| r.throttles && !r.preview && r.samples.iter().any(|s| r.high(s)));
        let mut plan = QosPlan { under_pressure: high.is_some(), ..QosPlan::default() };
        if high.is_none() && query.state.len() < 2 {
            plan.state = vec![0; query.state.len() + 1];
            return plan;
        }
        for (pod, record) in (0..).zip(&query.pods) {
            for (container, c) in (0..).zip(&record.containers).filter(|(_, c)| !c.refused) {
                let half = MIN_QUOTA.max(c.cpu_milli as i64 * c.period_us / 2000);
                let (quota_us, rule) = match high {
                    None if c.lowered => (c.original_quota_us, 0),
                    Some(i) if query.rules[i].candidates.contains(&pod) && quota_below(half, c.quota_us) => (half, i),
                    _ => continue,
                };
                plan.quotas.push(QosQuota { pod, container, quota_us, rule: rule as u32 });
            }
        }
        plan
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quota_is_halved_and_comes_back() {
        let mut node = TestNode::new(Policy, "").unwrap();
        let mut container = QosContainer { cpu_milli: 2000.0, period_us: 100_000, ..QosContainer::default() };
        (container.quota_us, container.original_quota_us) = (NO_QUOTA, NO_QUOTA);
        let quotas = [7000.0, 100.0, 100.0, 100.0].map(|value| {
            let samples = vec![Sample { value, ..Sample::default() }];
            let rule =
                QosRule { watermark: 6000.0, throttles: true, candidates: vec![0], samples, ..QosRule::default() };
            let pod = QosPod { containers: vec![container.clone()], ..QosPod::default() };
            for quota in node.plan(&QosQuery { rules: vec![rule], pods: vec![pod], ..QosQuery::default() }).quotas {
                (container.quota_us, container.lowered) = (quota.quota_us, true);
            }
            container.quota_us
        });
        assert_eq!(quotas, [100_000, 100_000, 100_000, NO_QUOTA]);
    }
}
