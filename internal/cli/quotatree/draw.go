package quotatree

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

type drawing struct {
	table *tabwriter.Writer
	notes []string
}

// draw writes a row for each resource of each quota, and then what is wrong.
func draw(out io.Writer, tops []*node) error {
	if len(tops) == 0 {
		_, err := fmt.Fprintln(out, "The cluster has no quotas.")
		return err
	}
	var text bytes.Buffer
	d := drawing{table: tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)}
	fmt.Fprintln(d.table, "QUOTA\tRESOURCE\tMIN\tMAX\tRUNTIME\tUSED\tWAITING")
	for _, top := range tops {
		d.add(top, "", "", false)
	}
	_ = d.table.Flush() // A buffer takes everything.
	if len(d.notes) > 0 {
		fmt.Fprintf(&text, "\n%s\n", strings.Join(d.notes, "\n"))
	}
	_, err := out.Write(padding.ReplaceAll(text.Bytes(), []byte("\n")))
	return err
}

// padding is what the table leaves before an empty last cell.
var padding = regexp.MustCompile(` +\n`)

// add starts the quota's first row with branch, and all other rows, its children's too, with trunk.
func (d *drawing) add(n *node, branch, trunk string, parentBroken bool) {
	label, waiting := branch+n.Name, strconv.Itoa(n.Waiting)
	if n.Broken != "" {
		if label += " (broken)"; !parentBroken {
			d.notes = append(d.notes, printable(n.Name+" is broken: "+n.Broken))
		}
	}
	for _, warning := range n.Warnings {
		d.notes = append(d.notes, printable(n.Name+": "+warning))
	}
	below := trunk
	if len(n.Children) > 0 {
		below += "│"
	}
	if len(n.Max) == 0 {
		fmt.Fprintf(d.table, "%s\t-\t-\t-\t-\t-\t%s\n", label, waiting)
	}
	for _, name := range slices.Sorted(maps.Keys(n.Max)) {
		amount, runtime := func(list corev1.ResourceList) string { return elasticquota.Amount(name, list[name]) }, "-"
		if n.shares() {
			runtime = amount(n.Runtime)
		}
		fmt.Fprintf(d.table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", label, printable(string(name)), amount(n.Min), amount(n.Max), runtime, amount(n.Used), waiting)
		label, waiting = below, ""
	}
	for i, child := range n.Children {
		if i < len(n.Children)-1 {
			d.add(child, trunk+"├─ ", trunk+"│  ", n.Broken != "")
		} else {
			d.add(child, trunk+"└─ ", trunk+"   ", n.Broken != "")
		}
	}
}

// printable keeps a user's text from steering the terminal or the table.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
