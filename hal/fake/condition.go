package fake

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/inlay-scheduler/inlay/hal"
)

// A Fault is something wrong with a card.
type Fault string

// The kinds of Fault. Each makes the card's devices unhealthy while it lasts.
const (
	// Lost is a card that has fallen off the bus. It has no readings.
	Lost Fault = "lost"
	// ECC is an uncorrected memory error.
	ECC Fault = "ecc"
	// Hang blocks every call about the card.
	Hang Fault = "hang"
)

// A Condition is the state of one card. The zero Condition is a whole, healthy, idle card.
type Condition struct {
	Fault Fault
	// Partitions divides an AMD card into 2, 3, 4 or 8 equal devices.
	Partitions int
	// MIG divides an NVIDIA card into instances with these profiles, such as "3g.40gb".
	MIG []string
	// A reading left unknown follows from the load: the sum of the processes, and the heat and power of that.
	Utilization hal.Reading[hal.Percent]
	Temperature hal.Reading[hal.Celsius]
	Power       hal.Reading[hal.Watts]
	// Processes run on the card's first device, as does the rest of the load.
	Processes []hal.Process
}

const migSlices = 7

var (
	computeModes = map[int]string{1: "SPX", 2: "DPX", 3: "TPX", 4: "QPX", 8: "CPX"}
	migProfile   = regexp.MustCompile(`^([1-7])g\.([1-9][0-9]{0,2})gb$`)
)

// Check says why the card cannot be in this condition.
func (c Condition) Check(card hal.Card) error {
	switch {
	case !slices.Contains([]Fault{"", Lost, ECC, Hang}, c.Fault):
		return fmt.Errorf("fault %.40q is unknown; use %s, %s or %s", c.Fault, Lost, ECC, Hang)
	case c.Partitions > 1 && !partitionable(card):
		return fmt.Errorf("card %s has no partitions; use MI300X or MI325X", card.Name)
	case c.Partitions != 0 && computeModes[c.Partitions] == "":
		return fmt.Errorf("a card cannot have %d partitions; use 1, 2, 3, 4 or 8", c.Partitions)
	case len(c.MIG) > 0 && card.Architecture != "sm_80" && card.Architecture != "sm_90":
		return fmt.Errorf("card %s has no MIG; use A100 or H100", card.Name)
	}
	taken := 0
	for _, profile := range c.MIG {
		size, _ := parseProfile(profile)
		if size == 0 {
			return fmt.Errorf("%.40q is not a MIG profile; write one like 1g.10gb", profile)
		}
		taken += size
	}
	if taken > migSlices {
		return fmt.Errorf("the MIG instances take %d slices, but a card has %d", taken, migSlices)
	}
	return nil
}

func partitionable(card hal.Card) bool { return card.Architecture == "gfx942" }

func parseProfile(profile string) (size int, memory hal.MiB) {
	match := migProfile.FindStringSubmatch(profile)
	if match == nil {
		return 0, 0
	}
	size, _ = strconv.Atoi(match[1])
	gib, _ := strconv.Atoi(match[2])
	return size, hal.MiB(gib) << 10
}

func (c Condition) fault() string {
	switch c.Fault {
	case Lost:
		return "the card is gone from the bus"
	case ECC:
		return "uncorrected memory errors: 1"
	}
	return ""
}

func (c Condition) usage() hal.Usage {
	var memory hal.MiB
	var busy hal.Percent
	for _, process := range c.Processes {
		memory += process.Memory.Value
		busy += process.Utilization.Value
	}
	utilization := c.Utilization.Or(hal.Known(min(busy, 100)))
	processes := slices.Clone(c.Processes)
	slices.SortFunc(processes, func(a, b hal.Process) int { return cmp.Compare(a.PID, b.PID) })
	usage := hal.Usage{
		Memory: hal.Known(memory), Utilization: utilization, Processes: hal.Known(processes),
		Temperature:       c.Temperature.Or(hal.Known(35 + hal.Celsius(utilization.Value)/2)),
		Power:             c.Power.Or(hal.Known(50 + hal.Watts(utilization.Value)*2.5)),
		UncorrectedErrors: hal.Known[uint64](0),
	}
	if c.Fault == ECC {
		usage.UncorrectedErrors.Value = 1
	}
	return usage
}
