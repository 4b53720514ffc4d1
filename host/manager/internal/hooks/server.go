// Package hooks serves admission webhooks for any kind, and keeps the API server told of them.
package hooks

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/certwatcher"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/inlay-scheduler/inlay/internal/notify"
)

// Never is the Strict of a hook whose outage refuses nothing.
const Never = "false"

// A Hook is one webhook.
type Hook struct {
	// Name is a domain, which users see in refusals.
	Name, Path string
	Mutating   bool
	// Writes is set if the handler changes other objects, which it must not do in a dry run.
	Writes     bool
	Resource   schema.GroupVersionResource
	Operations []registrationv1.OperationType
	// Namespaces selects those whose requests the hook may see. Nil means all.
	Namespaces *metav1.LabelSelector
	// When returns a CEL condition for the requests that are worth a call. Nil means all.
	When func(context.Context) (string, error)
	// Strict is a CEL condition for those of them that are refused while the hook cannot be reached. Empty means all.
	Strict  string
	Handler admission.HandlerFunc
}

// Options says where the webhooks are served, and how the API server gets there.
type Options struct {
	// Name is that of the two webhook configurations.
	Name             string
	Address, CertDir string
	URL, Service     string
}

// A Server without an address does nothing.
type Server struct {
	options     Options
	listener    net.Listener
	certificate *certwatcher.CertWatcher
	// url and service are nil if someone else registers the webhooks.
	url     *url.URL
	service *registrationv1.ServiceReference
	stale   notify.Bell
}

// Listen checks the options and takes the port.
func Listen(ctx context.Context, options Options) (s *Server, err error) {
	s = &Server{options: options, stale: notify.New()}
	if err := s.readTarget(); err != nil || options.Address == "" {
		return s, err
	}
	if s.certificate, err = certwatcher.New(filepath.Join(options.CertDir, "tls.crt"), filepath.Join(options.CertDir, "tls.key")); err != nil {
		return nil, fmt.Errorf("--cert-dir must hold the webhooks' tls.crt and tls.key: %w", err)
	}
	if s.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", options.Address); err != nil {
		return nil, fmt.Errorf("--webhook-bind-address: %w", err)
	}
	if s.url != nil && s.url.Port() == "0" {
		s.url.Host = net.JoinHostPort(s.url.Hostname(), fmt.Sprint(s.listener.Addr().(*net.TCPAddr).Port))
	}
	// A new certificate may have a new authority.
	s.certificate.RegisterCallback(func(tls.Certificate) { s.Refresh() })
	return s, nil
}

func (s *Server) readTarget() (err error) {
	switch o := s.options; {
	case o.URL != "" && o.Service != "":
		return errors.New("give either --webhook-url or --webhook-service")
	case o.URL+o.Service != "" && o.Address == "":
		return errors.New("webhooks that are not served cannot be registered; give --webhook-bind-address")
	case o.URL != "":
		if s.url, err = url.Parse(o.URL); err != nil || s.url.Scheme != "https" || s.url.Hostname() == "" {
			return fmt.Errorf("--webhook-url is %.80q; write one like https://manager.example.com:9443", o.URL)
		}
	case o.Service != "":
		namespace, name, _ := strings.Cut(o.Service, "/")
		if namespace == "" || name == "" {
			return fmt.Errorf("--webhook-service is %.80q; write NAMESPACE/NAME", o.Service)
		}
		s.service = &registrationv1.ServiceReference{Namespace: namespace, Name: name}
	}
	return nil
}

// Host returns the name by which the API server calls the webhooks, or "" if someone else registers them.
func (o Options) Host() (string, error) {
	s := &Server{options: o}
	switch err := s.readTarget(); {
	case err != nil:
		return "", err
	case s.url != nil:
		return s.url.Hostname(), nil
	case s.service != nil:
		return s.service.Name + "." + s.service.Namespace + ".svc", nil
	}
	return "", nil
}

// Close gives the port back.
func (s *Server) Close() {
	if s.listener != nil {
		_ = s.listener.Close() // The manager has closed it already if it ran.
	}
}

// Refresh says that a hook's condition may have changed. It does not wait.
func (s *Server) Refresh() { s.stale.Ring() }

// AddTo has every replica serve the hooks, and the leader register them.
func (s *Server) AddTo(m manager.Manager, hooks []Hook) error {
	if s.listener == nil {
		return nil
	}
	mux := http.NewServeMux()
	for _, hook := range hooks {
		handler, err := hook.httpHandler()
		if err != nil {
			return err
		}
		mux.Handle(hook.Path, handler)
	}
	err := errors.Join(m.Add(s.certificate), m.Add(&manager.Server{
		Name:            "webhooks",
		Server:          &http.Server{Handler: mux, ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute},
		Listener:        tls.NewListener(s.listener, &tls.Config{GetCertificate: s.certificate.GetCertificate, MinVersion: tls.VersionTLS12}),
		ShutdownTimeout: new(10 * time.Second),
	}))
	if err != nil || s.url == nil && s.service == nil {
		return err
	}
	return m.Add(manager.RunnableFunc(func(ctx context.Context) error { return s.keepRegistered(ctx, m.GetClient(), hooks) }))
}
