package guest

import (
	"errors"
	"fmt"
	"math"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// Score returns an entry for each of the query's slots.
func (p *Plugin) Score(query *abi.Query) (*abi.Scores, error) {
	answer, err := p.call(abi.Op_OP_SCORE, query, len(query.Slots))
	if err == nil {
		err = checkScores(answer.Scores, len(query.Slots))
	}
	if err != nil {
		return nil, p.Fault(err)
	}
	return answer.Scores, nil
}

// Assign returns the cards for the query's one slot, still to be verified, or why the node is refused.
func (p *Plugin) Assign(query *abi.Query) (cards []uint32, refusal string, err error) {
	answer, err := p.call(abi.Op_OP_ASSIGN, query, 1)
	switch {
	case err != nil:
		return nil, "", p.Fault(err)
	case answer.Assignment != nil:
		return answer.Assignment.Cards, "", nil
	case checkScores(answer.Scores, 1) != nil || answer.Scores.Refusals[0] == 0:
		return nil, "", p.Fault(errors.New("it neither named cards nor refused the node"))
	}
	return nil, answer.Scores.Reasons[answer.Scores.Refusals[0]-1], nil
}

// checkScores also makes the reasons fit for events and logs.
func checkScores(scores *abi.Scores, nodes int) error {
	if len(scores.GetValues()) != nodes || len(scores.GetRefusals()) != nodes || len(scores.GetReasons()) > nodes {
		return fmt.Errorf("it gave %d scores, %d refusals and %d reasons for %d nodes",
			len(scores.GetValues()), len(scores.GetRefusals()), len(scores.GetReasons()), nodes)
	}
	for i, score := range scores.GetValues() {
		if math.IsNaN(float64(score)) || math.Abs(float64(score)) > abi.MaxScore {
			return fmt.Errorf("it gave the score %v, but scores lie within %d of zero", score, abi.MaxScore)
		}
		if scores.Refusals[i] > uint32(len(scores.Reasons)) {
			return fmt.Errorf("it refused a node with reason %d of %d", scores.Refusals[i], len(scores.Reasons))
		}
	}
	for i, reason := range scores.GetReasons() {
		if scores.Reasons[i] = PlainText(reason, maxTextBytes); reason == "" {
			return errors.New("it refused a node with an empty reason")
		}
	}
	return nil
}
