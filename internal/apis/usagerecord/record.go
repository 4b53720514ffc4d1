// Package usagerecord is the form in which card time is saved in the cluster, and the command that reports it.
//
// Records add up. Each leader writes records of its own and changes no others, so it cannot damage what it cannot read.
package usagerecord

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/pager"
)

const (
	// Version is that of a record's data.
	Version = 1
	// KeptDays is how long after its day a record is deleted.
	KeptDays = 400
	// MaxRows and MaxModelBytes keep a record under 1 MiB, even with the longest names.
	MaxRows       = 2000
	MaxModelBytes = 96

	maxRowsBytes = 8 << 20
	pageSize     = 50

	dayLabel     = "inlay.dev/usage-day"
	versionLabel = "inlay.dev/usage-version"
	stateLabel   = "inlay.dev/queue-state"
)

// Resource is where the API serves the records.
var Resource = schema.GroupVersionResource{Group: "inlay.dev", Version: "v1alpha1", Resource: "usagerecords"}

// A Day is in UTC, and counted from 1970.
type Day int64

const secondsInDay = 24 * 60 * 60

// DayOf returns the day of a time.
func DayOf(t time.Time) Day { return Day(t.Unix() / secondsInDay) }

// Start returns its first moment.
func (d Day) Start() time.Time { return time.Unix(int64(d)*secondsInDay, 0).UTC() }

// A Record holds some of a day's rows, or a queue plugin's state.
type Record struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec Spec `json:"spec"`
}

// Spec has the same fields in every version. Only the form of Data may change.
type Spec struct {
	Version int `json:"version"`
	Day     Day `json:"day"`
	// Until is the time up to which the rows are counted, or at which the state was saved.
	Until metav1.MicroTime `json:"until"`
	// Complete is set on the last record of a save: all that was counted up to then is in some record.
	Complete *metav1.MicroTime `json:"complete,omitempty"`
	Plugin   string            `json:"plugin,omitempty"`
	Data     []byte            `json:"data,omitempty"`
}

// An Account is what card time is counted by.
type Account struct {
	Quota     string `json:"quota"`
	Namespace string `json:"namespace"`
	Model     string `json:"model"`
}

// A Row is an account's card time on the record's day.
type Row struct {
	Account
	// CardMicroseconds is thousandths of a card times milliseconds.
	CardMicroseconds int64 `json:"cardMicroseconds"`
}

// Encode returns rows as a record's data.
func Encode(rows []Row) []byte {
	var data bytes.Buffer
	// These fail only for an unknown level, or if the buffer does.
	zipper, _ := gzip.NewWriterLevel(&data, gzip.BestSpeed)
	_ = json.NewEncoder(zipper).Encode(rows)
	_ = zipper.Close()
	return data.Bytes()
}

// Rows decodes the data of a record that is no plugin's.
func (r *Record) Rows() (rows []Row, err error) {
	if r.Spec.Version != Version {
		return nil, fmt.Errorf("it has version %d, and this program reads version %d", r.Spec.Version, Version)
	}
	var text []byte
	unzipper, err := gzip.NewReader(bytes.NewReader(r.Spec.Data))
	if err == nil {
		text, err = io.ReadAll(io.LimitReader(unzipper, maxRowsBytes))
	}
	if err == nil {
		err = json.Unmarshal(text, &rows)
	}
	for _, row := range rows {
		if row.CardMicroseconds < 0 {
			err = errors.New("a card time is negative")
		}
	}
	if err != nil {
		return nil, fmt.Errorf("its data is damaged: %w", err)
	}
	return rows, nil
}

// A Client reads and writes records.
type Client struct{ dynamic.Interface }

// A Visit is given as much of a record as could be decoded.
type Visit func(record *Record, malformed error)

// Days visits the records of card time from a day on.
func (c Client) Days(ctx context.Context, first Day, visit Visit) error {
	return c.list(ctx, fmt.Sprintf("!%s,%s>%d", stateLabel, dayLabel, max(first-1, 0)), visit)
}

// States visits the records of plugins' states.
func (c Client) States(ctx context.Context, visit Visit) error { return c.list(ctx, stateLabel, visit) }

func (c Client) list(ctx context.Context, selector string, visit Visit) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return c.Resource(Resource).List(ctx, options)
	})
	pages.PageSize, pages.PageBufferSize = pageSize, 1
	return pages.EachListItem(ctx, metav1.ListOptions{LabelSelector: selector}, func(item runtime.Object) error {
		object, record := item.(*unstructured.Unstructured), &Record{}
		err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, record)
		record.Name, record.CreationTimestamp = object.GetName(), object.GetCreationTimestamp()
		visit(record, err)
		return nil
	})
}

// Write creates or replaces a record, in this program's version.
func (c Client) Write(ctx context.Context, name string, spec Spec) error {
	spec.Version = Version
	labels := map[string]string{dayLabel: strconv.FormatInt(int64(spec.Day), 10), versionLabel: strconv.Itoa(Version)}
	if spec.Plugin != "" {
		labels[stateLabel] = "true"
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&Record{
		TypeMeta:   metav1.TypeMeta{APIVersion: Resource.GroupVersion().String(), Kind: "UsageRecord"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}, Spec: spec,
	})
	if err == nil {
		_, err = c.Resource(Resource).Apply(ctx, name, &unstructured.Unstructured{Object: content}, metav1.ApplyOptions{FieldManager: "inlay", Force: true})
	}
	return err
}

// Expire deletes the records of this version that are older than KeptDays.
func (c Client) Expire(ctx context.Context, today Day) error {
	selector := fmt.Sprintf("%s=%d,%s<%d", versionLabel, Version, dayLabel, max(today-KeptDays, 0))
	return c.Resource(Resource).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: selector})
}
