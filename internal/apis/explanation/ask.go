package explanation

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/spf13/pflag"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/inlay-scheduler/inlay/internal/cli"
)

// polling slows down for a scheduler that is busy or away.
var polling = wait.Backoff{Duration: 50 * time.Millisecond, Factor: 1.2, Cap: time.Second, Steps: math.MaxInt32}

// An Asker puts a command's questions to the leading scheduler.
type Asker struct {
	loader    *clientcmd.ClientConfigLoadingRules
	client    dynamic.Interface
	namespace string
	timeout   time.Duration
}

// NewAsker adds --kubeconfig and --timeout to a command.
func NewAsker(flags *pflag.FlagSet, timeout time.Duration) *Asker {
	a := &Asker{loader: cli.Kubeconfig(flags)}
	flags.DurationVar(&a.timeout, "timeout", timeout, "how long to wait for the scheduler's answer")
	return a
}

// Through returns an asker that is connected already.
func Through(client dynamic.Interface, namespace string, timeout time.Duration) *Asker {
	return &Asker{client: client, namespace: namespace, timeout: timeout}
}

// Pod has the scheduler try a pod of the asker's namespace.
func (a *Asker) Pod(ctx context.Context, name string) (*Report, error) {
	return a.ask(ctx, a.namespace, Question{Pod: name})
}

func (a *Asker) checkTimeout() error {
	if a.timeout <= 0 {
		return fmt.Errorf("--timeout is %v; write a time above zero, such as 30s", a.timeout)
	}
	return nil
}

// Connect comes before the first question.
func (a *Asker) Connect() (dynamic.Interface, error) {
	if err := a.checkTimeout(); err != nil {
		return nil, err
	}
	config, err := cli.Connection(a.loader)
	if err == nil && a.namespace == "" {
		a.namespace, _, err = clientcmd.NewNonInteractiveDeferredLoadingClientConfig(a.loader, &clientcmd.ConfigOverrides{}).Namespace()
	}
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	a.client, err = dynamic.NewForConfig(config)
	return a.client, err
}

// SaveUsage returns once the scheduler has saved the card time up to now.
func (a *Asker) SaveUsage(ctx context.Context) error {
	report, err := a.ask(ctx, a.namespace, Question{SaveUsage: true})
	if err == nil && len(report.Notes) > 0 {
		return errors.New("the scheduler could not save: " + strings.Join(report.Notes, "; "))
	}
	return err
}

func (a *Asker) ask(ctx context.Context, namespace string, question Question) (*Report, error) {
	ctx, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	// Anyone may read an Explanation whose name they know, and nobody may list them.
	explanation := Explanation{
		TypeMeta:   metav1.TypeMeta{APIVersion: Resource.GroupVersion().String(), Kind: "Explanation"},
		ObjectMeta: metav1.ObjectMeta{Name: strings.ToLower(rand.Text()), Namespace: namespace}, Spec: question,
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&explanation)
	if err != nil {
		return nil, err
	}
	explanations := a.client.Resource(Resource).Namespace(namespace)
	_, err = explanations.Create(ctx, &unstructured.Unstructured{Object: content}, metav1.CreateOptions{})
	if status := new(apierrors.StatusError); errors.As(err, &status) && apierrors.IsNotFound(err) &&
		(status.ErrStatus.Details == nil || status.ErrStatus.Details.Kind != "namespaces") {
		return nil, errors.New("the scheduler cannot be asked, because the cluster lacks Inlay's Explanation CRD")
	} else if err != nil {
		return nil, fmt.Errorf("the scheduler cannot be asked: %w", err)
	}
	err = polling.DelayFunc().Until(ctx, false, true, func(ctx context.Context) (bool, error) {
		object, err := explanations.Get(ctx, explanation.Name, metav1.GetOptions{})
		if err == nil {
			err = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &explanation)
		}
		return explanation.Status != nil, err
	})
	switch {
	case err == nil:
		return explanation.Status, nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return nil, fmt.Errorf("no scheduler answered within %v", a.timeout)
	case ctx.Err() != nil:
		return nil, errors.New("interrupted")
	case apierrors.IsNotFound(err):
		return nil, errors.New("the scheduler dropped the question, as it does when too many are waiting; try again")
	}
	return nil, fmt.Errorf("reading the scheduler's answer: %w", err)
}
