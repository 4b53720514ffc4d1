use std::collections::BTreeMap;

use crate::*;

/// Answers the host's calls for one plugin. Give it to [`register!`].
pub struct Server {
    plugin: Roled,
    manifest: Manifest,
    nodes: Vec<Node>,
    placed: BTreeMap<u64, PlacedPod>,
}

enum Roled {
    Score(Box<dyn Scorer>),
    Device(Box<dyn Assigner>),
    Quota(Box<dyn QuotaKeeper>),
    Qos(Box<dyn Planner>),
    Queue(Box<dyn QueuePolicy>, Box<Queue>),
}

impl Roled {
    fn common(&mut self) -> &mut dyn Plugin {
        match self {
            Self::Score(plugin) => plugin.as_mut(),
            Self::Device(plugin) => plugin.as_mut(),
            Self::Quota(plugin) => plugin.as_mut(),
            Self::Qos(plugin) => plugin.as_mut(),
            Self::Queue(plugin, _) => plugin.as_mut(),
        }
    }

    fn scorer(&mut self) -> Result<&mut dyn Scorer, String> {
        match self {
            Self::Score(plugin) => Ok(plugin.as_mut()),
            Self::Device(plugin) => Ok(plugin.as_mut()),
            _ => Err("this plugin scores no nodes".into()),
        }
    }
}

impl Server {
    /// Serves the score role.
    pub fn score(plugin: impl Scorer + 'static) -> Self {
        Self::new(Role::Score, Roled::Score(Box::new(plugin)))
    }

    /// Serves the device role.
    pub fn device(plugin: impl Assigner + 'static) -> Self {
        Self::new(Role::Device, Roled::Device(Box::new(plugin)))
    }

    /// Serves the quota role.
    pub fn quota(plugin: impl QuotaKeeper + 'static) -> Self {
        Self::new(Role::Quota, Roled::Quota(Box::new(plugin)))
    }

    /// Serves the qos role.
    pub fn qos(plugin: impl Planner + 'static) -> Self {
        Self::new(Role::Qos, Roled::Qos(Box::new(plugin)))
    }

    /// Serves the queue role.
    pub fn queue(plugin: impl QueuePolicy + 'static) -> Self {
        Self::new(Role::Queue, Roled::Queue(Box::new(plugin), Box::default()))
    }

    fn new(role: Role, mut plugin: Roled) -> Self {
        let manifest = Manifest { roles: vec![role], ..plugin.common().manifest() };
        Self { plugin, manifest, nodes: Vec::new(), placed: BTreeMap::new() }
    }

    /// Answers one call.
    pub fn serve(&mut self, op: i32, request: &[u8]) -> Answer {
        let mut answer = Answer::default();
        if let Err(error) = self.dispatch(op, request, &mut answer) {
            answer.error = if error.is_empty() { "the configuration was refused".into() } else { error };
        }
        Answer { epoch: EPOCH.get(), ..answer }
    }

