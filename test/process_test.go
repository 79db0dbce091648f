package test

import (
	"strings"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

// trainer saves on SIGTERM if its helper is still there. Under another name, bash is no shell to berth.
const trainer = `sleep 600 &
trap 'sleep 0.3; kill -0 $! && touch saved; exit' TERM
touch ready
while :; do sleep 0.05; done`

func TestAProgramKeepsItsHelpersWhileItStops(t *testing.T) {
	const train = "(exec -a trainer bash train.sh)"
	for name, command := range map[string]string{
		"alone":                     "exec -a trainer bash train.sh",
		"in a script":               train + " | cat; touch went-on",
		"under a trap that waits":   "trap wait TERM; " + train + " & wait",
		"under a trap that exits":   "trap exit TERM; " + train + " & wait",
		"beside what must end too":  "sleep 600 & " + train + "; wait",
		"under a trap that cleans":  "trap 'rm ready' EXIT; " + train + "; touch went-on",
		"under a handler that dies": `exec -a launcher bash -c 'trap exit TERM; ` + train + ` & wait'`,
	} {
		t.Run(name, func(t *testing.T) {
			home := newStack(t, 1)
			home.Write("train.sh", trainer)
			id := home.Submit("--grace", "10m", "--command", command)
			home.AwaitFile("ready")
			home.OK("cancel", id)
			home.AwaitState(id, events.Cancelled)
			equal(t, "it saved", home.Exists("saved"), true)
			equal(t, "the script went on", home.Exists("went-on"), false)
		})
	}
}

func TestATaskDoesNotInheritItsCallersPlace(t *testing.T) {
	home := newStack(t, 1)
	dropped := []string{
		"RANK=0", "WORLD_SIZE=8", "LOCAL_RANK=0", "TORCHELASTIC_RUN_ID=a", "SLURM_PROCID=3", "OMPI_COMM_WORLD_RANK=3",
		"PMIX_RANK=3", "PMI_SIZE=8", "ROCR_VISIBLE_DEVICES=7", "NCCL_COMM_ID=a:1", "HOSTNAME=login",
		"TMPDIR=/no/such/folder", "NCCL_SOCKET_IFNAME=no-such0",
	}
	kept := []string{"NCCL_DEBUG=INFO", "OMPI_MCA_btl=self", "PMIX_MCA_gds=hash", "GLOO_SOCKET_IFNAME=lo", "TMP=" + home.Temp}
	want := map[string]string{"BERTH_ULIMITS": unset}
	for _, entry := range dropped {
		name, _, _ := strings.Cut(entry, "=")
		want[name] = unset
	}
	for _, entry := range kept {
		name, value, _ := strings.Cut(entry, "=")
		want[name] = value
	}
	dump := home.With(dropped...).With(kept...).OK("run", "--command", `rm "$(mktemp)" && env -0`)
	hasVariables(t, "inherited", variables(dump), want)
}

func TestTheCallersLimitsTravelWithinTheHosts(t *testing.T) {
	home := newHome(t, 1)
	under := func(settings string) *berthtest.Home { return home.Under("bash", "-c", settings+`; exec "$@"`, "bash") }
	under("ulimit -n 1000; ulimit -Sn 256; ulimit -Ss 8192; umask 022").Up("--fleet", "fleet.yaml")
	const show = "echo $(ulimit -n) $(ulimit -s) $(umask) $(ulimit -t)"
	cpu := strings.TrimSpace(home.OK("run", "--command", "ulimit -t"))
	caller := under("ulimit -Sn 700; ulimit -Ss 4096; umask 027; ulimit -St 600")
	equal(t, "the caller's", caller.OK("run", "--command", show), "700 4096 0027 "+cpu+"\n")
	equal(t, "with --clean-env", caller.OK("run", "--clean-env", "--command", show), "700 4096 0027 "+cpu+"\n")
	equal(t, "past the host's", under("ulimit -Sn 1024").OK("run", "--command", "ulimit -n"), "1000\n")
	equal(t, "too few to start", home.With("BERTH_ULIMITS=nofile=0").OK("run", "--command", "echo ran"), "ran\n")
	verdict := dial(t, home).request(nil, submitEvent("by-event", object{"command": show}))
	equal(t, "without a caller", home.OK("logs", "--follow", verdict.Subject), "1000 8192 0022 "+cpu+"\n")
}

func TestThreadPoolsFollowTheBooking(t *testing.T) {
	home := newStack(t, 1)
	threads := func(caller *berthtest.Home, flags ...string) string {
		return strings.TrimSpace(caller.OK(append([]string{"run", "--command", "echo $OMP_NUM_THREADS"}, flags...)...))
	}
	equal(t, "one core", threads(home, "--cpu", "1"), "1")
	equal(t, "shared among torchrun's workers", threads(home, "--cpu", "16", "--gpu", "4"), "4")
	equal(t, "one process", threads(home, "--cpu", "16", "--gpu", "4", "--env", "NPROC_PER_NODE=1"), "16")
	equal(t, "nothing booked", threads(home, "--cpu", "0"), "")
	equal(t, "the job's own", threads(home, "--env", "OMP_NUM_THREADS=5"), "5")
	equal(t, "the caller's own", threads(home.With("OMP_NUM_THREADS=6")), "6")
	equal(t, "the calling task's", threads(home.With("OMP_NUM_THREADS=6", "BERTH_THREADS=6"), "--cpu", "2"), "2")
	equal(t, "torchrun's", threads(home.With("OMP_NUM_THREADS=1", "TORCHELASTIC_RUN_ID=a"), "--cpu", "2"), "2")
}
