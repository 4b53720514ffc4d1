# A value for everything that is empty by default.
image:
  digest: sha256:0000000000000000000000000000000000000000000000000000000000000000
  pullSecrets: [registry]
nodeSelector: pool=1,example.com/trial=true
schedulerAliases: [hami-scheduler, koord-scheduler]
quota:
  reclaim: on
  featureGates: {MultiQuotaTree: true, EnableQuotaAdmission: false}
scheduler:
  config:
    profiles:
      - pluginConfig:
          - {name: ElasticQuota, args: {monitorAllQuotas: true}}
  pluginPullSecrets: [registry]
  args: [--policy=binpack]
  env: &env [{name: TZ, value: UTC}]
  volumes: &volumes [{name: plugins, configMap: {name: plugins}}]
  volumeMounts: &mounts [{name: plugins, mountPath: /plugins}]
  podAnnotations: {example.com/note: "1"}
  nodeSelector: {pool: system}
  tolerations: [{key: system, operator: Exists}]
manager:
  certificateSecret: issued
  args: [--enforce-gpu-workloads]
  env: *env
  volumes: *volumes
  volumeMounts: *mounts
agent:
  interface: dra
  runtimeClassName: nvidia
  libvgpuImage: projecthami/hami:v2.8.0
  hookPath: /data
  libraryDirs: [/opt, /etc/alternatives]
  args: [--device-split-count=4]
  env: *env
  volumes: *volumes
  volumeMounts: *mounts
deviceConfig: {enabled: true}
monitoring:
  dashboard: true
  labels: {release: prometheus}
