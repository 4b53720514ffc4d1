package crane

// A Metric is the name of a kind of series. docs/reference/qos.md gives their units.
type Metric string

// The node's metrics.
const (
	CPUUsage           Metric = "cpu_total_usage"
	CPUUtilization     Metric = "cpu_total_utilization"
	MemoryUsage        Metric = "memory_total_usage"
	MemoryUtilization  Metric = "memory_total_utilization"
	Load1              Metric = "cpu_load_1_min"
	Load5              Metric = "cpu_load_5_min"
	Load15             Metric = "cpu_load_15_min"
	ExclusiveCPUIdle   Metric = "exclusive_cpu_idle"
	ElasticCPUAsked    Metric = "ext_cpu_total_distribute"
	CPUPressure        Metric = "cpu_pressure_some"
	MemoryPressure     Metric = "memory_pressure_some"
	MemoryPressureFull Metric = "memory_pressure_full"
	IOPressure         Metric = "io_pressure_some"
	IOPressureFull     Metric = "io_pressure_full"
)

// The metrics of each disk and network interface.
const (
	DiskRead        Metric = "disk_read_kibps"
	DiskWrite       Metric = "disk_write_kibps"
	DiskReads       Metric = "disk_read_iops"
	DiskWrites      Metric = "disk_write_iops"
	DiskUtilization Metric = "disk_read_utilization"

	NetworkReceived        Metric = "network_receive_kibps"
	NetworkSent            Metric = "network_sent_kibps"
	NetworkPacketsReceived Metric = "network_receive_pckps"
	NetworkPacketsSent     Metric = "network_sent_pckps"
	NetworkDropsIn         Metric = "network_drop_in"
	NetworkDropsOut        Metric = "network_drop_out"
)

// The metrics of each container and pod, and of pods only.
const (
	ContainerCPUUsage Metric = "container_cpu_total_usage"
	ContainerQuota    Metric = "container_cpu_quota"
	ContainerPeriod   Metric = "container_cpu_period"
	ContainerShares   Metric = "container_cpu_limit"
	ContainerWait     Metric = "container_sched_run_queue_time"

	PodLatencyP50     Metric = "pod_run_queue_latency_p50"
	PodLatencyP99     Metric = "pod_run_queue_latency_p99"
	PodCPUPressure    Metric = "pod_cpu_pressure"
	PodMemoryPressure Metric = "pod_memory_pressure"
	PodIOPressure     Metric = "pod_io_pressure"
)

// The metrics of each card, and of each pod on each card.
const (
	GPUUtilization       Metric = "gpu_utilization"
	GPUMemoryUsage       Metric = "gpu_memory_usage"
	GPUMemoryUtilization Metric = "gpu_memory_utilization"
	GPUTemperature       Metric = "gpu_temperature"
	GPUPower             Metric = "gpu_power"

	PodGPUUtilization Metric = "pod_gpu_utilization"
	PodGPUMemoryUsage Metric = "pod_gpu_memory_usage"
	PodGPUMemoryShare Metric = "pod_gpu_memory_share_utilization"
	PodGPUTemperature Metric = "pod_gpu_temperature"
	PodGPUPower       Metric = "pod_gpu_power"
)

// The labels of series.
const (
	DiskLabel          = "diskName"
	InterfaceLabel     = "NetInterface"
	PodNameLabel       = "PodName"
	PodNamespaceLabel  = "PodNamespace"
	PodUIDLabel        = "PodUid"
	ElasticLabel       = "HasExtRes"
	ContainerNameLabel = "ContainerName"
	ContainerIDLabel   = "ContainerId"
	CardIDLabel        = "CardId"
	CardIndexLabel     = "CardIndex"
	CardVendorLabel    = "CardVendor"
)

// labelsOf holds every metric, with the labels of its series.
var labelsOf = func() map[Metric][]string {
	all := map[Metric][]string{}
	add := func(labels []string, metrics ...Metric) {
		for _, metric := range metrics {
			all[metric] = append(all[metric], labels...)
		}
	}
	add(nil, CPUUsage, CPUUtilization, MemoryUsage, MemoryUtilization, Load1, Load5, Load15, ExclusiveCPUIdle, ElasticCPUAsked,
		CPUPressure, MemoryPressure, MemoryPressureFull, IOPressure, IOPressureFull)
	add([]string{DiskLabel}, DiskRead, DiskWrite, DiskReads, DiskWrites, DiskUtilization)
	add([]string{InterfaceLabel}, NetworkReceived, NetworkSent, NetworkPacketsReceived, NetworkPacketsSent, NetworkDropsIn, NetworkDropsOut)

	pod := []string{PodNameLabel, PodNamespaceLabel, PodUIDLabel, ElasticLabel}
	card := []string{CardIDLabel, CardIndexLabel, CardVendorLabel}
	ofContainers := []Metric{ContainerCPUUsage, ContainerQuota, ContainerPeriod, ContainerShares, ContainerWait}
	ofTenants := []Metric{PodGPUUtilization, PodGPUMemoryUsage, PodGPUMemoryShare, PodGPUTemperature, PodGPUPower}
	add(pod, PodLatencyP50, PodLatencyP99, PodCPUPressure, PodMemoryPressure, PodIOPressure)
	add(pod, ofContainers...)
	add([]string{ContainerNameLabel, ContainerIDLabel}, ofContainers...)
	add(card, GPUUtilization, GPUMemoryUsage, GPUMemoryUtilization, GPUTemperature, GPUPower)
	add(pod, ofTenants...)
	add(card, ofTenants...)
	return all
}()
