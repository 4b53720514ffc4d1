// Package advice puts a refusal into one sentence for a person: what is in the way, and what to do about it.
//
// The reasons themselves keep HAMi's and Kubernetes' words, because users' alerts match those.
package advice

import (
	"regexp"
	"slices"
	"strings"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
)

// A cause is a class of reasons for which a node refuses a pod.
type cause uint8

const (
	other cause = iota
	// unsuitable nodes would refuse the pod however empty they were.
	unsuitable
	unavailable
	cardsTaken
	// tooFewOffered is how Kubernetes refuses both a node whose cards are taken and one that has none.
	tooFewOffered
	nodeFull
	kept
	overQuota
)

type known struct {
	cause cause
	// meaning is "" for a reason that is plain, or says nothing that another of the node's does not.
	meaning string
}

const taken = "cards are taken"

var reasons = map[string]known{
	"CardInsufficientMemory":            {cardsTaken, "too little card memory is free"},
	"CardInsufficientCore":              {cardsTaken, "too few cores are free"},
	"CardComputeUnitsExhausted":         {cardsTaken, "too few cores are free"},
	"CardTimeSlicingExhausted":          {cardsTaken, "no slot is left"},
	"ExclusiveDeviceAllocateConflict":   {cardsTaken, taken},
	"AllocatedCardsInsufficientRequest": {cardsTaken, ""},
	"NumaNotFit":                        {cardsTaken, "the free cards are on different NUMA nodes"},
	"NodeInsufficientDevice":            {unsuitable, "too few cards of that vendor"},
	"CardTypeMismatch":                  {unsuitable, "another model or mode of card"},
	"CardClaimMismatch":                 {unsuitable, "cards that its request does not select"},
	"CardUuidMismatch":                  {unsuitable, "cards with other ids"},
	"CardNotShareable":                  {unsuitable, "cards that cannot be shared"},
	"CardShareNeedsSingleCard":          {unsuitable, "cards of which a container can share only one"},
	"CardShareTooFewCores":              {unsuitable, "cards with no share that small"},
	"CardNotHealth":                     {unavailable, "cards are unhealthy"},
	"CardCordoned":                      {unavailable, "cards are cordoned"},
	"CardInDynamicMIGMode":              {unavailable, "cards are in dynamic MIG mode"},
	"CardPoolIncomplete":                {unavailable, "the driver has not listed all its devices"},
	"CardPartitionInUse":                {cardsTaken, "a partition of a card is in use"},
	"CardAwaitsOldHolders":              {unavailable, "cards are changing between a device plugin and DRA"},
	"CardModelOverQuota":                {overQuota, "its quota has no room in that model"},
	"ResourceQuotaNotFit":               {overQuota, "its namespace's ResourceQuota has no room"},
	"Insufficient cpu":                  {nodeFull, ""},
	"Insufficient memory":               {nodeFull, ""},
	"Insufficient ephemeral-storage":    {nodeFull, ""},
	"Too many pods":                     {nodeFull, ""},
}

var prefixes = []struct {
	prefix string
	known
}{
	{"NodeKeptFor", known{kept, "the free room is held for another workload"}},
	{"Insufficient quotas", known{overQuota, "its quota has no room for these cards"}},
	{"Insufficient non-preemptible quotas", known{overQuota, "its quota has no room for these cards"}},
	{"node(s) had untolerated taint", known{cause: unsuitable}},
	{"node(s) didn't match Pod's node affinity", known{cause: unsuitable}},
	{"node(s) didn't satisfy plugin", known{cause: unsuitable}},
	{"the pod names other nodes", known{cause: unsuitable}},
	{"node(s) were ", known{cause: unsuitable}},
	{"node(s) did not have the cards", known{cause: unsuitable}},
}

// cardCount matches the "1/8 " before each of a node's reasons about cards.
var cardCount = regexp.MustCompile(`^\d+/\d+ `)

// read returns what each part of a node's reason says for a pod.
func read(pod *ledger.Pod, reason string) (parts []known) {
	items, whole := []string{reason}, len(pod.Requests) > 0
	if cardCount.MatchString(reason) || strings.HasPrefix(reason, "Insufficient ") && !strings.Contains(reason, "quotas") {
		items = strings.Split(reason, ", ")
	}
	for _, request := range pod.Requests {
		whole = whole && request.Whole()
	}
	for _, item := range items {
		name := cardCount.ReplaceAllString(item, "")
		k := reasons[name]
		for _, p := range prefixes {
			if strings.HasPrefix(name, p.prefix) {
				k = p.known
			}
		}
		for _, request := range pod.Requests {
			if name == "Insufficient "+string(request.From.Count) {
				k = known{tooFewOffered, "too few cards of that vendor, or too few free"}
			}
		}
		// A card with any tenant has too little memory for a pod that wants all of it.
		if whole && k.cause == cardsTaken && k.meaning != "" && name != "NumaNotFit" {
			k.meaning = taken
		}
		parts = append(parts, k)
	}
	return parts
}

// Meaning returns a node's reason in plain words, or "" if there are none better.
func Meaning(pod *ledger.Pod, reason string) string {
	var meanings []string
	for _, part := range read(pod, reason) {
		if part.meaning != "" && !slices.Contains(meanings, part.meaning) {
			meanings = append(meanings, part.meaning)
		}
	}
	return strings.Join(meanings, "; ")
}
