package hardware

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/pkg/events"
)

func (m *machine) link(a, b int) {
	m.cards[a].peers = append(m.cards[a].peers, m.cards[b].uuid)
	m.cards[b].peers = append(m.cards[b].peers, m.cards[a].uuid)
}

// topology prints the machine as nvidia-smi topo -m does.
func (m *machine) topology() string {
	var header, rows strings.Builder
	for i, card := range m.cards {
		fmt.Fprintf(&header, "GPU%d\t", i)
		fmt.Fprintf(&rows, "GPU%d", i)
		for _, other := range m.cards {
			switch {
			case other == card:
				rows.WriteString("\t X ")
			case card.isLinkedTo(other.uuid):
				rows.WriteString("\tNV12")
			default:
				rows.WriteString("\tNODE")
			}
		}
		rows.WriteString("\tPIX\t0-31,64-95\t0\t\tN/A\n")
	}
	return "\t\x1b[4m" + header.String() + "NIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\x1b[0m\n" + rows.String() +
		"NIC0" + strings.Repeat("\tPIX", len(m.cards)) + "\t X \n\nLegend:\n\n  X    = Self\n  NV#  = a set of NVLinks\n"
}

func expectLinkGroups(t *testing.T, r Reader, want ...int) {
	t.Helper()
	gpus, err := r.ReadGPUs(t.Context())
	must(t, err)
	var got []int
	for _, gpu := range gpus.Devices {
		got = append(got, gpu.LinkGroup)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("link groups (-want +got):\n%s", diff)
	}
}

func TestLinkedCardsShareANumber(t *testing.T) {
	onEveryInterface(t, func(t *testing.T, open func(*machine) Reader) {
		for _, c := range []struct {
			pairs [][2]int
			want  []int
		}{
			{nil, []int{0, 0, 0, 0, 0}},
			{[][2]int{{1, 2}, {0, 4}}, []int{1, 2, 2, 0, 1}},
			{[][2]int{{1, 4}, {4, 3}, {3, 2}}, []int{0, 1, 1, 1, 1}},
		} {
			m := newMachine(t, a100s(5)...)
			for _, pair := range c.pairs {
				m.link(pair[0], pair[1])
			}
			expectLinkGroups(t, open(m), c.want...)
		}
	})
}

func TestLinkGroupsAreNumberedInBusOrder(t *testing.T) {
	onEveryInterface(t, func(t *testing.T, open func(*machine) Reader) {
		cards := a100s(4)
		m := newMachine(t, cards[3], cards[1], cards[0], cards[2])
		m.link(0, 1)
		m.link(2, 3)
		expectLinkGroups(t, open(m), 1, 2, 1, 2)
	})
}

func TestLinkGroupsOutlastAFailedAnswerButNotANewOne(t *testing.T) {
	onEveryInterface(t, func(t *testing.T, open func(*machine) Reader) {
		m := newMachine(t, a100s(4)...)
		m.link(0, 1)
		m.link(2, 3)
		r := open(m)
		m.hidesLinks = true
		expectLinkGroups(t, r, 0, 0, 0, 0)
		m.hidesLinks = false
		expectLinkGroups(t, r, 1, 1, 2, 2)
		m.hidesLinks = true
		expectLinkGroups(t, r, 1, 1, 2, 2)
		m.hidesLinks, m.cards[0].lost = false, true
		expectLinkGroups(t, r, 1, 1, 2, 2)
		m.cards[0].lost, m.cards[2].peers, m.cards[3].peers = false, nil, nil
		expectLinkGroups(t, r, 1, 1, 0, 0)
	})
}

func TestACardThatIsKeptFromThisProcessLinksNothing(t *testing.T) {
	onEveryInterface(t, func(t *testing.T, open func(*machine) Reader) {
		m := newMachine(t, a100s(2)...)
		m.link(0, 1)
		m.cards[1].forbidden = true
		expectDevices(t, open(m), []events.GPU{wantA100s(1)[0]})
	})
}
