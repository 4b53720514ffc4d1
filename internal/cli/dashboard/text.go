package dashboard

import (
	"strings"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

const clipBytes = 400

// clip bounds a text that anyone may have written.
func clip(text string) string { return clipAt(clipBytes, text) }

func clipAt(most int, text string) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "…"
}

func cards(milli int64) string {
	return elasticquota.Amount(elasticquota.GPUMilli, elasticquota.Quantity(elasticquota.GPUMilli, milli))
}

func gibibytes(mebibytes int64) string { return elasticquota.GiB(float64(mebibytes) * (1 << 20)) }
