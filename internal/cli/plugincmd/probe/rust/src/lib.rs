//! Probe shows the conformance suite what the Rust SDK passes to a plugin. See "Conformance" in docs/reference/abi.md.

use std::hint::black_box;

use inlay_sdk::*;

// The suite overwrites the last letter in the module, so that one module serves for every role.
static ROLE: &[u8] = b"probe-role=?";

inlay_sdk::register!(match black_box(ROLE).last() {
    Some(b'd') => Server::device(Probe::default()),
    Some(b'q') => Server::quota(Probe::default()),
    Some(b'n') => Server::qos(Probe::default()),
    Some(b'w') => Server::queue(Probe::default()),
    _ => Server::score(Probe::default()),
});

#[derive(Default)]
struct Probe {
    /// A digest for each record that the plugin has been told of.
    told: Vec<String>,
    statuses: Vec<QuotaStatus>,
}

fn digest(message: &impl Message) -> String {
    let fnv1a = |hash: u32, byte: &u8| (hash ^ u32::from(*byte)).wrapping_mul(16_777_619);
    format!("{:x}", message.encode().iter().fold(2_166_136_261, fnv1a))
}

impl Plugin for Probe {
    fn manifest(&self) -> Manifest {
        let (name, version, pod_labels) = ("probe".into(), "1".into(), vec!["do".into()]);
        let mix = !matches!(black_box(ROLE).last(), Some(b'q' | b'n' | b'w'));
        Manifest { name, version, pod_labels, mix, placed_pods: true, ..Manifest::default() }
    }

    fn configure(&mut self, config: &Json, manifest: &mut Manifest) -> Result<(), String> {
        manifest.uncacheable = *config == Json::Bool(true);
        if *config == Json::Bool(false) { Err("refused".into()) } else { Ok(()) }
    }

    fn pod_placed(&mut self, pod: &PlacedPod) {
        self.told.push(format!("+{}", digest(pod)));
    }

    fn pod_removed(&mut self, pod: &PlacedPod) {
        self.told.push(format!("-{}", digest(pod)));
    }

    fn learn_mix(&mut self, shapes: &[Shape]) {
        self.told.extend(shapes.iter().map(digest));
    }
}

impl Scorer for Probe {
    fn score(&mut self, pod: &Pod, node: &Node) -> Verdict {
        match pod.label("do").unwrap_or_default() {
            "digest" => return Verdict::refuse(format!("{} {}", digest(pod), digest(node))),
            "recall" => return Verdict::refuse(self.told.join(" ")),
            "link" => return Verdict::score(node.link(0, 1) as i32),
            "invalidate" => invalidate(),
            "log" => log(&pod.name),
            "panic" => panic!("{}", pod.name),
            "hoard" => loop {
                self.told.push(black_box(String::with_capacity(100 << 20)));
            },
            _ => {}
        }
        if !node.name.is_empty() {
            return Verdict::refuse(node.name.clone());
        }
        Verdict::score((node.cpu_milli - pod.cpu_milli) as f64 / 2.0)
    }
}

impl Assigner for Probe {
    fn assign(&mut self, pod: &Pod, node: &Node) -> Option<Vec<usize>> {
        pick(pod, node, |_, card| card.used_memory_mib as f64)
    }
}

impl QuotaKeeper for Probe {
    fn update(&mut self, changes: QuotaChanges) {
        self.told.push(digest(&changes));
        let status = |u: Usage| QuotaStatus { quota: u.quota, used: u.used, over: true, ..QuotaStatus::default() };
        self.statuses.extend(changes.usage.into_iter().map(status));
    }

    fn admit(&mut self, claim: &Claim) -> Admission {
        if claim.pod.priority == 0 {
            return Admission::default();
        }
        Admission { refusal: Refusal::Limit, reason: [&self.told[..], &[digest(claim)]].concat().join(" ") }
    }

    fn victims(&mut self, eviction: &Eviction) -> Victims {
        self.told.push(digest(eviction));
        let eligible: Vec<u32> = (0..eviction.candidates.len() as u32).rev().collect();
        let chosen = eligible.iter().copied().take(1).collect();
        Victims { eligible, chosen, entitled: eviction.purpose == Purpose::Reclaim }
    }

    fn report(&mut self) -> Vec<QuotaStatus> {
        std::mem::take(&mut self.statuses)
    }
}

impl Planner for Probe {
    fn plan(&mut self, query: &QosQuery) -> QosPlan {
        let mut plan = QosPlan { state: digest(query).into_bytes(), ..QosPlan::default() };
        if query.label("do") == Some("act") {
            (plan.under_pressure, plan.statuses) = (true, vec![RuleStatus::Restored, RuleStatus::Triggered]);
            plan.evictions = vec![QosEviction { pod: 1, rule: 1 }];
            plan.quotas = vec![
                QosQuota { pod: 1, container: 1, quota_us: MIN_QUOTA, rule: 1 },
                QosQuota { pod: 1, container: 0, quota_us: NO_QUOTA, rule: 0 },
            ];
        }
        plan
    }
}

impl QueuePolicy for Probe {
    fn decide(&mut self, queue: &mut Queue) {
        self.told.push(format!(
            "at {} {} {} [{}]",
            queue.now,
            queue.gpu_milli,
            queue.more,
            queue.removed_teams.join(" ")
        ));
        self.told.extend(queue.changed_teams().iter().map(|team| digest(&**team)));
        self.told
            .extend(queue.ended.iter().map(|(w, ending)| format!("-{} {} {}", w.id, ending.seconds, ending.evicted)));
        self.told.push(format!("of {} {} {}", queue.workloads().len(), queue.waiting().len(), queue.teams().len()));
        let mut ordered = false;
        for workload in queue.changed() {
            self.told.push(digest(&*workload));
            let team = queue.team(&workload.team);
            match workload.label("do").unwrap_or_default() {
                "act" => {
                    *queue.edit(&workload) = Decision {
                        id: 0,
                        tier: -1,
                        key: 0.5,
                        held: true,
                        reason: "é".into(),
                        keep: Keep::Room,
                        review: 2,
                        keep_until: 3,
                        lend_until: 4,
                        fill_seconds: 5,
                        expected_end: 6,
                        victim_tier: -7,
                        shielded_until: 8,
                        move_budget: 9.0,
                        move_budget_per_second: 0.5,
                        move_cost: 10.0,
                        move_cost_per_second: -1.0,
                    };
                    queue.set_weight_factor(&team, 1000.0);
                    queue.ask_at(queue.now + HOUR);
                    queue.ask_at(queue.now + DAY);
                }
                "touch" => queue.edit(&workload).held = false,
                "usage" => {
                    let (usage, waiting) = (queue.recent_usage(&team, DAY), queue.waiting_of(&team).len());
                    queue.edit(&workload).reason = format!("{usage:.0} {} {waiting}", queue.holding(&team));
                }
                "order" => ordered = true,
                _ => {}
            }
        }
        if ordered {
            queue.order_by_team(|_, team| team.weight as f64);
        }
    }

    fn load_state(&mut self, state: &[u8]) {
        self.told.push(String::from_utf8_lossy(state).into());
    }

    fn save_state(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.told).join(", ").into_bytes()
    }
}
