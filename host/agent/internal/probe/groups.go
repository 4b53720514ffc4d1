package probe

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// groups reads control groups, by their path below the top of a hierarchy.
type groups struct {
	// The tops of the hierarchies, which under version 2 are all one.
	cpu, usage, memory, pressure string
	v2                           bool
}

func openGroups(dir string) (*groups, error) {
	if _, err := os.Stat(filepath.Join(dir, "cgroup.controllers")); err == nil {
		return &groups{cpu: dir, usage: dir, memory: dir, pressure: dir, v2: true}, nil
	}
	g := &groups{cpu: filepath.Join(dir, "cpu"), usage: filepath.Join(dir, "cpuacct"), memory: filepath.Join(dir, "memory"), pressure: filepath.Join(dir, "unified")}
	for _, top := range []*string{&g.cpu, &g.usage, &g.memory} {
		var err error
		if *top, err = filepath.EvalSymlinks(*top); err != nil {
			return nil, fmt.Errorf("%s has no control groups of version 1 or 2 (%w); mount the host's there, or give --cgroup-dir", dir, err)
		}
	}
	return g, nil
}

// The cgroupfs driver writes pod<uid>, and systemd's kubepods-<class>-pod<uid with underscores>.slice. A static
// pod's uid is a hash.
var podInPath = regexp.MustCompile(`(?:^|[-/])pod([0-9a-f][-_0-9a-f]{30,34}[0-9a-f])(?:$|\.slice|/)`)

// uidIn returns the uid of the first pod that a path leads through, or "".
func uidIn(path string) string {
	if match := podInPath.FindStringSubmatch(path); match != nil {
		return strings.ReplaceAll(match[1], "_", "-")
	}
	return ""
}

// findPods returns every pod's group by its uid. Looking for them spares the agent knowing the kubelet's driver and
// cgroup root.
func (g *groups) findPods() map[string]string {
	const deepest = 6
	found := map[string]string{}
	// Groups come and go meanwhile, so an error only ends that branch.
	_ = fs.WalkDir(os.DirFS(g.cpu), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return nil
		}
		uid := uidIn(entry.Name())
		if uid != "" {
			found[uid] = path
		}
		if uid != "" || strings.Count(path, "/") >= deepest {
			return fs.SkipDir
		}
		return nil
	})
	return found
}

// findContainer returns "" if the container has no group. CRI-O gives its monitor one with the same id.
func (g *groups) findContainer(pod, id string) string {
	entries, _ := os.ReadDir(filepath.Join(g.cpu, pod))
	for _, entry := range entries {
		if strings.Contains(entry.Name(), id) && !strings.Contains(entry.Name(), "conmon") {
			return filepath.Join(pod, entry.Name())
		}
	}
	return ""
}

// number reads the number after a key in a file, or without a key the one at its start.
func number(top, group, file, key string) (int64, error) {
	text, err := readGroupFile(filepath.Join(top, group), file)
	if err != nil {
		return 0, err
	}
	if key != "" {
		_, text, _ = strings.Cut("\n"+text, key)
	}
	text, _, _ = strings.Cut(text, "\n")
	value, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%s lacks a number: %w", filepath.Join(top, group, file), err)
	}
	return value, nil
}

// cpuTime is in microseconds.
func (g *groups) cpuTime(group string) (int64, error) {
	if g.v2 {
		return number(g.usage, group, "cpu.stat", "\nusage_usec ")
	}
	nanoseconds, err := number(g.usage, group, "cpuacct.usage", "")
	return nanoseconds / 1000, err
}

// workingSet is as the kubelet reckons it.
func (g *groups) workingSet(group string) (int64, error) {
	file, key := "memory.usage_in_bytes", "\ntotal_inactive_file "
	if g.v2 {
		file, key = "memory.current", "\ninactive_file "
	}
	used, err := number(g.memory, group, file, "")
	inactive, statErr := number(g.memory, group, "memory.stat", key)
	return max(0, used-inactive), cmp.Or(err, statErr)
}

func (g *groups) quota(group string) (quota, period int64, err error) {
	if g.v2 {
		var text string
		if text, err = readGroupFile(filepath.Join(g.cpu, group), "cpu.max"); err == nil {
			_, err = fmt.Sscan(strings.Replace(text, "max", strconv.Itoa(abi.NoQuota), 1), &quota, &period)
		}
	} else if quota, err = number(g.cpu, group, "cpu.cfs_quota_us", ""); err == nil {
		period, err = number(g.cpu, group, "cpu.cfs_period_us", "")
	}
	if err == nil && period <= 0 {
		err = fmt.Errorf("group %s has a period of %d", group, period)
	}
	return quota, period, err
}

// shares maps version 2's weights, 1 to 10,000, onto version 1's range.
func (g *groups) shares(group string) (int64, error) {
	if !g.v2 {
		return number(g.cpu, group, "cpu.shares", "")
	}
	weight, err := number(g.cpu, group, "cpu.weight", "")
	return 2 + (weight-1)*262_142/9999, err
}

// stalled returns the microseconds for which some of a group's threads have lacked a resource.
func (g *groups) stalled(group, resource string) (int64, error) {
	return number(g.pressure, group, resource+".pressure", " total=")
}

// threads returns the ids of those in a group and below it.
func (g *groups) threads(group string) (ids []string) {
	file, dir := "tasks", filepath.Join(g.cpu, group)
	if g.v2 {
		file = "cgroup.threads"
	}
	text, _ := readGroupFile(dir, file) // A group that has gone has none.
	ids = strings.Fields(text)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			ids = append(ids, g.threads(filepath.Join(group, entry.Name()))...)
		}
	}
	return ids
}
