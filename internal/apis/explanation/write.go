package explanation

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
)

// A page is text in columns. Its cells come from plugins and from users' objects, so they are kept to plain text.
type page struct{ *tabwriter.Writer }

func (p page) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = guest.PlainText(cell, len(cell))
	}
	fmt.Fprintln(p, strings.Join(cells, "\t"))
}

func write(out io.Writer, reports []*Report) error {
	p := page{tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)}
	for i, r := range reports {
		if i > 0 {
			p.row()
		}
		p.row(r.Pod + map[State]string{Placed: " is on node ", Fits: " would go to node ", Waiting: " cannot run now"}[r.State] + r.Node + ".")
		if r.Summary != "" {
			p.row(r.Summary)
		}
		for _, note := range r.Notes {
			p.row("Note: " + note)
		}
		if r.State == Waiting && r.Nodes == 0 && len(r.Notes) == 0 && r.Summary == "" { // Whatever else ends an attempt early leaves a note.
			p.row("The cluster has no nodes.")
		}
		p.quota(r.Quota)
		p.refusals(r)
		p.decision(r.Decision)
	}
	return p.Flush()
}

func (p page) quota(q *Quota) {
	if q == nil {
		return
	}
	p.row()
	switch {
	case q.Refusal != "":
		p.row("Quota " + q.Name + " refuses it: " + q.Refusal)
	case q.Limit != "":
		p.row("Quota " + q.Name + " refuses it some cards, and none of the others is to be had: " + q.Limit)
	case len(q.UnusableModels) > 0:
		p.row("Quota " + q.Name + " does not refuse it, but it cannot use the idle cards of " + strings.Join(q.UnusableModels, ", ") + ".")
	default:
		p.row("Quota " + q.Name + " has room for it.")
	}
	for i, cells := range q.Figures() {
		for j := 0; i == 0 && j < len(cells); j++ {
			cells[j] = strings.ToUpper(cells[j])
		}
		p.row(cells...)
	}
}

func (p page) refusals(r *Report) {
	if len(r.Refusals) == 0 {
		return
	}
	refused := 0
	for _, refusal := range r.Refusals {
		refused += refusal.Nodes
	}
	p.row()
	p.row(fmt.Sprintf("%d of %d nodes are refused.", refused, r.Nodes))
	p.row("NODES", "BY", "EXAMPLE", "REASON")
	for _, refusal := range r.Refusals {
		if refusal.Meaning != "" {
			refusal.Reason += " (" + refusal.Meaning + ")"
		}
		p.row(fmt.Sprint(refusal.Nodes), refusal.By, refusal.Example, refusal.Reason)
	}
	if miss := r.Nearest; miss != nil {
		p.row()
		p.row(fmt.Sprintf("Nearest miss: %s, refused by %s: %s", miss.Node, miss.By, miss.Reason))
		for _, lack := range miss.Lacks {
			p.row("  " + lack)
		}
	}
}

func (p page) decision(d *Decision) {
	if d == nil {
		return
	}
	header := []string{"NODE", "TOTAL"}
	for _, plugin := range d.Plugins {
		if plugin.Weight != 1 {
			plugin.Name += fmt.Sprintf(" (x%g)", plugin.Weight)
		}
		header = append(header, plugin.Name)
	}
	p.row()
	p.row(header...)
	for _, node := range d.Nodes {
		cells, total := []string{node.Node, ""}, 0.0
		for i, score := range node.Scores[:min(len(node.Scores), len(d.Plugins))] {
			cells, total = append(cells, fmt.Sprintf("%.2f", score)), total+d.Plugins[i].Weight*float64(score)
		}
		cells[1] = fmt.Sprintf("%.2f", total)
		p.row(cells...)
	}
}
