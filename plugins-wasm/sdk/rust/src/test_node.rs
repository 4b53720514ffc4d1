use crate::*;

/// Stands in for the agent in a [`Planner`]'s unit tests, which need no Wasm.
///
/// Like the agent, it passes on only what the manifest lists, and hands each plan's `state` and `under_pressure` back with
/// the next query.
pub struct TestNode<P> {
    plugin: P,
    manifest: Manifest,
    last: QosPlan,
}

impl<P: Planner> TestNode<P> {
    /// Starts a plugin with a configuration, which may be empty. The error is the plugin's refusal of it.
    pub fn new(mut plugin: P, json: &str) -> Result<Self, String> {
        let mut manifest = plugin.manifest();
        server::configure(&mut plugin, json.as_bytes(), &mut manifest)?;
        Ok(Self { plugin, manifest, last: QosPlan::default() })
    }

    /// Returns the plan for one sample.
    pub fn plan(&mut self, query: &QosQuery) -> QosPlan {
        let mut view =
            QosQuery { state: self.last.state.clone(), under_pressure: self.last.under_pressure, ..query.clone() };
        view.labels.retain(|pair| self.manifest.node_labels.contains(&pair.key));
        view.annotations.retain(|pair| self.manifest.node_annotations.contains(&pair.key));
        for pod in &mut view.pods {
            pod.labels.retain(|pair| self.manifest.pod_labels.contains(&pair.key));
            pod.annotations.retain(|pair| self.manifest.pod_annotations.contains(&pair.key));
            pod.namespace.retain(|_| self.manifest.pod_namespace);
        }
        self.last = server::plan(&mut self.plugin, &view);
        self.last.clone()
    }
}
