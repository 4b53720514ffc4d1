package workload

import (
	"maps"
	"slices"
	"strings"
	"unicode"
)

// brands are the words that drivers put before a model, and people leave out.
var brands = []string{"nvidia", "tesla", "geforce", "amd", "instinct"}

func modelWords(model string) []string {
	words := strings.FieldsFunc(strings.ToLower(model), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	return slices.DeleteFunc(words, func(word string) bool { return slices.Contains(brands, word) })
}

// A modelIndex translates the models that a trace's pods name into its nodes' spelling.
type modelIndex struct {
	// words is by each model of the node list, and matches by each model of the pod list.
	words, matches map[string][]string
}

func indexModels(nodes []TraceNode) modelIndex {
	index := modelIndex{map[string][]string{}, map[string][]string{}}
	for _, node := range nodes {
		index.words[node.Model] = modelWords(node.Model)
	}
	return index
}

// find returns the nodes' models that have just the words of a pod's, as "Tesla T4" has those of "T4". Without any, it
// returns those that have them among others, as "A100-SXM4-80GB" has "A100", or else the pod's model itself.
func (index modelIndex) find(model string) []string {
	if found, known := index.matches[model]; known {
		return found
	}
	var same, longer []string
	wanted := modelWords(model)
	for _, candidate := range slices.Sorted(maps.Keys(index.words)) {
		words := index.words[candidate]
		switch {
		case len(wanted) == 0:
		case strings.Join(words, "") == strings.Join(wanted, ""):
			same = append(same, candidate)
		case !slices.ContainsFunc(wanted, func(word string) bool { return !slices.Contains(words, word) }):
			longer = append(longer, candidate)
		}
	}
	switch {
	case len(same) > 0:
		index.matches[model] = same
	case len(longer) > 0:
		index.matches[model] = longer
	default:
		index.matches[model] = []string{model}
	}
	return index.matches[model]
}

// exact makes a model match only itself, though pods match models as substrings: A10 must not match A100.
func exact(model string) string { return "[" + strings.TrimSpace(model) + "]" }
