//! Cheapest fills the nodes with the lowest price for a card first.
//!
//! A label gives a node's price for an hour. A free node scores 100, and one at `typicalPrice` for a card scores 50.
//! A node without a price scores 0.
//!
//! ```json
//! {"label": "example.com/hourly-price", "typicalPrice": 2}
//! ```

use inlay_sdk::{Json, Manifest, Node, Plugin, Pod, Scorer, Server, Verdict};

inlay_sdk::register!(Server::score(Cheapest::default()));

struct Cheapest {
    label: String,
    typical_price: f64,
}

impl Default for Cheapest {
    fn default() -> Self {
        Self { label: "example.com/hourly-price".into(), typical_price: 2.0 }
    }
}

impl Plugin for Cheapest {
    fn manifest(&self) -> Manifest {
        let node_labels = vec![self.label.clone()];
        Manifest { name: "cheapest".into(), node_labels, ignores_use: true, ..Manifest::default() }
    }

    fn configure(&mut self, config: &Json, manifest: &mut Manifest) -> Result<(), String> {
        for entry in config.settings(&["label", "typicalPrice"])? {
            match entry {
                ("label", Json::String(label)) if !label.is_empty() => self.label = label.clone(),
                ("typicalPrice", &Json::Number(price)) if price > 0.0 => self.typical_price = price,
                ("label", _) => return Err("label must be the key of a node's label".into()),
                (key, _) => return Err(format!("{key} must be a number above 0")),
            }
        }
        manifest.node_labels = vec![self.label.clone()];
        Ok(())
    }
}

impl Scorer for Cheapest {
    fn score(&mut self, pod: &Pod, node: &Node) -> Verdict {
        let Some(price) = node.label_as::<f64>(&self.label).filter(|price| *price >= 0.0) else {
            return Verdict::score(0);
        };
        // A pod that wants no card should not find a node of eight cards a bargain.
        let cards = if pod.requests.is_empty() { 1 } else { node.cards.len().max(1) };
        Verdict::score(100.0 / (1.0 + price / cards as f64 / self.typical_price))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use inlay_sdk::{Card, Pair, Request, TestHost};

    #[test]
    fn the_price_of_a_card_decides() {
        let mut host = TestHost::new(Cheapest::default(), r#"{"label": "price", "typicalPrice": 1}"#).unwrap();
        let pod = Pod { requests: vec![Request::default()], ..Pod::default() };
        for (price, cards, want) in
            [("0", 1, 100), ("8", 8, 50), ("3.0", 1, 25), ("NaN", 1, 0), ("-1", 1, 0), ("", 1, 0)]
        {
            let node = Node {
                labels: vec![Pair::new("price", price)],
                cards: vec![Card::default(); cards],
                ..Node::default()
            };
            assert_eq!(host.score(&pod, &node), Verdict::score(want), "{price}");
        }
    }

    #[test]
    fn wrong_settings_are_refused() {
        for (config, want) in [
            (r#"{"typicalPrice": 0}"#, "typicalPrice must be a number above 0"),
            (r#"{"typicalPrice": "2"}"#, "typicalPrice must be a number above 0"),
            (r#"{"label": ""}"#, "label must be the key of a node's label"),
            (r#"{"lable": "x"}"#, r#"unknown field "lable"; did you mean "label"?"#),
            ("[]", "the configuration must be an object of settings"),
        ] {
            assert_eq!(TestHost::new(Cheapest::default(), config).err().as_deref(), Some(want));
        }
    }
}
