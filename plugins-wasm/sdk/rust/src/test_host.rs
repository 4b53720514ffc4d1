use std::collections::BTreeMap;

use crate::*;

/// Stands in for the scheduler in a plugin's unit tests, which need no Wasm.
///
/// Like the scheduler, it passes on only what the manifest lists, and caches scores until the plugin calls
/// [`invalidate`]. So a test shows a missing label or a missing `invalidate`. A [`QuotaKeeper`] needs none: call its
/// methods.
pub struct TestHost<P> {
    plugin: P,
    manifest: Manifest,
    placed: BTreeMap<u64, PlacedPod>,
    cache: BTreeMap<(Vec<u8>, Vec<u8>, u64), Verdict>,
}

impl<P: Scorer> TestHost<P> {
    /// Starts a plugin with a configuration, which may be empty. The error is the plugin's refusal of it.
    pub fn new(mut plugin: P, json: &str) -> Result<Self, String> {
        let mut manifest = plugin.manifest();
        server::configure(&mut plugin, json.as_bytes(), &mut manifest)?;
        Ok(Self { plugin, manifest, placed: BTreeMap::new(), cache: BTreeMap::new() })
    }

    /// Returns the verdict that the scheduler would act on.
    pub fn score(&mut self, pod: &Pod, node: &Node) -> Verdict {
        let (pod, node) = (self.pod_view(pod), self.node_view(node, pod));
        if self.manifest.uncacheable {
            self.cache.clear();
        }
        let cached = self.cache.entry((pod.encode(), node.encode(), EPOCH.get()));
        cached.or_insert_with(|| self.plugin.score(&pod, &node)).clone()
    }

    /// Returns the cards that the plugin names.
    pub fn assign(&mut self, pod: &Pod, node: &Node) -> Option<Vec<usize>>
    where
        P: Assigner,
    {
        let (pod, node) = (self.pod_view(pod), self.node_view(node, pod));
        self.plugin.assign(&pod, &node)
    }

    /// Tells the plugin of a pod, whose id must be new.
    pub fn place(&mut self, mut placed: PlacedPod) {
        placed.pod = self.pod_view(&placed.pod);
        placed.node.retain(|_| self.manifest.node_identity);
        self.tell(PodChanges { placed: vec![placed], removed: vec![] });
    }

    /// Tells the plugin that a placed pod is gone.
    pub fn remove(&mut self, id: u64) {
        self.tell(PodChanges { placed: vec![], removed: vec![id] });
    }

    fn tell(&mut self, changes: PodChanges) {
        if self.manifest.placed_pods {
            server::watch(&mut self.plugin, &mut self.placed, changes);
        }
    }

    fn pod_view(&self, pod: &Pod) -> Pod {
        let mut view = pod.clone();
        view.labels.retain(|pair| self.manifest.pod_labels.contains(&pair.key));
        view.annotations.retain(|pair| self.manifest.pod_annotations.contains(&pair.key));
        view.name.retain(|_| self.manifest.uncacheable);
        view.namespace.retain(|_| self.manifest.pod_namespace);
        view
    }

    fn node_view(&self, node: &Node, pod: &Pod) -> Node {
        let mut view = node.clone();
        view.labels.retain(|pair| self.manifest.node_labels.contains(&pair.key));
        view.annotations.retain(|pair| self.manifest.node_annotations.contains(&pair.key));
        if self.manifest.ignores_use {
            (view.used_cpu_milli, view.used_memory_bytes) = (0, 0);
            for card in &mut view.cards {
                (card.used_slots, card.used_memory_mib, card.used_cores) = (0, 0, 0);
            }
        }
        if !self.manifest.node_identity {
            view.name.clear();
            for card in &mut view.cards {
                if !pod.requests.iter().any(|r| r.use_ids.contains(&card.id) || r.avoid_ids.contains(&card.id)) {
                    card.id.clear();
                }
            }
        }
        view
    }
}
