package hooks

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBadOptionsAreRefusedBeforeAPortIsTaken(t *testing.T) {
	const address = "127.0.0.1:0"
	for want, options := range map[string]Options{
		"give either --webhook-url or --webhook-service": {Address: address, URL: "https://127.0.0.1", Service: "a/b"},
		"give --webhook-bind-address":                    {Service: "a/b"},
		`--webhook-url is "http://127.0.0.1"`:            {Address: address, URL: "http://127.0.0.1"},
		"write NAMESPACE/NAME":                           {Address: address, Service: "b"},
		"--cert-dir must hold the webhooks' tls.crt":     {Address: address, CertDir: t.TempDir()},
	} {
		_, err := Listen(t.Context(), options)
		require.ErrorContains(t, err, want)
	}
}
