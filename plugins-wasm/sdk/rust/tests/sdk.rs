use inlay_sdk::*;

#[test]
fn json_is_read_as_its_standard_says() {
    let parsed = Json::parse(r#" {"a": [1, -2.5e1, true, null], "\u00e9\ud83d\ude00\n\"é": {}} "#.as_bytes());
    let list = vec![Json::Number(1.0), Json::Number(-25.0), Json::Bool(true), Json::Null];
    let entries = vec![("a".into(), Json::Array(list)), ("é😀\n\"é".into(), Json::Object(vec![]))];
    assert_eq!(parsed, Ok(Json::Object(entries)));
    for bad in [
        "",
        "[1,]",
        "[,1]",
        "{\"a\" 1}",
        "01",
        "1.",
        "+1",
        "1e999",
        "\"\\x\"",
        "\"\n\"",
        "nul",
        "1 2",
        &"[".repeat(1 << 20),
    ] {
        assert!(Json::parse(bad.as_bytes()).is_err(), "{bad:.20}");
    }
}

#[test]
fn an_unknown_setting_gets_the_nearest_key() {
    for (key, want) in [
        ("lable", r#"did you mean "label"?"#),
        ("labelz", r#"did you mean "label"?"#),
        ("Labels", r#"did you mean "labels"?"#),
        ("max_price", r#"did you mean "maxPrice"?"#),
        ("mxPrce", r#"did you mean "maxPrice"?"#),
        ("price", "the fields are label, labels, maxPrice"),
        ("", "the fields are label, labels, maxPrice"),
    ] {
        let config = Json::Object(vec![("label".into(), Json::Null), (key.into(), Json::Null)]);
        let refusal = config.settings(&["label", "labels", "maxPrice"]).err();
        assert_eq!(refusal, Some(format!("unknown field {key:?}; {want}")));
    }
    assert_eq!(Json::Null.settings(&["label"]).map(Iterator::count), Ok(0));
}

#[test]
fn no_damage_to_a_message_or_to_json_causes_a_panic() {
    let node = Node { slot: 300, cards: vec![Card { numa: -1, links: vec![3], ..Card::default() }], ..Node::default() };
    let query = Query { nodes: vec![node], slots: vec![300, 1], pod: Pod { name: "é".into(), ..Pod::default() } };
    assert_eq!(Query::decode(&query.encode()), Ok(query.clone()));
    let mut refused = 0;
    for whole in [query.encode(), r#"{"é\u00e9":[-1.5e3,null]}"#.into()] {
        for (at, byte) in (0..whole.len()).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
            let mut damaged = whole.clone();
            damaged[at] = byte;
            for input in [&damaged[..], &damaged[..=at]] {
                refused += usize::from(Query::decode(input).is_err() & Json::parse(input).is_err());
            }
        }
    }
    assert!(refused > 1000);
}

/// It counts pods, but never calls invalidate.
struct Forgetful(i32);

impl Plugin for Forgetful {
    fn manifest(&self) -> Manifest {
        Manifest { node_labels: vec!["listed".into()], placed_pods: true, ignores_use: true, ..Manifest::default() }
    }

    fn pod_placed(&mut self, _: &PlacedPod) {
        self.0 += 1;
    }
}

impl Scorer for Forgetful {
    fn score(&mut self, _: &Pod, node: &Node) -> Verdict {
        let labels: i32 = ["listed", "unlisted"].iter().filter_map(|key| node.label_as::<i32>(key)).sum();
        let used = node.used_cpu_milli as i32 + node.cards[0].used_cores;
        Verdict::score(self.0 + labels + used + node.name.len() as i32)
    }
}

#[test]
fn the_test_host_hides_and_caches_as_the_scheduler_does() {
    let (mut host, pod) = (TestHost::new(Forgetful(0), "").unwrap(), Pod::default());
    let labels = vec![Pair::new("listed", "10"), Pair::new("unlisted", "200")];
    let cards = vec![Card { used_cores: 50, ..Card::default() }];
    let node = Node { name: "hidden".into(), labels, cards, used_cpu_milli: 1000, ..Node::default() };
    assert_eq!(host.score(&pod, &node), Verdict::score(10));
    host.place(PlacedPod::default());
    assert_eq!(host.score(&pod, &node), Verdict::score(10));
    invalidate();
    assert_eq!(host.score(&pod, &node), Verdict::score(11));
    assert!(TestHost::new(Forgetful(0), "{}").is_err());
}

/// It holds each workload that has a label for an hour, and counts the endings.
struct Patient(u8);

impl Plugin for Patient {
    fn manifest(&self) -> Manifest {
        Manifest { pod_labels: vec!["listed".into()], ..Manifest::default() }
    }
}

impl QueuePolicy for Patient {
    fn decide(&mut self, queue: &mut Queue) {
        self.0 += queue.ended.iter().filter(|(_, ending)| ending.seconds == HOUR).count() as u8;
        for workload in queue.waiting() {
            let held = !workload.labels.is_empty() && queue.now < workload.arrival + HOUR;
            queue.edit(&workload).held = held;
            if held {
                queue.ask_at(workload.arrival + HOUR);
                queue.set_weight_factor(&queue.team(&workload.team), 0.5);
            }
        }
    }

    fn load_state(&mut self, state: &[u8]) {
        self.0 = state[0];
    }

    fn save_state(&mut self) -> Vec<u8> {
        vec![self.0]
    }
}

#[test]
fn the_queue_test_host_hides_labels_and_carries_time_and_state() {
    let mut host = QueueTestHost::new(Patient(0), "").unwrap();
    host.load_state(&[5]);
    for (id, key) in [(1, "listed"), (2, "unlisted")] {
        host.set(Workload { id, team: key.into(), labels: vec![Pair::new(key, "")], ..Workload::default() });
    }
    host.set(Workload { id: 3, start: host.now, ..Workload::default() });
    assert_eq!(host.decide().len(), 1);
    assert_eq!((host.order(), host.ask_at), (vec![2], host.now + HOUR));
    assert_eq!((host.weight_factor("listed"), host.weight_factor("unlisted")), (0.5, 1.0));
    host.now = host.ask_at;
    host.end(3, false);
    assert_eq!(host.save_state(), [6]);
    assert_eq!((host.order(), host.ask_at), (vec![1, 2], 0));
}
