package servers

import (
	"cmp"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/agent"
	"github.com/berth/berth/internal/agent/docker"
	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/stack"
	"github.com/berth/berth/internal/support/printable"
)

// OfferFlags say what an agent offers.
type OfferFlags struct {
	*console.App
	Fleet, name, advertise, scratch, Docker string
	labels                                  []string
}

func addOfferFlags(a *console.App, command *cobra.Command) *OfferFlags {
	o, flags := &OfferFlags{App: a}, command.Flags()
	flags.StringVar(&o.Fleet, "fleet", "", "offer the simulated nodes of this `file` instead of this machine")
	flags.StringVar(&o.name, "name", "", "the node's `name` (default: the host's)")
	flags.StringArrayVar(&o.labels, "label", nil, "a label for the node: `KEY=VALUE`")
	flags.StringVar(&o.advertise, "advertise", "",
		"the `IP` address at which other nodes reach this one (default: the one towards NATS)")
	flags.StringVar(&o.scratch, "scratch", "", "the `folder` for tasks' scratch space (default: inside BERTH_HOME)")
	flags.StringVar(&o.Docker, "docker", "", DockerUsage)
	return o
}

const DockerUsage = "the `address` of the Docker that runs images, " +
	"or off (default: DOCKER_HOST, else " + docker.DefaultAddress + ")"

// dockerToUse leaves a bad DOCKER_HOST to the node's report, since plain processes need none.
func (o *OfferFlags) dockerToUse() (agent.Docker, error) {
	if o.Docker == "off" {
		return agent.Docker{}, nil
	}
	err := docker.CheckAddress(o.Docker)
	if err != nil && o.Docker != "" {
		return agent.Docker{}, console.Usagef("--docker %v, or off", err)
	}
	use := agent.Docker{
		Address: cmp.Or(o.Docker, o.Getenv("DOCKER_HOST"), docker.DefaultAddress),
		Logins:  o.Getenv("DOCKER_CONFIG"),
		RDMA:    "/dev/infiniband",
		Dev:     "/dev",
	}
	if home := o.Getenv("HOME"); use.Logins == "" && home != "" {
		use.Logins = filepath.Join(home, ".docker")
	}
	return use, nil
}

func (o *OfferFlags) offer() (offer stack.Offer, err error) {
	offer = stack.Offer{Name: o.name, Scratch: o.scratch, Labels: map[string]string{}}
	if offer.Name == "" {
		offer.Name, _ = os.Hostname()
		if !jobspec.ValidNodeName(offer.Name) {
			offer.Name = "localhost"
		}
	} else if !jobspec.ValidNodeName(offer.Name) {
		return offer, console.Usagef("--name %q cannot name a node; use letters, digits, ., _ and -", offer.Name)
	}
	ip := net.ParseIP(o.advertise)
	if ip != nil && !ip.IsUnspecified() {
		offer.Advertise = ip.String()
	} else if o.advertise != "" {
		return offer, console.Usagef("--advertise %q is not an IP address that others can reach; "+
			"names are not taken, since nodes may share no DNS", o.advertise)
	}
	for _, label := range o.labels {
		key, value, found := strings.Cut(label, "=")
		if !found || key == "" || printable.Line(label) != label {
			return offer, console.Usagef("--label %q is not KEY=VALUE", label)
		}
		offer.Labels[key] = value
	}
	if o.Fleet != "" && len(o.labels) > 0 {
		return offer, console.Usagef("--label is for this machine; simulated nodes get their labels in the fleet file")
	}
	offer.Docker, err = o.dockerToUse()
	if err != nil {
		return offer, err
	}
	offer.Fleet, err = o.ReadFleet(o.Fleet)
	return offer, err
}
