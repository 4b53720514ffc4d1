//! The queue role's view of the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use crate::usage::Meter;
use crate::*;

/// Every team and workload of the cluster, and what has happened to them since the last call.
///
/// Times are in seconds since 1970. Records are handed out as `Rc`s, so that a loop over them may edit the queue.
#[derive(Default)]
pub struct Queue {
    /// The only clock that a plugin has.
    pub now: i64,
    /// What all nodes offer, in thousandths of a card.
    pub gpu_milli: i64,
    /// The workloads that are gone.
    pub ended: Vec<(Rc<Workload>, Ending)>,
    /// The names of the teams that are gone.
    pub removed_teams: Vec<String>,
    /// Further changes follow before anything is scheduled.
    pub more: bool,

    changed: Vec<Rc<Workload>>,
    changed_teams: Vec<String>,
    workloads: BTreeMap<u64, (Rc<Workload>, Decision)>,
    teams: BTreeMap<String, TeamEntry>,
    /// What the host has, for each decision and weight factor that may differ from that.
    edits: BTreeMap<u64, Decision>,
    edited_teams: BTreeMap<String, f64>,
    ask_at: i64,
    /// Takes the edits of a workload that has ended.
    discarded: Decision,
}

#[derive(Default)]
struct TeamEntry {
    record: Rc<Team>,
    removed: bool,
    members: usize,
    waiting: BTreeSet<u64>,
    meter: Meter,
    /// What `order_by_team` gave its workloads.
    key: Option<f64>,
}

impl Workload {
    /// Whether it has pods that need a node.
    pub fn waits(&self) -> bool {
        self.obstacle != Obstacle::Unspecified
    }

    /// Whether it has started. A group that has lost a member both runs and waits.
    pub fn runs(&self) -> bool {
        self.start != 0
    }
}

impl Decision {
    /// What may be spent on moves for a workload that has waited for so long.
    pub fn move_budget_after(&self, seconds: i64) -> f64 {
        self.move_budget + self.move_budget_per_second * seconds.max(0) as f64
    }

    /// What it costs to move a workload that has run for so long, or 0 if it is not to be moved.
    pub fn move_cost_after(&self, seconds: i64) -> f64 {
        self.move_cost + self.move_cost_per_second * seconds.max(0) as f64
    }
}

impl Queue {
    /// The workloads that are new or have changed. Earlier edits of their decisions are undone.
    pub fn changed(&self) -> Vec<Rc<Workload>> {
        self.changed.clone()
    }

    /// The teams that are new or have changed. Their weight factors are the built-in policy's again.
    pub fn changed_teams(&self) -> Vec<Rc<Team>> {
        self.changed_teams.iter().map(|name| self.team(name)).collect()
    }

    /// The workload with an id.
    pub fn workload(&self, id: u64) -> Option<Rc<Workload>> {
        self.workloads.get(&id).map(|(workload, _)| workload.clone())
    }

    /// All workloads.
    pub fn workloads(&self) -> Vec<Rc<Workload>> {
        self.workloads.values().map(|(workload, _)| workload.clone()).collect()
    }

    /// The workloads that wait.
    pub fn waiting(&self) -> Vec<Rc<Workload>> {
        self.teams.values().flat_map(|team| &team.waiting).filter_map(|&id| self.workload(id)).collect()
    }

    /// A team's waiting workloads.
    pub fn waiting_of(&self, team: &Team) -> Vec<Rc<Workload>> {
        self.teams.get(&team.name).iter().flat_map(|team| &team.waiting).filter_map(|&id| self.workload(id)).collect()
    }

    /// The team with a name. For one that it has not been told of, only `name` is set.
    pub fn team(&self, name: &str) -> Rc<Team> {
        let unknown = || Rc::new(Team { name: name.into(), ..Team::default() });
        self.teams.get(name).map_or_else(unknown, |team| team.record.clone())
    }

    /// All teams.
    pub fn teams(&self) -> Vec<Rc<Team>> {
        self.teams.values().filter(|team| !team.removed).map(|team| team.record.clone()).collect()
    }

    /// A workload's decision as it stands, unless it has ended. The record's own `decision` stays the built-in policy's.
    pub fn decision(&self, workload: &Workload) -> Option<&Decision> {
        self.workloads.get(&workload.id).map(|(_, decision)| decision)
    }

    /// Returns a workload's decision, to be changed. The host is told only if it differs at the end of the call.
    pub fn edit(&mut self, workload: &Workload) -> &mut Decision {
        let Some((_, decision)) = self.workloads.get_mut(&workload.id) else { return &mut self.discarded };
        self.edits.entry(workload.id).or_insert_with(|| decision.clone());
        decision
    }

    /// Asks for a call at a time, even if nothing changes. Only the earliest time that is still to come is kept.
    pub fn ask_at(&mut self, time: i64) {
        let time = time.max(self.now + 1);
        if self.ask_at == 0 || time < self.ask_at {
            self.ask_at = time;
        }
    }

    /// Multiplies a quota's weights, by which the quota role divides what lies above the guarantees. It holds until the
    /// team is next among the changed. The factor is cut to the range from 0.01 to 100.
    pub fn set_weight_factor(&mut self, team: &Team, factor: f64) {
        if let Some(entry) = self.teams.get_mut(&team.name).filter(|entry| !entry.removed) {
            self.edited_teams.entry(team.name.clone()).or_insert(entry.record.weight_factor);
            Rc::make_mut(&mut entry.record).weight_factor = factor.clamp(0.01, 100.0);
        }
    }

