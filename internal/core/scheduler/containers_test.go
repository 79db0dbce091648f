package scheduler_test

import (
	"testing"

	"github.com/berth/berth/pkg/events"
)

func TestDockerWithoutGPUSupportRulesOutOnlyContainersWithGPUs(t *testing.T) {
	w := newWorld(t, node("box", cards(2, "name: H100")))
	w.change("box", func(node *events.Node) { node.Lacks = map[string]string{events.FeatureImageGPU: "no toolkit"} })
	w.wantRefused("image: train\n"+needs("gpu: 1"), events.Never, events.CodeFeature, "cannot give GPUs to a container; on box: no toolkit")
	w.run("image: train", "box")
	w.run(needs("gpu: 1"), "box:0")
}
