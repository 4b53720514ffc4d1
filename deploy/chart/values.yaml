# With these defaults Inlay uses only labelled nodes, for pods that name it. docs/migrating.md has the order in
# which to turn the rest on, and ../whole-cluster.yaml turns it on at once.

image:
  # Where you have pushed the image that `make image` builds.
  repository: localhost/inlay
  # Empty means the chart's appVersion.
  tag: ""
  # As sha256:..., and it wins over the tag.
  digest: ""
  # The pods' imagePullPolicy.
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace.
  pullSecrets: []

# The nodes that get the agent, and whose cards the scheduler hands out, as KEY=VALUE[,KEY=VALUE]. Empty means all.
nodeSelector: inlay.dev/enabled=true

# The name by which pods choose Inlay.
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
  # Write the status of ElasticQuotas, and the quotas of profiles. Leave it off while Koordinator does. Quotas are
  # enforced either way.
  status: false
  # Whether a quota under its min takes back what it has lent: "off", "preview" or "on". Preview only writes events,
  # so no min is guaranteed. Use it while Koordinator's scheduler enforces the same quotas.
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
  # Hold a resize of one of Inlay's pods to its quota. With webhooks.quota, that of any pod.
  resize: true
  # Hide NVIDIA cards from containers that did not ask for them. It sees every new pod outside the system namespaces.
  nvidia: true

qos:
  # Throttle, evict and taint by Crane's rules. Leave it off while Crane's agent runs.
  enabled: false
  # With QoS off, keep the rights that the agent needs to undo what it did while QoS was on.
  undo: false
  # The container runtime's socket on the nodes.
  runtimeSocket: /run/containerd/containerd.sock

deviceConfig:
  # Carry out AMD's DeviceConfigs (amd.io). Their agents follow the values under agent, and nodeSelector. This lets the
  # manager make DaemonSets anywhere. Delete the DeviceConfigs before you turn it off or uninstall.
  enabled: false

crds:
  # Install the CRDs. A definition that exists, and is not this release's, is left alone. None is deleted with the release.
  install: true
  # API groups to leave out. `helm template` cannot see the cluster, so list there those that others own.
  skip: []

scheduler:
  # How many pods run. One of them is the leader.
  replicas: 2
  # A KubeSchedulerConfiguration, less apiVersion and kind.
  config: {}
  # Names of the Secrets in the release's namespace that Plugins may use to pull.
  pluginPullSecrets: []
  # Further flags. Prefer a value where there is one, since values also grant the rights.
  args: []
  # Further environment variables.
  env: []
  # Further volumes.
  volumes: []
  # Where to mount them.
  volumeMounts: []
  # Requests and limits. Memory grows with the cluster, so there is no limit.
  resources:
    requests: {cpu: 200m, memory: 512Mi}
  # The pods' PriorityClass.
  priorityClassName: system-cluster-critical
  # Annotations for the pods.
  podAnnotations: {}
  # The labels of the nodes that may run the pods.
  nodeSelector: {}
  # The pods' tolerations.
  tolerations: []

manager:
  # How many pods run. One of them is the leader.
  replicas: 2
  # A Secret with tls.crt, tls.key and ca.crt for inlay-manager.NAMESPACE.svc. Without one the manager makes its own.
  certificateSecret: ""
  # The pods' port for webhooks. The control plane of a private GKE cluster may call only 443 and 10250.
  webhookPort: 10250
  # Further flags. Prefer a value where there is one, since values also grant the rights.
  args: []
  # Further environment variables.
  env: []
  # Further volumes.
  volumes: []
  # Where to mount them.
  volumeMounts: []
  # Requests and limits.
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  # The pods' PriorityClass.
  priorityClassName: system-cluster-critical
  # Annotations for the pods.
  podAnnotations: {}
  # The labels of the nodes that may run the pods.
  nodeSelector: {}
  # The pods' tolerations.
  tolerations: []

agent:
  # Run the agent. Turn it off to keep HAMi's or the vendor's device plugin.
  enabled: true
  # The hardware to read: auto, amd, dcu, nvidia or fake.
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
  # The kubelet's root folder on the nodes.
  kubeletDir: /var/lib/kubelet
  # The folder on each node in which the agent records what it has given out.
  stateDir: /var/lib/inlay
  # The folder that holds HAMi's vgpu folder. Empty means /usr/local, or stateDir on a node where that is read-only.
  hookPath: ""
  # The host's folders to mount read-only at the same paths, for libraries that load others by those paths.
  libraryDirs: [/opt]
  # Further flags. Prefer a value where there is one, since values also grant the rights.
  args: []
  # Further environment variables.
  env: []
  # Further volumes.
  volumes: []
  # Where to mount them.
  volumeMounts: []
  # Requests and limits.
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 1Gi}
  # The pods' PriorityClass.
  priorityClassName: system-node-critical
  # Annotations for the pods.
  podAnnotations: {}
  # The pods' tolerations.
  tolerations:
    - operator: Exists

monitoring:
  # Make a ServiceMonitor, which needs the Prometheus operator.
  serviceMonitor: false
  # Make a PrometheusRule with alerts, which needs the Prometheus operator.
  alerts: false
  # Make a ConfigMap with a dashboard, for Grafana's sidecar.
  dashboard: false
  # Labels for the ServiceMonitor, the alerts and the dashboard, such as the one that your Prometheus selects.
  labels: {}