    /// The card-seconds that a team's own workloads have held up to now. What was used `half_life` seconds ago counts half.
    pub fn recent_usage(&self, team: &Team, half_life: i64) -> f64 {
        let entry = self.teams.get(&team.name).filter(|_| half_life > 0);
        entry.map_or(0.0, |entry| entry.meter.recent(&entry.record.usage, self.now, half_life))
    }

    /// The thousandths of a card that a team's own running workloads hold.
    pub fn holding(&self, team: &Team) -> i64 {
        self.teams.get(&team.name).map_or(0, |entry| entry.meter.gpu_milli)
    }

    /// Serves first the team with the lowest rank, and each team's workloads as they arrived. It sets only keys, so a
    /// higher tier still goes first. Call it in every `decide`: it edits only what has changed or has been overtaken.
    pub fn order_by_team(&mut self, mut rank: impl FnMut(&Queue, &Team) -> f64) {
        let waiting = self.teams.values().filter(|team| !team.waiting.is_empty());
        let mut line: Vec<_> = waiting.map(|team| (rank(self, &team.record), team.record.clone(), team.key)).collect();
        // The sort is stable, so equal ranks go by name.
        line.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut below = 0.0;
        for (i, (_, team, key)) in line.iter().enumerate() {
            let above = line.get(i + 1).and_then(|next| next.2).filter(|&key| key > below).unwrap_or(f64::INFINITY);
            let fits = |key: &f64| below < *key && *key < above;
            let chosen = key.filter(fits).or(Some((below + above) / 2.0).filter(fits)).unwrap_or(below + 1024.0);
            if *key != Some(chosen) {
                self.team_entry(&team.name).key = Some(chosen);
                self.waiting_of(team).iter().for_each(|workload| self.edit(workload).key = chosen);
            }
            below = chosen;
        }
        for workload in self.changed().iter().filter(|workload| workload.waits()) {
            self.edit(workload).key = self.team_entry(&workload.team).key.unwrap_or_default();
        }
    }

    /// Applies a query, lets the policy decide, and returns what differs from what the host has.
    pub(crate) fn serve(&mut self, policy: &mut dyn QueuePolicy, query: QueueQuery) -> QueuePlan {
        let save = query.save;
        if !query.state.is_empty() {
            policy.load_state(&query.state);
        }
        self.receive(query);
        policy.decide(self);
        let mut plan = QueuePlan { ask_at: self.ask_at, ..QueuePlan::default() };
        for (id, before) in std::mem::take(&mut self.edits) {
            plan.decisions.extend(Some(Decision { id, ..self.workloads[&id].1.clone() }).filter(|now| *now != before));
        }
        for (name, before) in std::mem::take(&mut self.edited_teams) {
            let weight_factor = self.teams[&name].record.weight_factor;
            plan.teams.extend((weight_factor != before).then_some(TeamDecision { name, weight_factor }));
        }
        if save {
            plan.state = policy.save_state();
        }
        plan
    }

    fn receive(&mut self, query: QueueQuery) {
        (self.now, self.gpu_milli, self.more) = (query.now, query.gpu_milli, query.more);
        if self.ask_at <= self.now {
            self.ask_at = 0;
        }
        for name in &query.removed_teams {
            self.team_entry(name).removed = true;
            self.forget_if_gone(name);
        }
        self.removed_teams = query.removed_teams;
        self.changed_teams = query.teams.into_iter().map(|team| self.store_team(team)).collect();
        self.ended = query.endings.into_iter().filter_map(|ending| Some((self.remove(ending.id)?, ending))).collect();
        self.changed = query.workloads.into_iter().map(|workload| self.store(workload)).collect();
    }

    fn team_entry(&mut self, name: &str) -> &mut TeamEntry {
        if !self.teams.contains_key(name) {
            let record = Rc::new(Team { name: name.into(), weight_factor: 1.0, ..Team::default() });
            self.teams.insert(name.into(), TeamEntry { record, ..TeamEntry::default() });
        }
        self.teams.get_mut(name).expect("it has just been added")
    }

    /// A removed team stays until its last workload has left.
    fn forget_if_gone(&mut self, name: &str) {
        if self.teams.get(name).is_some_and(|team| team.removed && team.members == 0) {
            self.teams.remove(name);
        }
    }

    fn store_team(&mut self, mut team: Team) -> String {
        let (now, name) = (self.now, team.name.clone());
        let entry = self.team_entry(&name);
        let known = std::mem::take(&mut Rc::make_mut(&mut entry.record).usage);
        team.usage = entry.meter.merge(known, team.usage, now);
        (entry.record, entry.removed) = (Rc::new(team), false);
        name
    }

    fn store(&mut self, workload: Workload) -> Rc<Workload> {
        let (now, id, workload) = (self.now, workload.id, Rc::new(workload));
        // It is counted first, so that its team outlasts the removal of its last record.
        self.team_entry(&workload.team).members += 1;
        self.remove(id);
        let team = self.team_entry(&workload.team);
        if workload.runs() {
            team.meter.hold(workload.gpu_milli, now);
        }
        if workload.waits() {
            team.waiting.insert(id);
        }
        let decision = Decision { id, ..workload.decision.clone().unwrap_or_default() };
        self.workloads.insert(id, (workload.clone(), decision));
        workload
    }

    fn remove(&mut self, id: u64) -> Option<Rc<Workload>> {
        let (now, (workload, _)) = (self.now, self.workloads.remove(&id)?);
        let team = self.team_entry(&workload.team);
        team.members -= 1;
        team.waiting.remove(&id);
        if workload.runs() {
            team.meter.hold(-workload.gpu_milli, now);
        }
        self.forget_if_gone(&workload.team);
        Some(workload)
    }
}
