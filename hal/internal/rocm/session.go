package rocm

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/inlay-scheduler/inlay/hal"
)

// A session is a library and what it has said since it started. Only calls on the library's line touch it, so
// the work of one that was too slow is there for the next.
type session struct {
	Library
	machine machine
	epoch   int
	// cards has each card's handles in order of partition, by address.
	cards     map[string][]entry
	described map[string][]part
}

type entry struct {
	Handle
	place
}

// A part is a device as the library describes it.
type part struct {
	Facts
	place
	xgmi []place
}

// A report is what the library says of a card.
type report struct {
	Health
	parts []part
}

func (m machine) start(path string) (*session, error) {
	library, err := m.Load(path)
	if err != nil {
		return nil, err
	}
	s := &session{Library: library, machine: m}
	if err = s.list(); err == nil && len(s.cards) == 0 {
		err = fmt.Errorf("it lists no card of PCI vendor %#04x", m.PCIVendor)
	}
	if err != nil {
		library.Stop()
		return nil, err
	}
	return s, nil
}

func (s *session) list() error {
	s.cards, s.described = map[string][]entry{}, map[string][]part{}
	handles, err := s.List()
	for _, handle := range handles {
		if at := s.machine.locate(handle.Domain, handle.Location); s.machine.owns(at.address, s.machine.PCIVendor) {
			s.cards[at.address] = append(s.cards[at.address], entry{handle, at})
		}
	}
	for _, entries := range s.cards {
		slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Compare(a.partition, b.partition) })
	}
	return err
}

// refresh restarts the library once for each epoch, since it makes its handles only when it starts. It returns
// the cards' addresses.
func (s *session) refresh(epoch int) []string {
	if s.epoch != epoch {
		s.cards = nil
		if s.Restart() == nil && s.list() == nil {
			s.epoch = epoch
		}
	}
	var addresses []string
	for address := range s.cards {
		addresses = append(addresses, address)
	}
	return addresses
}

// report has no parts for a card that the library does not list. It looks for links only if asked to.
func (s *session) report(address string, links bool) report {
	entries := s.cards[address]
	if len(entries) == 0 {
		return report{}
	}
	r := report{Health: s.Check(entries[0].Handle), parts: s.described[address]}
	if r.parts != nil {
		return r
	}
	for _, e := range entries {
		p := part{Facts: s.Describe(e.Handle), place: e.place}
		for other, peers := range s.cards {
			for _, peer := range peers {
				if links && other != address && s.Linked(e.Handle, peer.Handle) {
					p.xgmi = append(p.xgmi, peer.place)
				}
			}
		}
		r.parts = append(r.parts, p)
	}
	// A card that is failing or busy may have more to say later.
	if r.Fault == "" && r.parts[0].Memory.Known {
		s.described[address] = r.parts
	}
	return r
}

// measure returns the readings of a card's devices in order, or nil if the library divides the card differently.
func (s *session) measure(address string, devices int) []hal.Usage {
	if len(s.cards[address]) != devices {
		return nil
	}
	usage := make([]hal.Usage, devices)
	for i, e := range s.cards[address] {
		usage[i] = s.Measure(e.Handle, i == 0)
	}
	return usage
}
