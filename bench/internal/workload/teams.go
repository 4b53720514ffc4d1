package workload

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/configfile"
)

var (
	notInNames = regexp.MustCompile(`[^a-z0-9]+`)
	// reservedName matches the namespaces and quotas that mean something to Kubernetes or to Inlay.
	reservedName = regexp.MustCompile(`^(kube-|koordinator-|inlay-system$|default$)`)
)

// plainLetters returns a name in lower case, without accents.
func plainLetters(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.Is(unicode.Mn, r) {
			return -1
		}
		return unicode.ToLower(r)
	}, norm.NFKD.String(name))
}

// noteAlikeTeams tells of the first two names that may be meant as one.
func (t *Timeline) noteAlikeTeams() {
	seen := map[string]string{}
	for _, team := range t.Tenants() {
		key := strings.Join(strings.FieldsFunc(plainLetters(team), func(r rune) bool { return unicode.IsPunct(r) || unicode.IsSpace(r) }), "")
		if other, found := seen[key]; found {
			t.Notes = append(t.Notes, fmt.Sprintf("Teams %+.60q and %+.60q look alike, but count as two", other, team))
			return
		}
		seen[key] = team
	}
}

// validNames gives each team a name of its own that suits a namespace and a quota. A team that has one keeps it.
func validNames(teams []string) map[string]string {
	const longest = 50
	valid := func(team string) string {
		name := strings.Trim(notInNames.ReplaceAllString(plainLetters(team), "-"), "-")
		if reservedName.MatchString(name) {
			name = "team-" + name
		}
		return cmp.Or(strings.TrimRight(name[:min(len(name), longest)], "-"), "team")
	}
	names, taken, copies := map[string]string{}, sets.New[string](), map[string]int{}
	for _, team := range teams {
		if valid(team) == team {
			names[team] = team
			taken.Insert(team)
		}
	}
	for _, team := range teams {
		for base := valid(team); names[team] == ""; {
			name := base
			if copies[base]++; copies[base] > 1 {
				name = fmt.Sprintf("%s-%d", base, copies[base])
			}
			if !taken.Has(name) && !reservedName.MatchString(name) {
				names[team] = name
				taken.Insert(name)
			} else if reservedName.MatchString(name) {
				base = "team-" + base
			}
		}
	}
	return names
}

// nameNamespaces gives a namespace to each team that has jobs, and to the others.
func (t *Timeline) nameNamespaces(others ...string) map[string]string {
	names := validNames(append(t.Tenants(), others...))
	for i := range t.Lives {
		t.Lives[i].Namespace = names[t.Lives[i].Tenant]
	}
	return names
}

var teamTable = table{required: []string{"team", "gpus"}, maxRows: MaxQuotas}

// LoadTeams makes a quota of each team in a file, with its gpus as min and the timeline's nodes as max, and puts the jobs in them.
func (t *Timeline) LoadTeams(file string) ([]*elasticquota.ElasticQuota, error) {
	data, err := configfile.ReadFile(file, maxTableBytes)
	if err != nil {
		return nil, err
	}
	return t.parseTeams(file, data)
}

func (t *Timeline) parseTeams(file string, data []byte) (quotas []*elasticquota.ElasticQuota, err error) {
	var teams []string
	withJobs, cards, shares, lines := t.Tenants(), t.Cards(), map[string]int64{}, map[string]int{}
	err = teamTable.read(file, data, func(r *row) {
		team, gpus := r.written("team"), r.number("gpus", MaxNodes*maxNodeCards)
		switch {
		case totalName.MatchString(team) && !slices.Contains(withJobs, team):
			r.fail("team is %q, which has no jobs and looks like a row of totals; remove the row", team)
		case lines[team] > 0:
			r.fail("team %.60q is on line %d too", team, lines[team])
		case gpus > cards:
			r.fail("gpus is %d, but the nodes have only %d cards", gpus, cards)
		}
		teams, shares[team], lines[team] = append(teams, team), gpus, r.line
	})
	if err != nil {
		return nil, err
	}
	for _, team := range withJobs {
		if lines[team] == 0 {
			return nil, fmt.Errorf("%s lacks team %.60q, which has jobs; add it, with 0 gpus if it has no guarantee", file, team)
		}
	}
	gpu := func(cards int64) corev1.ResourceList {
		return corev1.ResourceList{elasticquota.GPUMilli: *resource.NewQuantity(cards*WholeCard, resource.DecimalSI)}
	}
	slices.Sort(teams)
	names := t.nameNamespaces(teams...)
	for _, team := range teams {
		q := elasticquota.New(names[team], names[team])
		q.Spec, q.Labels[elasticquota.ParentLabel] = elasticquota.Spec{Min: gpu(shares[team]), Max: gpu(cards)}, elasticquota.Root
		quotas = append(quotas, q)
	}
	for i := range t.Lives {
		t.Lives[i].Quota = t.Lives[i].Namespace
	}
	return quotas, nil
}

// JoinQuotas puts each job in the quota that is named as its team's namespace is, if that quota takes pods.
func (t *Timeline) JoinQuotas(takesPods map[string]bool) error {
	for i, life := range t.Lives {
		if takes, exists := takesPods[life.Namespace]; takes {
			t.Lives[i].Quota = life.Namespace
		} else if exists {
			return fmt.Errorf("team %.60q has jobs, but quota %s has children, and only those take pods; rename one of the two", life.Tenant, life.Namespace)
		}
	}
	return nil
}
