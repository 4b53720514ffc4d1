// Probe shows the conformance suite what the Go SDK passes to a plugin. See "Conformance" in docs/reference/abi.md.
package main

import (
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"strconv"
	"strings"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

// The suite overwrites the last letter in the module, so that one module serves for every role.
var role = "probe-role=?"

func init() {
	manifest, p := sdk.Manifest{Name: "probe", Version: "1", PodLabels: []string{"do"}}, &probe{}
	switch role[len(role)-1] {
	case 'd':
		sdk.Register(manifest, device{p})
	case 'q':
		sdk.RegisterQuota(manifest, p)
	case 'n':
		sdk.RegisterQos(manifest, p)
	case 'w':
		sdk.RegisterQueue(manifest, p)
	default:
		sdk.Register(manifest, p)
	}
}

func main() {}

type probe struct {
	// told has a digest for each record that the plugin has been told of.
	told     []string
	statuses []*sdk.QuotaStatus
	hoard    [][]byte
}

func digest(message interface{ MarshalVT() ([]byte, error) }) string {
	encoded, _ := message.MarshalVT()
	hash := fnv.New32a()
	hash.Write(encoded)
	return strconv.FormatUint(uint64(hash.Sum32()), 16)
}

func (p *probe) Configure(config []byte, manifest *sdk.Manifest) error {
	if string(config) == "false" {
		return errors.New("refused")
	}
	manifest.Uncacheable = string(config) == "true"
	return nil
}

func (p *probe) PodPlaced(pod *sdk.PlacedPod)  { p.told = append(p.told, "+"+digest(pod)) }
func (p *probe) PodRemoved(pod *sdk.PlacedPod) { p.told = append(p.told, "-"+digest(pod)) }

func (p *probe) LearnMix(shapes []*sdk.Shape) {
	for _, shape := range shapes {
		p.told = append(p.told, digest(shape))
	}
}

func (p *probe) Score(pod *sdk.Pod, node *sdk.Node) sdk.Verdict {
	switch pod.Label("do") {
	case "digest":
		return sdk.Refuse(digest(pod) + " " + digest(node))
	case "recall":
		return sdk.Refuse(strings.Join(p.told, " "))
	case "link":
		return sdk.Score(int(node.Link(0, 1)))
	case "invalidate":
		sdk.Invalidate()
	case "log":
		sdk.Log(pod.Name)
	case "panic":
		panic(pod.Name)
	case "hoard":
		for {
			p.hoard = append(p.hoard, make([]byte, 100<<20))
		}
	}
	if node.Name != "" {
		return sdk.Refuse(node.Name)
	}
	return sdk.Score(float64(node.CpuMilli-pod.CpuMilli) / 2)
}

type device struct{ *probe }

func (device) Assign(pod *sdk.Pod, node *sdk.Node) []int {
	return sdk.Pick(pod, node, func(_ *sdk.Request, card *sdk.Card) float64 { return float64(card.UsedMemoryMib) })
}

func (p *probe) Update(changes *sdk.QuotaChanges) {
	p.told = append(p.told, digest(changes))
	for _, u := range changes.Usage {
		p.statuses = append(p.statuses, &sdk.QuotaStatus{Quota: u.Quota, Used: u.Used, Over: true})
	}
}

func (p *probe) Admit(claim *sdk.Claim) sdk.Admission {
	if claim.Pod.Priority == 0 {
		return sdk.Admission{}
	}
	return sdk.Admission{Refusal: sdk.RefusalLimit, Reason: strings.Join(append(slices.Clone(p.told), digest(claim)), " ")}
}

func (p *probe) Victims(eviction *sdk.Eviction) (victims sdk.Victims) {
	p.told = append(p.told, digest(eviction))
	for i := range slices.Backward(eviction.Candidates) {
		victims.Eligible = append(victims.Eligible, uint32(i))
	}
	victims.Chosen, victims.Entitled = victims.Eligible[:min(1, len(victims.Eligible))], eviction.Purpose == sdk.PurposeReclaim
	return victims
}

func (p *probe) Report() (statuses []*sdk.QuotaStatus) {
	statuses, p.statuses = p.statuses, nil
	return statuses
}

func (p *probe) Plan(query *sdk.QosQuery) *sdk.QosPlan {
	plan := &sdk.QosPlan{State: []byte(digest(query))}
	if query.Label("do") == "act" {
		plan.UnderPressure, plan.Statuses = true, []sdk.RuleStatus{sdk.RuleRestored, sdk.RuleTriggered}
		plan.Evictions = []*sdk.QosEviction{{Pod: 1, Rule: 1}}
		plan.Quotas = []*sdk.QosQuota{{Pod: 1, Container: 1, QuotaUs: sdk.MinQuota, Rule: 1}, {Pod: 1, QuotaUs: sdk.NoQuota}}
	}
	return plan
}

func (p *probe) Decide(queue *sdk.Queue) {
	p.told = append(p.told, fmt.Sprint("at ", queue.Now, queue.GpuMilli, queue.More, queue.RemovedTeams))
	for _, team := range queue.ChangedTeams {
		p.told = append(p.told, digest(team))
	}
	for _, ending := range queue.Ended {
		p.told = append(p.told, fmt.Sprint("-", ending.Id, ending.Seconds, ending.Evicted))
	}
	p.told = append(p.told, fmt.Sprint("of ", len(slices.Collect(queue.Workloads())), len(slices.Collect(queue.Waiting())), len(slices.Collect(queue.Teams()))))
	ordered := false
	for _, workload := range queue.Changed {
		p.told = append(p.told, digest(workload))
		team := queue.Team(workload.Team)
		switch workload.Label("do") {
		case "act":
			*queue.Edit(workload) = sdk.Decision{
				Tier: -1, Key: 0.5, Held: true, Reason: "é", Keep: sdk.KeepRoom, Review: 2, KeepUntil: 3, LendUntil: 4, FillSeconds: 5,
				ExpectedEnd: 6, VictimTier: -7, ShieldedUntil: 8, MoveBudget: 9, MoveBudgetPerSecond: 0.5, MoveCost: 10, MoveCostPerSecond: -1,
			}
			queue.SetWeightFactor(team, 1000)
			queue.AskAt(queue.Now + sdk.Hour)
			queue.AskAt(queue.Now + sdk.Day)
		case "touch":
			queue.Edit(workload).Held = false
		case "usage":
			waiting := len(slices.Collect(queue.WaitingOf(team)))
			queue.Edit(workload).Reason = fmt.Sprintf("%.0f %d %d", queue.RecentUsage(team, sdk.Day), queue.Holding(team), waiting)
		case "order":
			ordered = true
		}
	}
	if ordered {
		queue.OrderByTeam(func(team *sdk.Team) float64 { return float64(team.Weight) })
	}
}

func (p *probe) LoadState(state []byte) { p.told = append(p.told, string(state)) }

func (p *probe) SaveState() []byte {
	state := strings.Join(p.told, ", ")
	p.told = nil
	return []byte(state)
}
