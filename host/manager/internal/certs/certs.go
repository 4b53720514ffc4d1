// Package certs keeps the webhooks' certificate in a Secret that all replicas share, and a copy of it in a folder.
// Gatekeeper's rotator makes and renews it: an authority for ten years, and under it a certificate for one, each
// replaced 90 days before its end.
package certs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/open-policy-agent/cert-controller/pkg/rotator"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const authorityFile, authorityKey = "ca.crt", "ca.key"

// Options says where the certificate is kept, and the DNS name that it is for.
type Options struct {
	Secret    types.NamespacedName
	Dir, Host string
}

// Keep runs until ctx ends, once in a process. It calls ready when the folder first holds a valid certificate.
func Keep(ctx context.Context, connection *rest.Config, options Options, ready func()) error {
	if err := os.MkdirAll(options.Dir, 0o700); err != nil {
		return fmt.Errorf("--cert-dir must be writable: %w", err)
	}
	// It has a manager of its own, because the webhooks' cannot start without the files.
	m, err := manager.New(connection, manager.Options{
		Metrics: metricsserver.Options{BindAddress: "0"},
		Cache: cache.Options{DefaultNamespaces: map[string]cache.Config{
			options.Secret.Namespace: {FieldSelector: fields.OneTermEqualSelector("metadata.name", options.Secret.Name)},
		}},
	})
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	c := &copier{options: options, client: m.GetClient(), ready: sync.OnceFunc(ready), fail: stop}
	if err := c.provide(ctx, m.GetAPIReader()); err != nil {
		return fmt.Errorf("--cert-secret %s: %w", options.Secret, err)
	}
	err = errors.Join(
		// It is given no webhooks: the registration carries the authority from the folder.
		rotator.AddRotator(m, &rotator.CertRotator{
			SecretKey: options.Secret, CertDir: options.Dir, DNSName: options.Host,
			CAName: "inlay-manager-ca", CAOrganization: "Inlay", IsReady: make(chan struct{}),
		}),
		builder.ControllerManagedBy(m).Named("certificate-files").For(&corev1.Secret{}).Complete(c),
	)
	if err != nil {
		return err
	}
	return errors.Join(m.Start(ctx), context.Cause(ctx))
}

type copier struct {
	options Options
	client  client.Client
	ready   func()
	fail    context.CancelCauseFunc
}

// provide makes the Secret, which the rotator only fills, and refuses one that it would destroy.
func (c *copier) provide(ctx context.Context, reader client.Reader) error {
	key := c.options.Secret
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
	err := reader.Get(ctx, key, secret)
	if apierrors.IsNotFound(err) {
		return client.IgnoreAlreadyExists(c.client.Create(ctx, secret))
	} else if err == nil && len(secret.Data[corev1.TLSCertKey]) > 0 && len(secret.Data[authorityKey]) == 0 {
		return errors.New("it holds a certificate of another issuer; mount that at --cert-dir instead, or name a new Secret")
	}
	return err
}

// Reconcile implements reconcile.Reconciler. The files stay as they are while the Secret has nothing better.
func (c *copier) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var secret corev1.Secret
	if err := c.client.Get(ctx, request.NamespacedName, &secret); apierrors.IsNotFound(err) {
		return reconcile.Result{}, c.provide(ctx, c.client)
	} else if err != nil {
		return reconcile.Result{}, err
	}
	data := secret.Data
	// The rotator replaces what is not valid, which is another change.
	if valid, _ := rotator.ValidCert(data[authorityFile], data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey], c.options.Host, nil, time.Now()); !valid {
		return reconcile.Result{}, nil
	}
	// The server reads the authority once the certificate matches the key, so the certificate is written last.
	for _, name := range []string{authorityFile, corev1.TLSPrivateKeyKey, corev1.TLSCertKey} {
		path := filepath.Join(c.options.Dir, name)
		if present, _ := os.ReadFile(path); bytes.Equal(present, data[name]) { // What cannot be read is written.
			continue
		}
		if err := os.WriteFile(path, data[name], 0o600); err != nil {
			c.fail(fmt.Errorf("--cert-dir must be writable: %w", err))
			return reconcile.Result{}, nil
		}
	}
	c.ready()
	return reconcile.Result{}, nil
}
