package sdk

import (
	"bytes"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// The numbers of the fields that are read here.
const queryPod, queryNodes, nodeCards = 1, 2, 7

// decodeQuery reads a Query as the generated code does, but allocates a node's cards together, and copies one that is like the
// card before it. A new node state comes with nearly every pod, and decoding it costs as much as scoring it. Like quotaDecoder it
// leaves all that it does not expect to the generated code.
func decodeQuery(data []byte, query *abi.Query) error {
	if body, rest, ok := cutField(data, queryPod); ok {
		data = rest
		if err := query.Pod.UnmarshalVTUnsafe(body); err != nil {
			return err
		}
	}
	for body, rest, ok := cutField(data, queryNodes); ok; body, rest, ok = cutField(data, queryNodes) {
		node := &Node{}
		query.Nodes, data = append(query.Nodes, node), rest
		if err := decodeNode(body, node); err != nil {
			return err
		}
	}
	return query.UnmarshalVTUnsafe(data)
}

func decodeNode(data []byte, node *Node) error {
	// Only numbers come before the cards, unless the plugin reads nodes' names.
	start := 0
	for start < len(data) && data[start] < nodeCards<<3 && data[start]&7 == 0 {
		for start++; start < len(data) && data[start] >= 0x80; {
			start++
		}
		start = min(start+1, len(data))
	}
	if err := node.UnmarshalVTUnsafe(data[:start]); err != nil {
		return err
	}
	data = data[start:]
	count := 0
	for _, rest, ok := cutField(data, nodeCards); ok; _, rest, ok = cutField(rest, nodeCards) {
		count++
	}
	cards := make([]Card, count)
	if count > 0 {
		node.Cards = make([]*Card, count)
	}
	var last []byte
	for i := range cards {
		body, rest, _ := cutField(data, nodeCards)
		if i > 0 && bytes.Equal(body, last) {
			cards[i] = cards[i-1]
		} else if err := cards[i].UnmarshalVTUnsafe(body); err != nil {
			return err
		}
		node.Cards[i], last, data = &cards[i], body, rest
	}
	return node.UnmarshalVTUnsafe(data)
}
