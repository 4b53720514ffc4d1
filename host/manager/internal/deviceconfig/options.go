package deviceconfig

import (
	"fmt"
	"path"
	"strings"
	"unicode"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	defaultAgentImage = "localhost/inlay"
	defaultKubeletDir = "/var/lib/kubelet"
)

// Options says how device plugins run. A zero field means its flag's default.
type Options struct {
	// AgentNamespace has the agents' DaemonSets, their service account and their template.
	AgentNamespace                  string
	AgentImage, AgentServiceAccount string
	// AgentTemplate names a PodTemplate, which takes the place of the image and the account.
	AgentTemplate string
	KubeletDir    string
}

// AddFlags offers every option.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.AgentNamespace, "agent-namespace", "", "Where the agents of DeviceConfigs run. Without it, in each one's namespace.")
	flags.StringVar(&o.AgentImage, "agent-image", defaultAgentImage, "Inlay's image, for those agents.")
	flags.StringVar(&o.AgentServiceAccount, "agent-service-account", "", "Their service account. Without it, the namespace's default one.")
	flags.StringVar(&o.AgentTemplate, "agent-template", "", "A PodTemplate in their namespace to make them from, in place of --agent-image and --agent-service-account.")
	flags.StringVar(&o.KubeletDir, "kubelet-dir", defaultKubeletDir, "The kubelet's root folder on the nodes of DeviceConfigs.")
}

// Check names a flag that is wrong.
func (o *Options) Check() error {
	badName := func(name string) bool { return name != "" && len(validation.IsDNS1123Subdomain(name)) > 0 }
	switch {
	case o.AgentNamespace != "" && len(validation.IsDNS1123Label(o.AgentNamespace)) > 0:
		return fmt.Errorf("--agent-namespace is %.80q; write a name like inlay", o.AgentNamespace)
	case badName(o.AgentServiceAccount):
		return fmt.Errorf("--agent-service-account is %.80q; write a name like inlay-agent, without a namespace", o.AgentServiceAccount)
	case badName(o.AgentTemplate):
		return fmt.Errorf("--agent-template is %.80q; write a PodTemplate's name, without a namespace", o.AgentTemplate)
	case strings.ContainsFunc(o.AgentImage, unicode.IsSpace):
		return fmt.Errorf("--agent-image is %.80q; write it without spaces", o.AgentImage)
	case o.KubeletDir != "" && !path.IsAbs(o.KubeletDir):
		return fmt.Errorf("--kubelet-dir is %.80q; write an absolute path", o.KubeletDir)
	}
	return nil
}