    fn dispatch(&mut self, op: i32, request: &[u8], answer: &mut Answer) -> Result<(), String> {
        match Op::from(op) {
            Op::Describe => answer.manifest = Some(self.manifest.clone()),
            Op::Configure => {
                configure(self.plugin.common(), &Configuration::decode(request)?.json, &mut self.manifest)?;
                answer.manifest = Some(self.manifest.clone());
            }
            Op::Score => {
                let query = self.receive(request)?;
                answer.scores = Some(self.scores(&query)?);
            }
            Op::Assign => {
                let query = self.receive(request)?;
                if let (Roled::Device(plugin), [slot]) = (&mut self.plugin, &query.slots[..]) {
                    let positions = plugin.assign(&query.pod, &self.nodes[*slot as usize]);
                    answer.assignment = positions.map(|p| Assignment { cards: p.iter().map(|&i| i as u32).collect() });
                }
                if answer.assignment.is_none() {
                    answer.scores = Some(self.scores(&query)?);
                }
            }
            Op::Mix => self.plugin.common().learn_mix(&Mix::decode(request)?.shapes),
            Op::Pods => watch(self.plugin.common(), &mut self.placed, PodChanges::decode(request)?),
            Op::Quota => match &mut self.plugin {
                Roled::Quota(plugin) => keep(plugin.as_mut(), QuotaQuery::decode(request)?, answer),
                _ => return Err("this plugin does not have the quota role".into()),
            },
            Op::Qos => match &mut self.plugin {
                Roled::Qos(plugin) => answer.plan = Some(plan(plugin.as_mut(), &QosQuery::decode(request)?)),
                _ => return Err("this plugin does not have the qos role".into()),
            },
            Op::Queue => match &mut self.plugin {
                Roled::Queue(plugin, queue) => {
                    answer.queue_plan = Some(queue.serve(plugin.as_mut(), QueueQuery::decode(request)?));
                }
                _ => return Err("this plugin does not have the queue role".into()),
            },
            Op::Unspecified => return Err(format!("unknown operation {op}")),
        }
        Ok(())
    }

    /// Decodes a query and stores the nodes that came with it.
    fn receive(&mut self, request: &[u8]) -> Result<Query, Malformed> {
        let mut query = Query::decode(request)?;
        for node in query.nodes.drain(..) {
            let slot = node.slot as usize;
            self.nodes.resize_with(self.nodes.len().max(slot + 1), Node::default);
            self.nodes[slot] = node;
        }
        Ok(query)
    }

    fn scores(&mut self, query: &Query) -> Result<Scores, String> {
        let (plugin, mut scores, mut numbers) = (self.plugin.scorer()?, Scores::default(), BTreeMap::new());
        for &slot in &query.slots {
            let verdict = plugin.score(&query.pod, &self.nodes[slot as usize]);
            scores.values.push(verdict.value().unwrap_or_default());
            scores.refusals.push(match verdict.0 {
                Ok(_) => 0,
                Err(reason) => *numbers.entry(reason).or_insert_with_key(|reason| {
                    scores.reasons.push(reason.to_string());
                    scores.reasons.len() as u32
                }),
            });
        }
        Ok(scores)
    }
}

pub(crate) fn configure(plugin: &mut dyn Plugin, json: &[u8], manifest: &mut Manifest) -> Result<(), String> {
    let config = if json.is_empty() { Json::Null } else { Json::parse(json)? };
    plugin.configure(&config, manifest)
}

pub(crate) fn watch(plugin: &mut dyn Plugin, placed: &mut BTreeMap<u64, PlacedPod>, changes: PodChanges) {
    for pod in changes.removed.iter().filter_map(|id| placed.remove(id)) {
        plugin.pod_removed(&pod);
    }
    for pod in changes.placed {
        plugin.pod_placed(&pod);
        placed.insert(pod.id, pod);
    }
}

pub(crate) fn plan(plugin: &mut dyn Planner, query: &QosQuery) -> QosPlan {
    let mut plan = plugin.plan(query);
    if plan.statuses.is_empty() {
        plan.statuses = vec![RuleStatus::Undecided; query.rules.len()];
    }
    plan
}

fn keep(plugin: &mut dyn QuotaKeeper, query: QuotaQuery, answer: &mut Answer) {
    if let Some(changes) = query.changes {
        plugin.update(changes);
    }
    answer.admissions = query.claims.iter().map(|claim| plugin.admit(claim)).collect();
    if query.claims.len() > 1 && !query.claims[0].quiet {
        answer.claim_ranks = query.claims.iter().map(|claim| plugin.rank(claim)).collect();
    }
    answer.unbounded = query.claims.first().is_some_and(|claim| plugin.unbounded(&claim.pod.quota));
    answer.victims = query.eviction.map(|eviction| plugin.victims(&eviction));
    if query.report {
        answer.statuses = plugin.report();
    }
}
