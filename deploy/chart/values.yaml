# With these defaults Inlay uses only labelled nodes, for pods that name it. docs/migrating.md has the order in
# which to turn the rest on, and ../whole-cluster.yaml turns it on at once.

image:
  repository: localhost/inlay
  # Empty means the chart's appVersion. A digest, as sha256:..., wins over the tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace.
  pullSecrets: []

# The nodes that get the agent, and whose cards the scheduler hands out, as KEY=VALUE[,KEY=VALUE]. Empty means all.
nodeSelector: inlay.dev/enabled=true

schedulerName: inlay
# Further names to serve, such as hami-scheduler. Add one only after that scheduler has stopped.
schedulerAliases: []

# The text of HAMi's device configuration, for all three components: --set-file hamiConfig=device-config.yaml
hamiConfig: ""

# Namespaces that may use the system quota, and in which an outage of the manager refuses nothing. Kubernetes' own and
# the release's always count.
systemNamespaces: []

# Let only schedulers write a pod's or a claim's allocation, or move a running pod to another quota. This holds for every pod.
protectAllocations: true

quota:
  # Write the status of ElasticQuotas, and the quotas of profiles. Leave it off while Koordinator does.
  status: false
  # Whether a quota under its min takes back what it has lent: "off", "preview" or "on". Use preview while
  # Koordinator's scheduler enforces the same quotas.
  reclaim: "on"
  # Koordinator's gates, such as {MultiQuotaTree: true}.
  featureGates: {}

queue:
  # Who runs next: fair, fifo (strictly in order) or greedy (in order, passing over what does not fit).
  policy: fair
  # The most pods moved in a minute to gather free cards; 0 for none. With null it is 20 if quota.reclaim is on, and else 0.
  moveRate: null

webhooks:
  # Give pods that want cards to Inlay, as HAMi's webhook does.
  pods: false
  # Check ElasticQuotas and their pods, as Koordinator's does.
  quota: false
  # Check Jobs, Deployments, RayJobs and RayServices, as Kaiwo's does.
  workloads: false
  # Check NodeQOS, PodQOS and AvoidanceAction objects, as Crane's does.
  qos: false
  # Hold a resize of one of Inlay's pods to its quota. With quota above, that of any pod.
  resize: true
  # Hide NVIDIA cards from containers that did not ask for them. It sees every new pod outside the system namespaces.
  nvidia: true

qos:
  # Throttle, evict and taint by Crane's rules. Leave it off while Crane's agent runs.
  enabled: false
  # With QoS off, keep the rights that the agent needs to undo what it did while QoS was on.
  undo: false
  runtimeSocket: /run/containerd/containerd.sock

deviceConfig:
  # Carry out AMD's DeviceConfigs (amd.io). Their agents follow the values under agent, and nodeSelector. This lets the
  # manager make DaemonSets anywhere. Delete the DeviceConfigs before you turn it off or uninstall.
  enabled: false

crds:
  # A definition that exists, and is not this release's, is left alone. None is deleted with the release.
  install: true
  # API groups to leave out. `helm template` cannot see the cluster, so list there those that others own.
  skip: []

scheduler:
  replicas: 2
  # A KubeSchedulerConfiguration, less apiVersion and kind.
  config: {}
  # Names of the Secrets in the release's namespace that Plugins may use to pull.
  pluginPullSecrets: []
  args: []
  env: []
  volumes: []
  volumeMounts: []
  # Memory grows with the cluster, so there is no limit.
  resources:
    requests: {cpu: 200m, memory: 512Mi}
  priorityClassName: system-cluster-critical
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

manager:
  replicas: 2
  # A Secret with tls.crt, tls.key and ca.crt for inlay-manager.NAMESPACE.svc. Without one the manager makes its own.
  certificateSecret: ""
  # The control plane of a private GKE cluster may call only 443 and this port.
  webhookPort: 10250
  args: []
  env: []
  volumes: []
  volumeMounts: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  priorityClassName: system-cluster-critical
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

agent:
  # Turn it off to keep HAMi's or the vendor's device plugin.
  enabled: true
  # auto, amd, dcu, nvidia or fake.
  backend: auto
  # device-plugin, or dra to offer the cards to ResourceClaims. That needs Kubernetes 1.34, and also installs DeviceClasses.
  interface: device-plugin
  # How containers get NVIDIA cards: auto, cdi-cri, volume-mounts, envvar or driver-mount.
  deviceListStrategy: auto
  # For nodes without CDI where NVIDIA's runtime is not the default: its class, for the agent and for pods with NVIDIA cards.
  runtimeClassName: ""
  # An image of HAMi's, such as projecthami/hami:v2.8.0, from which to copy the library that limits shares of NVIDIA cards.
  libvgpuImage: ""
  # Refuse an agent's writes to other nodes and their pods.
  confine: true
  kubeletDir: /var/lib/kubelet
  stateDir: /var/lib/inlay
  # The folder that holds HAMi's vgpu folder. Empty means /usr/local, or stateDir on a node where that is read-only.
  hookPath: ""
  # The host's folders to mount read-only at the same paths, for libraries that load others by those paths.
  libraryDirs: [/opt]
  args: []
  env: []
  volumes: []
  volumeMounts: []
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 1Gi}
  priorityClassName: system-node-critical
  podAnnotations: {}
  tolerations:
    - operator: Exists

monitoring:
  # The first two need the Prometheus operator. The dashboard is a ConfigMap for Grafana's sidecar.
  serviceMonitor: false
  alerts: false
  dashboard: false
  # Labels for all three, such as the one that your Prometheus selects.
  labels: {}
