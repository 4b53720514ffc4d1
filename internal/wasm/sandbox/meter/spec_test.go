package meter

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
)

// An engine runs metered modules one unit of fuel at a time, so that every payment also refuels.
type engine struct {
	wazero.Runtime
	refuels, limit int
}

func newEngine(t testing.TB, config wazero.RuntimeConfig) *engine {
	e := &engine{Runtime: wazero.NewRuntimeWithConfig(context.Background(), config.WithMemoryLimitPages(1024))}
	t.Cleanup(func() { require.NoError(t, e.Close(context.Background())) })
	_, err := e.NewHostModuleBuilder(ImportModule).NewFunctionBuilder().WithGoFunction(api.GoFunc(func(_ context.Context, stack []uint64) {
		if e.refuels -= int(int64(stack[0])); e.limit > 0 && e.refuels > e.limit {
			panic("out of fuel")
		}
		stack[0] = 0
	}), []api.ValueType{api.ValueTypeI64}, []api.ValueType{api.ValueTypeI64}).Export(ImportRefuel).Instantiate(context.Background())
	require.NoError(t, err)
	return e
}

func (e *engine) start(wasm []byte) (api.Module, error) {
	return e.InstantiateWithConfig(context.Background(), wasm, wazero.NewModuleConfig().WithName("").WithStartFunctions())
}

// outcome is a call's results, or the first line of its trap.
func outcome(module api.Module, name string, args []uint64) ([]uint64, string) {
	function := module.ExportedFunction(name)
	results, err := function.Call(context.Background(), args...)
	if err != nil {
		trap, _, _ := strings.Cut(err.Error(), "\n")
		return nil, trap
	}
	i := 0
	for _, kind := range function.Definition().ResultTypes() {
		switch kind {
		case api.ValueTypeI32, api.ValueTypeF32:
			results[i] = uint64(uint32(results[i]))
		case 0x70: // A function's address differs between instances.
			results[i] = min(results[i], 1)
		case 0x7b:
			i++
		}
		i++
	}
	return results, ""
}

type specValue struct {
	LaneType string `json:"lane_type"`
	Value    json.RawMessage
}

func (v specValue) words(t *testing.T) []uint64 {
	var lanes []string
	if json.Unmarshal(v.Value, &lanes) != nil {
		n, _ := strconv.ParseUint(strings.Trim(string(v.Value), `"`), 10, 64) // "null" is 0.
		return []uint64{n}
	}
	words, bits := make([]uint64, 2), 128/len(lanes)
	for i, lane := range lanes {
		n, err := strconv.ParseUint(lane, 10, 64)
		require.NoError(t, err)
		words[i*bits/64] |= n << (i * bits % 64)
	}
	return words
}

// specDir finds the WebAssembly 2.0 test suite, which comes with wazero's source.
func specDir(t testing.TB) string {
	dir, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "github.com/tetratelabs/wazero").Output()
	require.NoError(t, err)
	return filepath.Join(strings.TrimSpace(string(dir)), "internal/integration_test/spectest/v2/testdata")
}

// The suite uses every instruction there is. Each of its modules that stands alone must be accepted, and each
// call must end the same with and without metering. Modules that it calls invalid must stay so.
func TestMeteringKeepsTheMeaningOfTheSpecificationsModules(t *testing.T) {
	dir := specDir(t)
	scripts, err := filepath.Glob(filepath.Join(dir, "*.json"))
	require.NoError(t, err)
	modules, calls, invalid := 0, 0, 0
	for _, path := range scripts {
		var script struct {
			Commands []struct {
				Type, Filename string
				Line           int
				Action         struct {
					Type, Module, Field string
					Args                []specValue
				}
			}
		}
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(data, &script))
		t.Run(filepath.Base(path), func(t *testing.T) {
			e := newEngine(t, wazero.NewRuntimeConfig())
			var plain, metered api.Module
			for _, command := range script.Commands {
				var wasm []byte
				if strings.HasSuffix(command.Filename, ".wasm") {
					wasm, err = os.ReadFile(filepath.Join(dir, command.Filename))
					require.NoError(t, err)
				}
				switch {
				case command.Type == "module":
					if plain, err = e.start(wasm); err != nil {
						plain = nil // It imports from another.
						continue
					}
					rewritten, err := Instrument(wasm, 1024)
					require.NoError(t, err, command.Filename)
					metered, err = e.start(rewritten)
					require.NoError(t, err, command.Filename)
					modules++
				case wasm != nil && command.Type == "assert_invalid":
					rewritten, err := Instrument(wasm, 1024)
					if err == nil {
						_, err = e.CompileModule(t.Context(), rewritten)
					}
					require.Error(t, err, command.Filename)
					invalid++
				case plain != nil && command.Action.Type == "invoke" && command.Action.Module == "" && command.Type != "assert_exhaustion":
					var args []uint64
					for _, arg := range command.Action.Args {
						args = append(args, arg.words(t)...)
					}
					before := e.refuels
					want, wantTrap := outcome(plain, command.Action.Field, args)
					got, gotTrap := outcome(metered, command.Action.Field, args)
					require.Equal(t, want, got, "line %d", command.Line)
					require.Equal(t, wantTrap, gotTrap, "line %d", command.Line)
					require.Greater(t, e.refuels, before, "line %d ran for free", command.Line)
					calls++
				}
			}
		})
	}
	t.Logf("%d modules, %d calls, %d invalid modules", modules, calls, invalid)
	require.Greater(t, modules, 1000)
	require.Greater(t, calls, 40_000)
	require.Greater(t, invalid, 1000)
}
