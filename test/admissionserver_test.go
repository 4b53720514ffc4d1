package test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/open-policy-agent/cert-controller/pkg/rotator"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// registered returns how each webhook is called, by its name.
func (r *admissionRig) registered() map[string]registrationv1.WebhookClientConfig {
	all, api := map[string]registrationv1.WebhookClientConfig{}, r.AdmissionregistrationV1()
	for _, hook := range must(api.MutatingWebhookConfigurations().Get(r.Context(), "inlay-manager", metav1.GetOptions{})).Webhooks {
		all[hook.Name] = hook.ClientConfig
	}
	for _, hook := range must(api.ValidatingWebhookConfigurations().Get(r.Context(), "inlay-manager", metav1.GetOptions{})).Webhooks {
		all[hook.Name] = hook.ClientConfig
	}
	return all
}

// callerOf trusts only the authority that the API server has been given.
func callerOf(hook registrationv1.WebhookClientConfig) *http.Client {
	trusted := &tls.Config{RootCAs: must(cert.NewPoolFromBytes(hook.CABundle)), MinVersion: tls.VersionTLS12}
	return &http.Client{Transport: &http.Transport{TLSClientConfig: trusted, MaxIdleConnsPerHost: 64}, Timeout: time.Minute}
}

func postReview(client *http.Client, url string, body []byte) (*admissionv1.AdmissionResponse, *x509.Certificate, error) {
	reply, err := client.Post(url, "application/json", bytes.NewReader(body))
	if err != nil {
		return nil, nil, err
	}
	defer reply.Body.Close()
	var review admissionv1.AdmissionReview
	text, err := io.ReadAll(reply.Body)
	if err == nil {
		err = json.Unmarshal(text, &review)
	}
	return review.Response, reply.TLS.PeerCertificates[0], err
}

func reviewOf(object []byte) []byte {
	return fmt.Appendf(nil, `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview",
		"request":{"uid":"1","operation":"CREATE","namespace":"default","userInfo":{"username":"ada"},"object":%s}}`, object)
}

func malformedReviews(r *admissionRig) {
	const limit = 7 << 20
	for name, hook := range r.registered() {
		if strings.HasPrefix(name, "lenient.") {
			continue
		}
		client := callerOf(hook)
		for what, body := range map[string][]byte{
			"nothing":         nil,
			"no JSON":         []byte("{\x00"),
			"no request":      []byte(`{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview"}`),
			"no object":       reviewOf([]byte("null")),
			"a list":          reviewOf([]byte("[1]")),
			"a mistyped spec": reviewOf([]byte(`{"metadata":{},"spec":7}`)),
			"deep nesting":    reviewOf(bytes.Repeat([]byte("["), 100_000)),
			"too much":        bytes.Repeat([]byte(" "), limit+1),
		} {
			response, _, err := postReview(client, *hook.URL, body)
			require.NoError(r, err, "%s to %s", what, name)
			require.False(r, response.Allowed, "%s to %s", what, name)
			require.EqualValues(r, map[bool]int{false: 400, true: 413}[len(body) > limit], response.Result.Code, "%s to %s", what, name)
		}
		client.CloseIdleConnections()
	}
	require.NoError(r, r.probe())
}

// served makes a new connection, since an open one outlives its certificate.
func (r *admissionRig) served() (*x509.Certificate, error) {
	hook := r.registered()["pod.inlay.dev"]
	client := callerOf(hook)
	defer client.CloseIdleConnections()
	_, certificate, err := postReview(client, *hook.URL, reviewOf(must(podOf("p", Want{}).MarshalJSON())))
	return certificate, err
}

