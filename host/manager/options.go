// Package manager serves Inlay's admission webhooks and runs its controllers. [NewCommand] is the daemon; [Run] is
// the same on a connection of the caller's.
package manager

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/inlay-scheduler/inlay/host/manager/internal/deviceconfig"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/cli"
	"github.com/inlay-scheduler/inlay/internal/kube/metricsport"
)

// Options configures a manager. The zero value runs the controllers and serves nothing.
type Options struct {
	// FeatureGates are Koordinator's quota gates, written as "A=true,B=false".
	FeatureGates string
	// DeviceConfigFile is HAMi's device configuration, the same as the scheduler's.
	DeviceConfigFile string

	// NoProfiles leaves ElasticQuotaProfiles to Koordinator's manager.
	NoProfiles bool

	// WebhookAddress serves the webhooks with tls.crt and tls.key of CertDir, which are read again when they change.
	WebhookAddress, CertDir string
	// With CertSecret, as "namespace/name", the manager makes and renews the certificate there, and writes those files.
	// Only one Run in a process's life may have it.
	CertSecret string
	// With WebhookURL, or WebhookService as "namespace/name", the manager registers its webhooks there. Port 0 in
	// the URL stands for the port that it listens on.
	WebhookURL, WebhookService string
	Admission                  Admission

	// NoDeviceConfigs leaves AMD's DeviceConfigs alone. Otherwise DevicePlugins says how their plugins run.
	NoDeviceConfigs bool
	DevicePlugins   deviceconfig.Options

	// LeaderElect runs the controllers only while holding a lease in LeaseNamespace. Every replica serves webhooks.
	LeaderElect    bool
	LeaseNamespace string

	// Metrics says where /metrics is served. ProbeAddress serves /healthz and /readyz.
	Metrics      metricsport.Options
	ProbeAddress string
}

// NewCommand returns "manager". It runs until its context ends.
func NewCommand() *cobra.Command {
	var options Options
	var gates elasticquota.Gates
	var completeAdmission func()
	var deviceConfigs bool
	loader := clientcmd.NewDefaultClientConfigLoadingRules()
	command := &cobra.Command{
		Use:   "manager",
		Short: "Serve the admission webhooks, keep the quotas of profiles and carry out DeviceConfigs",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			// As for the scheduler, a home folder's kubeconfig is never used unasked.
			if os.Getenv(clientcmd.RecommendedConfigPathEnvVar) == "" {
				loader.Precedence = nil
			}
			config, err := cli.Connection(loader)
			if err != nil {
				return err
			}
			// Webhooks read while a user waits. The API server's own fairness protects it.
			config.QPS = -1
			log.SetLogger(klog.Background())
			options.FeatureGates = gates.String()
			completeAdmission()
			options.NoDeviceConfigs = !deviceConfigs
			return Run(command.Context(), config, options)
		},
	}
	flags := command.Flags()
	flags.StringVar(&loader.ExplicitPath, "kubeconfig", "", "The kubeconfig file. Without it: $KUBECONFIG, or the pod's service account.")
	flags.Var(&gates, "feature-gates", fmt.Sprintf("Quota gates as NAME=true, the same as the scheduler's. All default to false: %v", elasticquota.GateNames()))
	flags.StringVar(&options.DeviceConfigFile, "device-config-file", "", "HAMi's device configuration: resource names, defaults and further vendors.")
	flags.BoolVar(&options.NoProfiles, "no-quota-profiles", false, "Keep no quota for an ElasticQuotaProfile, for as long as Koordinator does.")
	flags.StringVar(&options.WebhookAddress, "webhook-bind-address", ":9443", "Where to serve the webhooks; empty for nowhere.")
	flags.StringVar(&options.CertDir, "cert-dir", "/etc/inlay/certs", "The folder with the webhooks' tls.crt and tls.key, and ca.crt unless they are self-signed.")
	flags.StringVar(&options.CertSecret, "cert-secret", "", "Make and renew the certificate in this Secret, as NAMESPACE/NAME, and copy it to --cert-dir.")
	flags.StringVar(&options.WebhookURL, "webhook-url", "", "Register the webhooks at this https URL. Port 0 stands for the one listened on.")
	flags.StringVar(&options.WebhookService, "webhook-service", "", "Register the webhooks at port 443 of this Service, as NAMESPACE/NAME.")
	flags.BoolVar(&options.LeaderElect, "leader-elect", true, "Run the controllers only while holding the lease "+name+".")
	flags.StringVar(&options.LeaseNamespace, "leader-elect-resource-namespace", defaultLeaseNamespace, "The namespace of that lease.")
	options.Metrics.AddFlags(flags, ":8080")
	flags.StringVar(&options.ProbeAddress, "health-probe-bind-address", ":8081", "Where to serve /healthz and /readyz; empty for nowhere.")
	flags.BoolVar(&deviceConfigs, "device-configs", true, "Run the drivers and device plugins that AMD's DeviceConfigs (amd.io) ask for.")
	options.DevicePlugins.AddFlags(flags)
	completeAdmission = options.Admission.addFlags(flags)
	return command
}
