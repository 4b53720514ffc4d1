package settings

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
)

type (
	tier   struct{ Price float64 }
	common struct {
		Label string `json:"label,omitempty"`
	}
	example struct {
		common
		Cards  uint8            `json:"cards"`
		On     bool             `json:"on"`
		Tiers  []tier           `json:"tiers"`
		Zones  map[string]*tier `json:"zones"`
		Raw    json.RawMessage  `json:"raw"`
		Hidden int              `json:"-"`
	}
)

func TestReadKeepsDefaultsAndTakesKeysInAnyCase(t *testing.T) {
	got := example{Cards: 4}
	require.NoError(t, Read(nil, &got))
	require.NoError(t, Read([]byte(`{"LABEL":"a","tiers":[{"price":2}],"zones":{"any":{"price":3}},"raw":{"x":1},"on":null}`), &got))
	require.Equal(t, example{common: common{"a"}, Cards: 4, Tiers: []tier{{2}}, Zones: map[string]*tier{"any": {3}}, Raw: []byte(`{"x":1}`)}, got)
}

func TestMistakesNameTheWayOut(t *testing.T) {
	for text, want := range map[string]string{
		`{"crads":1}`:                   `unknown field "crads"; did you mean "cards"?`,
		`{"tiers":[{},{"prise":1}]}`:    `unknown field "tiers[1].prise"; did you mean "Price"?`,
		`{"zones":{"a":{"prise":1}}}`:   `unknown field "zones[\"a\"].prise"; did you mean "Price"?`,
		`{"Hidden":1}`:                  `unknown field "Hidden"; the fields are label, cards, on, tiers, zones, raw`,
		`{"on":"yes"}`:                  "on is text; write true or false",
		`{"cards":1.5}`:                 "cards is 1.5; write a whole number from 0 up that fits 8 bits",
		`{"tiers":{"price":1}}`:         "tiers is a set of keys; write a list",
		`{"tiers":[{"Price":"cheap"}]}`: "Price is text; write a number",
		`[]`:                            "the configuration is a list; write a set of keys",
		`{} {}`:                         "the configuration cannot be read",
	} {
		require.ErrorContains(t, Read([]byte(text), &example{}), want)
	}
}