func certificateRenewal(r *admissionRig) {
	secrets := r.CoreV1().Secrets(metav1.NamespaceSystem)
	secret, first := must(secrets.Get(r.Context(), secretName, metav1.GetOptions{})), must(r.served())
	// This is what the Secret will hold in eleven months.
	key, _ := pem.Decode(secret.Data["ca.key"])
	authority := &rotator.KeyPairArtifacts{Cert: must(cert.ParseCertsPEM(secret.Data["ca.crt"]))[0], Key: must(x509.ParsePKCS1PrivateKey(key.Bytes))}
	issuer := &rotator.CertRotator{DNSName: "localhost", ExtKeyUsages: &[]x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	var err error
	secret.Data["tls.crt"], secret.Data["tls.key"], err = issuer.CreateCertPEM(authority, time.Now().AddDate(0, -11, 0), time.Now().AddDate(0, 1, 0))
	require.NoError(r, err)
	must(secrets.Update(r.Context(), secret, metav1.UpdateOptions{}))
	r.until("a certificate for another year is served", func() error {
		certificate, err := r.served()
		require.NoError(r, errors.Join(err, r.probe()))
		return unless(!certificate.Equal(first) && certificate.NotAfter.After(time.Now().AddDate(0, 11, 0)))
	})
	require.Equal(r, secret.Data["ca.crt"], r.registered()["pod.inlay.dev"].CABundle)
}

// lostSecret has a manager to itself, since a new authority fails calls for a moment.
func lostSecret(r *admissionRig) {
	r.startManager(r.TempDir(), ownSecret)
	lost := r.registered()["job.inlay.dev"].CABundle
	require.NoError(r, r.CoreV1().Secrets(metav1.NamespaceSystem).Delete(r.Context(), secretName, metav1.DeleteOptions{}))
	r.until("a new authority is served and trusted", func() error {
		_, err := r.served()
		return errors.Join(err, r.probe(), unless(!bytes.Equal(lost, r.registered()["job.inlay.dev"].CABundle)))
	})
}

// issueCertificate fills a folder as a mounted Secret of cert-manager's does, and returns the certificate.
func issueCertificate(r *admissionRig, dir string) *x509.Certificate {
	chain, key, err := cert.GenerateSelfSignedCertKey("localhost", nil, nil)
	require.NoError(r, err)
	both := must(cert.ParseCertsPEM(chain))
	require.NoError(r, errors.Join(
		os.WriteFile(filepath.Join(dir, "ca.crt"), must(cert.EncodeCertificates(both[1])), 0o600),
		os.WriteFile(filepath.Join(dir, "tls.key"), key, 0o600),
		os.WriteFile(filepath.Join(dir, "tls.crt"), must(cert.EncodeCertificates(both[0])), 0o600)))
	return both[0]
}

func certificateReplacement(r *admissionRig, dir string) {
	issued := issueCertificate(r, dir)
	r.until("the new certificate is served and trusted", func() error {
		certificate, err := r.served()
		return errors.Join(err, r.probe(), unless(issued.Equal(certificate)))
	})
}

func outage(r *admissionRig, kill func()) {
	var standing []*manifest
	for _, kind := range workloadKinds {
		m := workloadOf(kind, "standing", oneShare, managed, inQueue+"vision")
		m.SetFinalizers([]string{kaiwo + "finalizer"})
		standing = append(standing, r.create(m))
	}
	kill()
	for _, m := range standing {
		kind := m.GetKind()
		require.ErrorContains(r, r.try(workloadOf(kind, "w", oneCard)).err, "failed calling webhook", kind)
		require.ErrorContains(r, r.patch(m, setting(m, "WORKER/spec/nodeSelector", "{pool: other}")).err, "failed calling webhook", kind)
		r.quiet(r.try(workloadOf(kind, "w", Want{}.CPU(500), managed, inQuota+"vision")))
		r.quiet(r.try(workloadOf(kind, "w", GPU(0, 0, -1))))
		for _, namespace := range []string{"kube-system", "monitoring", "left-alone"} {
			r.quiet(r.try(within(namespace, workloadOf(kind, "w", oneCard, managed))))
		}
		r.quiet(r.patch(m, map[string]string{
			"Job": "spec: {parallelism: 0}", "Deployment": "spec: {replicas: 0}", "RayJob": "spec: {suspend: true}", "RayService": "spec: {serveConfigV2: none}",
		}[kind]))
		r.quiet(r.remove(m))
		r.quiet(r.patch(m, "metadata: {finalizers: null}"))
	}
	require.Equal(r, notTaken, r.schedulerOf(podOf("p", oneCard)))
	require.ErrorContains(r, r.try(edited(podOf("p", Want{}), ownVariables, allCards)).err, `failed calling webhook "nvidia.inlay.dev"`)
	require.ErrorContains(r, r.try(podOf("p", oneCard, inQuota+"vision")).err, `failed calling webhook "pod-quota.inlay.dev"`)
	r.quiet(r.try(podOf("p", Want{}.CPU(500), inQuota+"vision")))
	r.quiet(r.try(within("kube-system", podOf("p", oneCard, inQuota+"vision"))))
}

func families(r *admissionRig) {
	members := map[string][]string{
		"quota":     {"pod-quota", "quota", "quota-defaults"},
		"pods":      {"pod"},
		"resize":    {"pod-resize"},
		"nvidia":    {"nvidia", "ephemeral.nvidia"},
		"qos":       {"avoidanceaction", "nodeqos", "podqos"},
		"workloads": {"deployment", "deployment-defaults", "job", "job-defaults", "rayjob", "rayjob-defaults", "rayservice", "rayservice-defaults"},
	}
	for _, test := range []struct{ off, on []string }{
		{[]string{"workloads"}, []string{"quota", "pods", "qos", "resize", "nvidia"}},
		{[]string{"quota", "pods", "qos"}, []string{"workloads", "resize", "nvidia"}},
		{[]string{"quota", "pods", "workloads", "qos", "resize", "nvidia"}, nil},
	} {
		var want []string
		for _, family := range test.on {
			want = append(want, members[family]...)
		}
		slices.Sort(want)
		kill := r.launchManager(r.TempDir(), ownSecret, "--disable-webhooks="+strings.Join(test.off, ","))
		r.until(fmt.Sprint("only ", want, " are registered"), func() error {
			var names []string
			for name := range r.registered() {
				if !strings.HasPrefix(name, "lenient.") {
					names = append(names, strings.TrimSuffix(name, ".inlay.dev"))
				}
			}
			slices.Sort(names)
			return unless(slices.Equal(want, names), names)
		})
		kill()
	}
	r.until("nothing is refused", func() error { return r.try(workloadOf("Job", "w", oneCard, managed)).err })
}

func badAdmissionFlags(r *admissionRig) {
	r.create(within("default", parse("{apiVersion: v1, kind: Secret, metadata: {name: foreign}, stringData: {tls.crt: theirs}}")))
	const named = "--webhook-url=https://localhost:0 "
	for cause, flags := range map[string]string{
		`--disable-webhooks has "jobs"; write any of`:     "--disable-webhooks=jobs",
		"--nvidia-runtime-class needs the nvidia webhook": "--disable-webhooks=nvidia --nvidia-runtime-class=nvidia",
		"--take-over-quota-pods needs the pods' webhook":  "--disable-webhooks=pods --take-over-quota-pods",
		"write Ignore or Fail":                            "--pod-failure-policy=fail",
		"write NAMESPACE/NAME":                            named + "--cert-secret=webhooks",
		"makes a certificate for a DNS name":              "--webhook-url=https://127.0.0.1:0 " + ownSecret,
		"it holds a certificate of another issuer":        named + "--cert-secret=default/foreign",
		`--cert-secret gone/webhooks: namespaces "gone" `: named + "--cert-secret=gone/webhooks",
	} {
		args := append([]string{"manager", "--kubeconfig", r.kubeconfig, "--cert-dir", r.TempDir(), "--webhook-bind-address=127.0.0.1:0"}, strings.Fields(flags)...)
		output, err := command(r, r.TempDir(), "inlay", args...).CombinedOutput()
		require.Error(r, err)
		require.Contains(r, string(output), cause)
	}
}
