package compare

import (
	"context"
	"fmt"
	"sync"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/inlay-scheduler/inlay/internal/sim/audit"
)

const markerName = "inlay-audit-marker"

// A claimLog keeps the changes to a cluster's claims for the audit. A nil one has none.
type claimLog struct {
	client kubernetes.Interface
	// marks gets nil for each marker that the watch has come to, and then the watch's error.
	marks chan error

	mu      sync.Mutex
	changes []claimChange
}

type claimChange struct {
	claim   *resourcev1.ResourceClaim
	deleted bool
}

// openClaimLog returns a log that ends with ctx, or nil for a cluster without slices.
func openClaimLog(ctx context.Context, client kubernetes.Interface, slices []*resourcev1.ResourceSlice) (*claimLog, error) {
	if len(slices) == 0 {
		return nil, nil
	}
	claims := client.ResourceV1().ResourceClaims("")
	list, err := claims.List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return nil, err
	}
	l := &claimLog{client: client, marks: make(chan error, 2)}
	run, err := follow(ctx, claims.Watch, list.ResourceVersion, func(claim *resourcev1.ResourceClaim, deleted bool) {
		if claim.Name == markerName && deleted {
			l.marks <- nil
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.changes = append(l.changes, claimChange{claim, deleted})
	})
	if err != nil {
		return nil, err
	}
	go func() { l.marks <- fmt.Errorf("watching claims: %w", run()) }()
	return l, nil
}

// catchUp shows an auditor all changes to claims up to now, after which it may see the pods that were read before the call.
// A claim that is made and deleted tells when the watch has come so far.
func (l *claimLog) catchUp(ctx context.Context, auditor *audit.Auditor) error {
	if l == nil {
		return nil
	}
	claims := l.client.ResourceV1().ResourceClaims(metav1.NamespaceDefault)
	if _, err := claims.Create(ctx, &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: markerName}}, metav1.CreateOptions{}); err != nil {
		return err
	}
	if err := claims.Delete(ctx, markerName, metav1.DeleteOptions{}); err != nil {
		return err
	}
	if err := <-l.marks; err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, change := range l.changes {
		auditor.ObserveClaim(change.claim, change.deleted)
	}
	l.changes = nil
	return nil
}
