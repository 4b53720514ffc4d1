use std::collections::BTreeMap;

use crate::{Card, Grant, Link, Node, Pod, Request};

impl Request {
    fn grant_on(&self, card: &Card) -> Option<&Grant> {
        self.grants.iter().find(|grant| grant.variant == card.variant)
    }

    /// The MiB that the request takes of a card.
    pub fn memory_on(&self, card: &Card) -> i64 {
        if let Some(grant) = self.grant_on(card) {
            return grant.memory_mib;
        }
        if self.memory_mib > 0 { self.memory_mib } else { card.memory_mib * i64::from(self.memory_percent) / 100 }
    }

    /// The cores that the request takes of a card, in that card's units.
    pub fn cores_on(&self, card: &Card) -> i32 {
        if let Some(grant) = self.grant_on(card) {
            return grant.cores;
        }
        let cores = i64::from(card.full_cores) * i64::from(self.core_percent) / 100;
        if self.core_percent == 0 { 0 } else { cores.max(1) as i32 }
    }

    /// Whether the request is for all of a card's memory and cores, whatever the card.
    pub fn whole(&self) -> bool {
        self.memory_mib == 0 && self.memory_percent == 100 && self.core_percent == 100
    }

    /// Whether a card can take the request. Naming one that cannot is a fault.
    pub fn fits(&self, card: &Card) -> bool {
        let (exclusive, part_of_cores) = match self.grant_on(card) {
            Some(grant) => (grant.cores == card.cores, grant.cores != 0 && grant.cores != card.cores),
            None => (self.core_percent == 100 && card.cores == card.full_cores, self.core_percent % 100 != 0),
        };
        let share = self.memory_on(card) < card.memory_mib || part_of_cores;
        card.vendor == self.vendor
            && card.unavailable.is_empty()
            && (self.grant_on(card).is_some() || card.variant == 0 && !self.claimed)
            && (!card.whole_only || card.variant != 0 || self.whole())
            && !(share && card.share_alone && self.count > 1)
            && !(share && self.cores_on(card) < card.min_cores)
            && card.used_slots < card.slots
            && card.used_memory_mib + self.memory_on(card) <= card.memory_mib
            && card.used_cores + self.cores_on(card) <= card.cores
            && (card.cores == 0 || card.used_cores < card.cores)
            && (card.used_slots == 0 || !exclusive)
            && self.allows(card)
    }

    fn allows(&self, card: &Card) -> bool {
        let in_model = |part: &String| card.model.to_lowercase().contains(part);
        (self.use_models.is_empty() || self.use_models.iter().any(in_model))
            && !self.avoid_models.iter().any(in_model)
            && (self.use_ids.is_empty() || self.use_ids.contains(&card.id))
            && !self.avoid_ids.contains(&card.id)
            && (self.modes.is_empty() || self.modes.contains(&card.mode))
    }
}

impl Card {
    /// Returns a copy of the card that also holds the request.
    pub fn with(&self, request: &Request) -> Card {
        Card {
            used_slots: self.used_slots + 1,
            used_memory_mib: self.used_memory_mib + request.memory_on(self),
            used_cores: self.used_cores + request.cores_on(self),
            ..self.clone()
        }
    }
}

impl Node {
    /// How the cards at two different positions are connected.
    pub fn link(&self, i: usize, j: usize) -> Link {
        let (a, b) = (&self.cards[i], &self.cards[j]);
        match a.links.get(j).map(|&link| Link::from(i32::from(link))) {
            Some(link) if link > Link::Numa => link,
            _ if a.numa == b.numa => Link::Numa,
            _ => Link::System,
        }
    }
}

/// Returns an answer for [`Assigner::assign`](crate::Assigner::assign) that the host accepts, or `None`.
///
/// Each request in turn gets the cards that rank highest among those that can take it; `rank` sees a card with the
/// pod's earlier requests on it. It never goes back on a choice, so it may miss a fit for a pod with several requests.
pub fn pick(pod: &Pod, node: &Node, mut rank: impl FnMut(&Request, &Card) -> f64) -> Option<Vec<usize>> {
    let mut cards: Vec<_> = node.cards.iter().map(std::borrow::Cow::Borrowed).collect();
    let (mut picked, mut taken) = (Vec::new(), BTreeMap::new());
    for request in &pod.requests {
        let (count, taken) = (request.count as usize, taken.entry(&request.vendor).or_insert(0));
        let affordable = |card: &Card| {
            let total = *taken + i64::from(request.count) * request.memory_on(card);
            pod.budgets.iter().all(|budget| budget.vendor != request.vendor || total <= budget.memory_mib)
        };
        let open = (0..cards.len()).filter(|&i| request.fits(&cards[i]) && affordable(&cards[i]));
        let mut open: Vec<_> = open.map(|i| (i, rank(request, &cards[i]))).collect();
        open.sort_by(|a, b| b.1.total_cmp(&a.1));
        if request.same_numa {
            let mut numas = open.iter().map(|&(i, _)| cards[i].numa);
            let numa = numas.find(|&numa| open.iter().filter(|&&(i, _)| cards[i].numa == numa).count() >= count)?;
            open.retain(|&(i, _)| cards[i].numa == numa);
        }
        for &(i, _) in open.get(..count)? {
            picked.push(i);
            *taken += request.memory_on(&cards[i]);
            if !request.transient {
                cards[i] = std::borrow::Cow::Owned(cards[i].with(request));
            }
        }
    }
    Some(picked)
}
