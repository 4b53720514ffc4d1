package explanation

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic/fake"
	clienttesting "k8s.io/client-go/testing"
)

func TestAnUnansweredQuestionSaysWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewSimpleDynamicClient(runtime.NewScheme())
		ask := func(ctx context.Context) error {
			_, err := (&Asker{client: client, timeout: time.Minute}).ask(ctx, "team", Question{Pod: "p"})
			return err
		}
		require.EqualError(t, ask(t.Context()), "no scheduler answered within 1m0s")

		ctx, interrupt := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, interrupt)
		require.EqualError(t, ask(ctx), "interrupted")

		client.PrependReactor("get", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
			return true, nil, apierrors.NewNotFound(Resource.GroupResource(), "random")
		})
		require.ErrorContains(t, ask(t.Context()), "the scheduler dropped the question")
	})
}

func TestATimeoutOfZeroIsRefused(t *testing.T) {
	command := NewCommand()
	command.SetArgs([]string{"-f", "absent.yaml", "--timeout", "0"})
	command.SetOut(io.Discard)
	command.SetErr(io.Discard)
	require.ErrorContains(t, command.Execute(), "--timeout is 0s")
}
