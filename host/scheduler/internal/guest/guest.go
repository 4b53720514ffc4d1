// Package guest speaks the plugin ABI to one module. It checks every answer's form, and replaces the module's
// instance after a fault.
package guest

import (
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/internal/sandbox"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

const (
	// fuelPerNode and fuelPerByte make a call's budget grow with its work.
	fuelPerNode sandbox.Fuel = 200_000
	fuelPerByte sandbox.Fuel = 200

	maxTextBytes    = 256
	maxManifestKeys = 256
)

var validName = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)

// A Plugin is a module with its configuration. It is not safe for concurrent use.
type Plugin struct {
	// Manifest is the one that holds under the configuration.
	Manifest *abi.Manifest

	ctx      context.Context
	logger   klog.Logger
	module   *sandbox.Module
	config   []byte
	instance *sandbox.Instance
	buffer   []byte

	lives, epoch uint64
	guestEpoch   uint64
	mix          *abi.Mix
	mixSent      bool
}

// Load compiles and starts a module. If it has the device role it is given deviceConfig, which is JSON.
func Load(ctx context.Context, runtime *sandbox.Runtime, wasm, deviceConfig []byte) (*Plugin, error) {
	module, err := runtime.Compile(ctx, wasm)
	if err != nil {
		return nil, err
	}
	p := &Plugin{ctx: ctx, logger: klog.FromContext(ctx), module: module}
	if err := p.instantiate(); err != nil {
		return nil, err
	}
	if p.Manifest, err = p.manifest(abi.Op_OP_DESCRIBE, &abi.Configuration{}); err != nil {
		return nil, err
	}
	p.logger = p.logger.WithValues("plugin", p.Manifest.Name)
	if p.IsDevice() {
		p.config = deviceConfig
	}
	p.Manifest, err = p.manifest(abi.Op_OP_CONFIGURE, &abi.Configuration{Json: p.config})
	return p, err
}

// IsDevice reports whether the plugin names cards.
func (p *Plugin) IsDevice() bool { return slices.Contains(p.Manifest.Roles, abi.Role_ROLE_DEVICE) }

// Life numbers the current instance. A new one knows no nodes.
func (p *Plugin) Life() uint64 { return p.lives }

// Epoch changes whenever earlier answers may no longer hold.
func (p *Plugin) Epoch() uint64 { return p.epoch }

// SetMix gives the plugin a new mix at the next Prepare, if it wants one.
func (p *Plugin) SetMix(mix *abi.Mix) {
	if p.Manifest.Mix {
		p.mix, p.mixSent = mix, false
	}
}

// Prepare makes sure that there is an instance, and that it is up to date. Call it before Score or Assign.
func (p *Plugin) Prepare() error {
	if p.instance == nil {
		if err := p.instantiate(); err != nil {
			return p.Fault(err)
		}
		if _, err := p.manifest(abi.Op_OP_CONFIGURE, &abi.Configuration{Json: p.config}); err != nil {
			return p.Fault(err)
		}
	}
	if p.mix != nil && !p.mixSent {
		p.mixSent = true
		if _, err := p.call(abi.Op_OP_MIX, p.mix, 0); err != nil {
			p.mix = nil // Replaying it would fail every pod.
			return p.Fault(err)
		}
	}
	return nil
}

func (p *Plugin) instantiate() (err error) {
	p.lives++
	p.epoch++
	p.mixSent = false
	p.instance, err = p.module.Instantiate(p.ctx, func(line string) { p.logger.Info("Plugin output", "text", line) })
	return err
}

// Fault discards the instance because of cause, and returns the error to report.
func (p *Plugin) Fault(cause error) error {
	p.Close()
	p.logger.Error(cause, "Plugin failed; it will be started afresh")
	return fmt.Errorf("plugin %s failed: %w", p.Manifest.Name, cause)
}

// Close frees the instance.
func (p *Plugin) Close() {
	if p.instance != nil {
		p.instance.Close()
		p.instance = nil
	}
}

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

type message interface {
	SizeVT() int
	MarshalToSizedBufferVT([]byte) (int, error)
}

func (p *Plugin) call(op abi.Op, request message, nodes int) (*abi.Answer, error) {
	size := request.SizeVT()
	p.buffer = slices.Grow(p.buffer[:0], size)[:size]
	if _, err := request.MarshalToSizedBufferVT(p.buffer); err != nil {
		return nil, err
	}
	encoded, err := p.instance.Call(op, p.buffer, fuelPerNode*sandbox.Fuel(nodes)+fuelPerByte*sandbox.Fuel(size))
	if err != nil {
		return nil, err
	}
	answer := &abi.Answer{}
	if err := answer.UnmarshalVT(encoded); err != nil {
		return nil, fmt.Errorf("its answer is not an Answer message: %w", err)
	}
	if answer.Epoch != p.guestEpoch {
		p.guestEpoch = answer.Epoch
		p.epoch++
	}
	if answer.Error != "" {
		return nil, errors.New(plainText(answer.Error))
	}
	return answer, nil
}

func (p *Plugin) manifest(op abi.Op, request *abi.Configuration) (*abi.Manifest, error) {
	answer, err := p.call(op, request, 0)
	if err != nil {
		return nil, err
	}
	m := answer.Manifest
	switch {
	case m == nil:
		return nil, errors.New("it gave no manifest")
	case !validName.MatchString(m.Name):
		return nil, fmt.Errorf("its name is %.70q; use up to 63 lower-case letters, digits and dashes", m.Name)
	case len(m.Roles) == 0 || slices.ContainsFunc(m.Roles, func(r abi.Role) bool { return r != abi.Role_ROLE_SCORE && r != abi.Role_ROLE_DEVICE }):
		return nil, errors.New("its manifest must list the score or the device role, and no other")
	case len(m.NodeLabels)+len(m.NodeAnnotations)+len(m.PodLabels)+len(m.PodAnnotations) > maxManifestKeys:
		return nil, fmt.Errorf("its manifest lists more than %d labels and annotations", maxManifestKeys)
	}
	return m, nil
}

// checkScores also makes the reasons fit for events and logs.
func checkScores(scores *abi.Scores, nodes int) error {
	if len(scores.GetValues()) != nodes || len(scores.GetRefusals()) != nodes || len(scores.GetReasons()) > nodes {
		return fmt.Errorf("it gave %d scores, %d refusals and %d reasons for %d nodes",
			len(scores.GetValues()), len(scores.GetRefusals()), len(scores.GetReasons()), nodes)
	}
	for i, score := range scores.Values {
		if math.IsNaN(float64(score)) || math.Abs(float64(score)) > abi.MaxScore {
			return fmt.Errorf("it gave the score %v, but scores lie within %d of zero", score, abi.MaxScore)
		}
		if scores.Refusals[i] > uint32(len(scores.Reasons)) {
			return fmt.Errorf("it refused a node with reason %d of %d", scores.Refusals[i], len(scores.Reasons))
		}
	}
	for i, reason := range scores.Reasons {
		if scores.Reasons[i] = plainText(reason); reason == "" {
			return errors.New("it refused a node with an empty reason")
		}
	}
	return nil
}

// plainText makes a plugin's text one short line of valid UTF-8.
func plainText(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return ' '
	}, text[:min(len(text), maxTextBytes)])
}
