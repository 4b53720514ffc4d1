package scheduler

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/dryrun"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/gauges"
)

// serve starts the two routes that HAMi's users know.
func (s *scheduler) serve(ctx context.Context, client kubernetes.Interface) error {
	if s.options.Metrics.Address != "" {
		registry := prometheus.NewRegistry()
		registry.MustRegister(append(s.collectors(), gauges.New(s.core.Ledger, s.core.ResourceQuotas, s.options.LegacyMetrics))...)
		go s.options.Metrics.Serve(ctx, client, registry)
	}
	if address := s.options.FilterAddress; address != "" {
		handler := dryrun.Handler{Ledger: s.core.Ledger, Between: s.dryRun, Judge: s.core.Judge}
		if err := listen(ctx, address, "POST /filter", handler); err != nil {
			return fmt.Errorf("--filter-bind-address: %w", err)
		}
	}
	return nil
}

func listen(ctx context.Context, address, route string, handler http.Handler) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle(route, handler)
	server := &http.Server{Handler: mux, ReadTimeout: 30 * time.Second, WriteTimeout: time.Minute}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			klog.FromContext(ctx).Error(err, "Stopped serving", "route", route)
		}
	}()
	return nil
}
