package probe

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/prometheus/procfs"
	"github.com/prometheus/procfs/blockdevice"
	"k8s.io/utils/cpuset"

	"github.com/inlay-scheduler/inlay/internal/apis/crane"
	"github.com/inlay-scheduler/inlay/internal/node/qos"
)

// idleShare counts iowait and steal as busy, as Crane does. The kernel includes guests' time in User and Nice.
func (p *Probe) idleShare(cpu string, t procfs.CPUStat) (float64, bool) {
	idle, idleKnown := p.rates.growth(cpu, "idle", t.Idle)
	all, allKnown := p.rates.growth(cpu, "all", t.User+t.Nice+t.System+t.Idle+t.Iowait+t.IRQ+t.SoftIRQ+t.Steal)
	if !idleKnown || !allKnown || all == 0 {
		return 0, false
	}
	return min(idle/all, 1), true
}

func (p *Probe) addCPU(s *qos.Sample) error {
	stat, err := p.proc.Stat()
	if err != nil {
		return err
	}
	s.CPUMilli = 1000 * int64(len(stat.CPU))
	if idle, known := p.idleShare("cpu", stat.CPUTotal); known {
		s.AddCPU((1 - idle) * float64(s.CPUMilli))
	}
	if !s.Wants(crane.ExclusiveCPUIdle) {
		return nil
	}
	shared, err := p.sharedCPUs()
	if err != nil {
		return err
	}
	idleMilli, allKnown := 0.0, true
	for id, times := range stat.CPU {
		idle, known := p.idleShare("cpu"+strconv.FormatInt(id, 10), times)
		if !shared.IsEmpty() && !shared.Contains(int(id)) {
			idleMilli, allKnown = idleMilli+1000*idle, allKnown && known
		}
	}
	if allKnown {
		s.Add(crane.ExclusiveCPUIdle, qos.Subject{}, idleMilli)
	}
	return nil
}

// sharedCPUs returns those that the kubelet's static policy has given to no container. Under no policy it is empty.
func (p *Probe) sharedCPUs() (cpuset.CPUSet, error) {
	path := filepath.Join(p.KubeletDir, "cpu_manager_state")
	text, err := os.ReadFile(path)
	if err != nil {
		return cpuset.CPUSet{}, err
	}
	var state struct {
		Shared string `json:"defaultCpuSet"`
	}
	if err := json.Unmarshal(text, &state); err != nil {
		return cpuset.CPUSet{}, fmt.Errorf("%s: %w", path, err)
	}
	return cpuset.Parse(state.Shared)
}

func (p *Probe) addMemory(s *qos.Sample) error {
	info, err := p.proc.Meminfo()
	if err != nil {
		return err
	}
	if info.MemTotalBytes == nil || info.MemAvailableBytes == nil {
		return errors.New("meminfo lacks MemTotal or MemAvailable")
	}
	s.MemoryBytes = int64(*info.MemTotalBytes)
	s.AddMemory(s.MemoryBytes - int64(*info.MemAvailableBytes))
	return nil
}

func (p *Probe) addLoad(s *qos.Sample) error {
	load, err := p.proc.LoadAvg()
	if err == nil {
		s.Add(crane.Load1, qos.Subject{}, load.Load1)
		s.Add(crane.Load5, qos.Subject{}, load.Load5)
		s.Add(crane.Load15, qos.Subject{}, load.Load15)
	}
	return err
}

// addRate records a counter, and its growth each second as a series.
func (p *Probe) addRate(s *qos.Sample, metric crane.Metric, about qos.Subject, total uint64, scale float64) {
	of := about.Disk + about.Interface
	if about.Pod != nil {
		of = string(about.Pod.UID)
	}
	if rate, known := p.rates.perSecond(of, string(metric), float64(total)); known {
		s.Add(metric, about, rate*scale)
	}
}

// percentPerMicrosecond turns microseconds in each second into percent.
const percentPerMicrosecond = 1e-4

// addPressure takes a kernel without the figures for a failure only if a rule reads them.
func (p *Probe) addPressure(s *qos.Sample) (failure error) {
	for resource, metrics := range map[string][]crane.Metric{
		"cpu":    {crane.CPUPressure},
		"memory": {crane.MemoryPressure, crane.MemoryPressureFull},
		"io":     {crane.IOPressure, crane.IOPressureFull},
	} {
		stats, err := p.proc.PSIStatsForResource(resource)
		if err != nil && s.Wants(metrics...) {
			failure = errors.New("the kernel gives no pressure stall figures; boot it with psi=1")
		}
		for i, line := range []*procfs.PSILine{stats.Some, stats.Full}[:len(metrics)] {
			if line != nil {
				p.addRate(s, metrics[i], qos.Subject{}, line.Total, percentPerMicrosecond)
			}
		}
	}
	return failure
}

func (p *Probe) addDisks(s *qos.Sample) error {
	const kibPerSector, percentPerMillisecond = 0.5, 0.1
	if !s.Wants(crane.DiskRead, crane.DiskWrite, crane.DiskReads, crane.DiskWrites, crane.DiskUtilization) {
		return nil
	}
	// The second folder, which must exist, is not read.
	devices, err := blockdevice.NewFS(p.ProcDir, p.ProcDir)
	if err != nil {
		return err
	}
	disks, err := devices.ProcDiskstats()
	for _, disk := range disks {
		about := qos.Subject{Disk: disk.DeviceName}
		p.addRate(s, crane.DiskRead, about, disk.ReadSectors, kibPerSector)
		p.addRate(s, crane.DiskWrite, about, disk.WriteSectors, kibPerSector)
		p.addRate(s, crane.DiskReads, about, disk.ReadIOs, 1)
		p.addRate(s, crane.DiskWrites, about, disk.WriteIOs, 1)
		p.addRate(s, crane.DiskUtilization, about, disk.IOsTotalTicks, percentPerMillisecond)
	}
	return err
}

func (p *Probe) addNetwork(s *qos.Sample) error {
	const kilobitsPerByte = 8.0 / 1000
	if !s.Wants(crane.NetworkReceived, crane.NetworkSent, crane.NetworkPacketsReceived, crane.NetworkPacketsSent,
		crane.NetworkDropsIn, crane.NetworkDropsOut) {
		return nil
	}
	// The first process is in the host's network, whichever the agent is in.
	first, err := p.proc.Proc(1)
	if err != nil {
		return err
	}
	interfaces, err := first.NetDev()
	delete(interfaces, "lo")
	for name, line := range interfaces {
		about := qos.Subject{Interface: name}
		p.addRate(s, crane.NetworkReceived, about, line.RxBytes, kilobitsPerByte)
		p.addRate(s, crane.NetworkSent, about, line.TxBytes, kilobitsPerByte)
		p.addRate(s, crane.NetworkPacketsReceived, about, line.RxPackets, 1)
		p.addRate(s, crane.NetworkPacketsSent, about, line.TxPackets, 1)
		p.addRate(s, crane.NetworkDropsIn, about, line.RxDropped, 1)
		p.addRate(s, crane.NetworkDropsOut, about, line.TxDropped, 1)
	}
	return err
}
