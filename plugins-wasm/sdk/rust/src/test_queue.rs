use std::collections::BTreeMap;

use crate::*;

/// Stands in for the scheduler in a [`QueuePolicy`]'s unit tests, which need no Wasm.
///
/// Like the scheduler, it passes on only what the manifest lists. It schedules nothing: the test says what starts and
/// ends, and then calls [`decide`](Self::decide).
pub struct QueueTestHost<P> {
    /// Goes with each call, and starts at a midnight.
    pub now: i64,
    /// Goes with each call.
    pub gpu_milli: i64,
    /// The time that the last plan asked for, or 0.
    pub ask_at: i64,

    plugin: P,
    manifest: Manifest,
    queue: Queue,
    pending: QueueQuery,
    workloads: BTreeMap<u64, Workload>,
    factors: BTreeMap<String, f64>,
}

impl<P: QueuePolicy> QueueTestHost<P> {
    /// Starts a policy with a configuration, which may be empty. The error is the policy's refusal of it.
    pub fn new(mut plugin: P, json: &str) -> Result<Self, String> {
        let mut manifest = plugin.manifest();
        server::configure(&mut plugin, json.as_bytes(), &mut manifest)?;
        let (queue, pending, workloads, factors) = Default::default();
        Ok(Self { now: 20_000 * DAY, gpu_milli: 0, ask_at: 0, plugin, manifest, queue, pending, workloads, factors })
    }

    /// Adds or changes a team.
    pub fn set_team(&mut self, mut team: Team) {
        if team.weight_factor == 0.0 {
            team.weight_factor = 1.0;
        }
        self.factors.insert(team.name.clone(), team.weight_factor);
        self.pending.teams.retain(|other| other.name != team.name);
        self.pending.teams.push(team);
    }

    /// Removes a team.
    pub fn remove_team(&mut self, name: &str) {
        self.factors.remove(name);
        self.pending.teams.retain(|team| team.name != name);
        self.pending.removed_teams.push(name.into());
    }

    /// Adds or changes a workload, and adds its team if that is new. Without an `arrival` it arrives now. Without a
    /// `start` or an `obstacle` it is untried. Without a `decision` it is ordered by priority and arrival.
    pub fn set(&mut self, mut workload: Workload) {
        workload.labels.retain(|pair| self.manifest.pod_labels.contains(&pair.key));
        workload.annotations.retain(|pair| self.manifest.pod_annotations.contains(&pair.key));
        workload.namespace.retain(|_| self.manifest.pod_namespace);
        if !self.factors.contains_key(&workload.team) {
            self.set_team(Team { name: workload.team.clone(), ..Team::default() });
        }
        if workload.arrival == 0 {
            workload.arrival = self.workloads.get(&workload.id).map_or(self.now, |known| known.arrival);
        }
        if !workload.runs() && !workload.waits() {
            workload.obstacle = Obstacle::Untried;
        }
        let (tier, key) = (workload.priority.into(), workload.arrival as f64);
        workload.decision.get_or_insert(Decision { tier, victim_tier: tier, key, ..Decision::default() }).id =
            workload.id;
        self.pending.workloads.retain(|other| other.id != workload.id);
        self.pending.workloads.push(workload.clone());
        self.workloads.insert(workload.id, workload);
    }

    /// Removes a workload.
    pub fn end(&mut self, id: u64, evicted: bool) {
        let seconds = self.workloads.remove(&id).filter(Workload::runs).map_or(0, |workload| self.now - workload.start);
        self.pending.workloads.retain(|workload| workload.id != id);
        self.pending.endings.push(Ending { id, seconds, evicted });
    }

    /// Sends what has changed since the last call, and returns the decisions that came back.
    pub fn decide(&mut self) -> Vec<Decision> {
        self.call().decisions
    }

    /// Decides, and returns the policy's state.
    pub fn save_state(&mut self) -> Vec<u8> {
        self.pending.save = true;
        self.call().state
    }

    /// Sends a state with the next call, which should be the first.
    pub fn load_state(&mut self, state: &[u8]) {
        self.pending.state = state.into();
    }

    fn call(&mut self) -> QueuePlan {
        let query = QueueQuery { now: self.now, gpu_milli: self.gpu_milli, ..std::mem::take(&mut self.pending) };
        let plan = self.queue.serve(&mut self.plugin, query);
        self.ask_at = plan.ask_at;
        for decision in &plan.decisions {
            self.workloads.entry(decision.id).and_modify(|workload| workload.decision = Some(decision.clone()));
        }
        self.factors.extend(plan.teams.iter().map(|team| (team.name.clone(), team.weight_factor)));
        plan
    }

    /// The decision that the scheduler would act on. It panics for an unknown workload.
    pub fn decision(&self, id: u64) -> &Decision {
        self.workloads.get(&id).and_then(|workload| workload.decision.as_ref()).expect("no workload has this id")
    }

    /// The weight factor that the scheduler would give a team, or 0 for an unknown one.
    pub fn weight_factor(&self, team: &str) -> f64 {
        self.factors.get(team).copied().unwrap_or_default()
    }

    /// The ids of the waiting workloads that are not held, in the order in which they would be tried.
    pub fn order(&self) -> Vec<u64> {
        let waiting = self.workloads.values().filter(|workload| workload.waits());
        let mut line: Vec<_> = waiting.map(|workload| self.decision(workload.id)).filter(|d| !d.held).collect();
        line.sort_by(|a, b| b.tier.cmp(&a.tier).then(a.key.total_cmp(&b.key)));
        line.iter().map(|decision| decision.id).collect()
    }
}
