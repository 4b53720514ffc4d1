//! This Inlay plugin gives each container the cards that it fills best. It replaces the built-in device plugin.

use inlay_sdk::{Assigner, Card, Manifest, Node, Plugin, Pod, Scorer, Server, Verdict};

inlay_sdk::register!(Server::device(Policy));

struct Policy;

fn fullness(card: &Card) -> f64 {
    100.0 * card.used_memory_mib as f64 / card.memory_mib.max(1) as f64
}

impl Plugin for Policy {
    // A plugin is sent only the labels and annotations that its manifest lists. `claims` says that it places DRA
    // claims too, which `pick` knows how to.
    fn manifest(&self) -> Manifest {
        let version = env!("CARGO_PKG_VERSION").into();
        Manifest { name: "my-plugin".into(), version, claims: true, ..Manifest::default() }
    }
}

impl Assigner for Policy {
    fn assign(&mut self, pod: &Pod, node: &Node) -> Option<Vec<usize>> {
        inlay_sdk::pick(pod, node, |request, card| fullness(&card.with(request)))
    }
}

impl Scorer for Policy {
    // It must refuse every node on which assign would find no cards.
    fn score(&mut self, pod: &Pod, node: &Node) -> Verdict {
        let Some(cards) = self.assign(pod, node) else {
            return Verdict::refuse("NoCardFits");
        };
        Verdict::score(cards.iter().map(|&i| fullness(&node.cards[i]) / cards.len() as f64).sum::<f64>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use inlay_sdk::{Request, TestHost};

    #[test]
    fn the_fullest_card_with_room_is_taken() {
        let idle = Card { vendor: "NVIDIA".into(), slots: 10, memory_mib: 10_000, ..Card::default() };
        let cards = [0, 9000, 5000].map(|used_memory_mib| Card { used_memory_mib, ..idle.clone() });
        let node = Node { cards: cards.into(), ..Node::default() };
        let request = Request { vendor: "NVIDIA".into(), count: 1, memory_mib: 2000, ..Request::default() };
        let pod = Pod { requests: vec![request], ..Pod::default() };
        let mut host = TestHost::new(Policy, "").unwrap();
        assert_eq!(host.assign(&pod, &node), Some(vec![2]));
        assert_eq!(host.score(&pod, &node), Verdict::score(50));
    }
}
