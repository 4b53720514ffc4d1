//! This Inlay plugin prefers nodes with a higher rank label, and keeps pods off those with a negative one.

use inlay_sdk::{Manifest, Node, Plugin, Pod, Scorer, Server, Verdict};

const RANK_LABEL: &str = "example.com/rank";

inlay_sdk::register!(Server::score(Policy));

struct Policy;

impl Plugin for Policy {
    // A plugin is sent only the labels and annotations that its manifest lists.
    fn manifest(&self) -> Manifest {
        Manifest {
            name: "my-plugin".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            node_labels: vec![RANK_LABEL.into()],
            ..Manifest::default()
        }
    }
}

impl Scorer for Policy {
    // The same pod and node must get the same verdict, because the scheduler caches it.
    fn score(&mut self, _: &Pod, node: &Node) -> Verdict {
        let rank: i32 = node.label_as(RANK_LABEL).unwrap_or(0);
        if rank < 0 {
            return Verdict::refuse("NegativeRank");
        }
        Verdict::score(rank)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use inlay_sdk::{Pair, TestHost};

    #[test]
    fn the_rank_is_the_score() {
        let mut host = TestHost::new(Policy, "").unwrap();
        let mut verdict = |rank| {
            let node = Node { labels: vec![Pair::new(RANK_LABEL, rank)], ..Node::default() };
            host.score(&Pod::default(), &node)
        };
        assert_eq!(verdict("70"), Verdict::score(70));
        assert_eq!(verdict("-1"), Verdict::refuse("NegativeRank"));
        assert_eq!(verdict("junk"), Verdict::score(0));
    }
}
