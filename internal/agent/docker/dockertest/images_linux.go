package dockertest

import (
	"os"
	"path/filepath"

	"github.com/berth/berth/internal/eventlog/natstest"
)

// Image has busybox and nothing else, so its only shell is sh.
const Image = "berth-test/busybox:1"

// BuildImage builds the Image.
func (d *Daemon) BuildImage() {
	d.t.Helper()
	d.Build(Image, `FROM scratch
COPY busybox /bin/
RUN ["/bin/busybox", "sh", "-c", "/bin/busybox --install -s /bin && mkdir -m 1777 /tmp"]`, map[string]string{"busybox": d.need("busybox-static")})
}

// Build builds an image. Files has the paths of those that it may copy, by their names in the context.
func (d *Daemon) Build(image, dockerfile string, files map[string]string) {
	d.t.Helper()
	context, err := os.MkdirTemp(d.root, "context-")
	natstest.Must(d.t, err)
	natstest.Must(d.t, os.WriteFile(filepath.Join(context, "Dockerfile"), []byte(dockerfile), 0o600))
	for name, path := range files {
		content, err := os.ReadFile(path)
		natstest.Must(d.t, err)
		natstest.Must(d.t, os.MkdirAll(filepath.Dir(filepath.Join(context, name)), 0o755))
		natstest.Must(d.t, os.WriteFile(filepath.Join(context, name), content, 0o755))
	}
	d.Docker("build", "--quiet", "--network", "none", "--tag", image, context)
}
