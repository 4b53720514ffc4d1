package dashboard

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/inlay-scheduler/inlay/internal/apis/usagerecord"
)

const usageDays = 14

// A history has each quota's own card-hours on each day. The last day is today, in UTC.
type history struct {
	hours      map[string][usageDays]float64
	incomplete bool
}

func (d *Dashboard) askUsage(ctx context.Context) (*history, time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	h := &history{hours: map[string][usageDays]float64{}}
	first := usagerecord.DayOf(d.Now()) - usageDays + 1
	err := usagerecord.Client{Interface: d.Dynamic}.Days(ctx, first, func(record *usagerecord.Record, malformed error) {
		rows, err := record.Rows()
		if malformed != nil || err != nil {
			h.incomplete = true
			return
		}
		for _, row := range rows {
			if day, hours := record.Spec.Day-first, h.hours[row.Quota]; day >= 0 && day < usageDays {
				hours[day] += float64(row.CardMicroseconds) / float64(time.Hour.Microseconds())
				h.hours[row.Quota] = hours
			}
		}
	})
	return h, 30 * time.Second, err
}

// usageNote says what the history lacks, or is "".
func usageNote(a answer[*history]) string {
	switch {
	case apierrors.IsNotFound(a.err):
		return "Past usage is unknown, because the cluster lacks Inlay's UsageRecord CRD."
	case a.err != nil:
		return clip("Past usage is unknown: " + a.err.Error())
	case a.value != nil && a.value.incomplete:
		return "Some past usage could not be read; inlayctl usage says which."
	}
	return ""
}
