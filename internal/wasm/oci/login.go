package oci

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"oras.land/oras-go/v2/registry"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/credentials"
)

// savedLogin reads Docker's configuration only once a registry asks for a login.
func savedLogin(ctx context.Context, host string) (auth.Credential, error) {
	store, err := credentials.NewStoreFromDocker(credentials.StoreOptions{})
	if err != nil {
		return auth.EmptyCredential, err
	}
	return credentials.Credential(store)(ctx, host)
}

// secretLogins returns the secrets' logins for a registry, and then the anonymous one: a registry refuses a login that
// has expired even where it needs none. It runs no credential helper.
func secretLogins(ctx context.Context, reference registry.Reference, configs [][]byte) ([]auth.CredentialFunc, error) {
	// The store's keys are bare hosts, while Docker Hub's login goes by a URL on another host than its images do.
	alias, _, _ := strings.Cut(strings.TrimPrefix(credentials.ServerAddressFromRegistry(reference.Registry), "https://"), "/")
	var logins []auth.CredentialFunc
	for i, config := range configs {
		store, err := credentials.NewMemoryStoreFromDockerConfig(config)
		if err != nil {
			// The library's message may quote the password.
			return nil, fmt.Errorf(`pull secret %d is not a Docker configuration; make it with "kubectl create secret docker-registry"`, i+1)
		}
		for _, host := range []string{reference.Registry, alias} {
			if credential, err := store.Get(ctx, host); err == nil && credential != auth.EmptyCredential {
				logins = append(logins, auth.StaticCredential(reference.Registry, credential))
				break
			}
		}
	}
	return append(logins, nil), nil
}

// withEach tries logins until one is not denied, and otherwise returns the first denial.
func withEach(logins []auth.CredentialFunc, try func(auth.CredentialFunc) error) (denied error) {
	for _, login := range logins {
		err := try(login)
		if !isDenied(err) {
			return err
		}
		denied = cmp.Or(denied, err)
	}
	return denied
}
