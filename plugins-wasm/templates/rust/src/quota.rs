//! This Inlay plugin holds each quota's own pods to its max, and evicts none. It replaces the built-in quota plugin.

use std::collections::{BTreeMap, BTreeSet};

use inlay_sdk::*;

inlay_sdk::register!(Server::quota(Policy::default()));

#[derive(Default)]
struct Policy {
    quotas: BTreeMap<String, QuotaStatus>,
    changed: BTreeSet<String>,
}

impl Policy {
    fn change(&mut self, name: String) -> &mut QuotaStatus {
        self.changed.insert(name.clone());
        self.quotas.entry(name.clone()).or_insert(QuotaStatus { quota: name, ..QuotaStatus::default() })
    }
}

impl Plugin for Policy {
    fn manifest(&self) -> Manifest {
        Manifest { name: "my-plugin".into(), version: env!("CARGO_PKG_VERSION").into(), ..Manifest::default() }
    }
}

impl QuotaKeeper for Policy {
    // It brings only what has changed. A new instance is sent everything.
    fn update(&mut self, changes: QuotaChanges) {
        for name in changes.removed {
            self.quotas.remove(&name);
            self.changed.remove(&name);
        }
        for quota in changes.quotas {
            self.change(quota.name).runtime = quota.max;
        }
        for usage in changes.usage {
            let status = self.change(usage.quota);
            (status.used, status.request) = (usage.used, usage.request);
        }
    }

    fn admit(&mut self, claim: &Claim) -> Admission {
        let Some(quota) = self.quotas.get(&claim.pod.quota) else {
            return Admission::default();
        };
        for limit in &quota.runtime {
            let of = |amounts: &[Amount]| amount_of(amounts, &limit.resource).unwrap_or(0) as f64;
            let sum = |pods: &[QuotaPod]| -> f64 {
                pods.iter().filter(|p| p.quota == quota.quota).map(|p| of(&p.amounts)).sum()
            };
            let wanted = of(&claim.pod.amounts);
            if wanted > 0.0 && of(&quota.used) + wanted + sum(&claim.with) - sum(&claim.without) > limit.value as f64 {
                let reason = format!("quota {} has too little {} left", quota.quota, limit.resource);
                return Admission { refusal: Refusal::Limit, reason };
            }
        }
        Admission::default()
    }

    fn victims(&mut self, _: &Eviction) -> Victims {
        Victims::default()
    }

    fn report(&mut self) -> Vec<QuotaStatus> {
        std::mem::take(&mut self.changed).iter().map(|name| self.quotas[name].clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quota_stops_at_its_max() {
        let cpu = |value| vec![Amount { resource: "cpu".into(), value }];
        let mut policy = Policy::default();
        policy.update(QuotaChanges {
            quotas: vec![Quota { name: "team".into(), max: cpu(4000), ..Quota::default() }],
            usage: vec![Usage { quota: "team".into(), used: cpu(3000), ..Usage::default() }],
            ..QuotaChanges::default()
        });
        for (milli, want) in [(1000, Refusal::None), (1001, Refusal::Limit)] {
            let pod = QuotaPod { quota: "team".into(), amounts: cpu(milli), ..QuotaPod::default() };
            assert_eq!(policy.admit(&Claim { pod, ..Claim::default() }).refusal, want);
        }
    }
}
