apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
makeIPTablesUtilChains: false
volumePluginDir: /var/lib/kubelet/volume-plugins
enableServer: false
healthzPort: 0
failSwapOn: false
localStorageCapacityIsolation: false
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
resolvConf: ""
# The default of 10 s would be spent after each start of an agent.
nodeStatusUpdateFrequency: 1s
# On by default from 1.36. Without it the kubelet gives no claim to a pod that asks in its limits.
featureGates: {DRAExtendedResource: true}
