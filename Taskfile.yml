version: "3"

env:
  # go-nvml calls functions that its own header marks as deprecated.
  CGO_CFLAGS: -O2 -g -Wno-deprecated-declarations

tasks:
  default:
    cmds: [task --list]
    silent: true

  build:
    desc: Build bin/berth
    cmds:
      - go build -o bin/berth ./cmd/berth

  release:
    desc: Build the archives and the Debian packages into dist, or only the forms that follow --
    cmds:
      - release/build {{.CLI_ARGS}}

  test:
    desc: Run the tests that need only Go
    cmds:
      - go test {{.CLI_ARGS}} ./...

  race:
    desc: Run them under the race detector
    cmds:
      - go test -race {{.CLI_ARGS}} ./...

  e2e:
    desc: Install what the end-to-end tests need, and run them (Linux, as root)
    cmds:
      - .ci/e2e {{.CLI_ARGS}}

  simulate:
    desc: Drive the cores through 10,000 seeds of simulated faults
    cmds:
      - go test -count=1 -timeout 1h -v ./test/simulation -args -seeds 10000 {{.CLI_ARGS}}

  chaos:
    desc: Run 100,000 jobs through 1,000 kills, pauses and partitions, half on one server and half on three (Linux, as root)
    cmds:
      - PATH=$(.ci/tools e2e) go test -tags e2e,unfenced -count=1 -timeout 3h -v -run NothingIsLost ./test/chaos -args -jobs 50000 -faults 500 -rate 200 -longest 4s {{.CLI_ARGS}}

  vm:
    desc: Install and upgrade the Debian package in an emulated machine, and cut its power 21 times (amd64, as root)
    cmds:
      - PATH=$(.ci/tools vm) go test -tags vm -count=1 -timeout 2h -v ./test/vm -args {{.CLI_ARGS}}

  sweep:
    desc: Run a 200-point PyTorch sweep through a kill, mend its six failures, and follow it (Linux, as root)
    cmds:
      - PATH=$(.ci/tools e2e) go test -tags e2e -count=1 -timeout 30m -v -run TorchSweep ./test/e2e -args -sweep-points 200

  bench-files:
    desc: Measure exec, cp, forward, files and outputs beside OpenSSH and rsync
    deps: [build]
    cmds:
      - PATH=$(.ci/tools e2e) bin/berth bench files --local

  bench-array:
    desc: Measure an array of 100,000 members beside the last release, and one of a million
    deps: [build]
    cmds:
      - PATH=$(.ci/tools e2e) bin/berth bench array --local --against berth-release
      - bin/berth bench array --local --jobs 1000000

  bench-release:
    desc: Measure placing, short jobs and stalls beside the last release
    deps: [build]
    cmds:
      - PATH=$(.ci/tools e2e) bin/berth bench place --local --against berth-release
      - PATH=$(.ci/tools e2e) bin/berth bench xargs --local --against berth-release
      - PATH=$(.ci/tools e2e) bin/berth bench stall --local --against berth-release

  bench-history:
    desc: Time a restart after a million jobs, with a build that copies one job's facts rather than running them all
    cmds:
      - go build -tags unfenced -o bin/berth-unfenced ./cmd/berth
      - PATH=$(.ci/tools e2e) bin/berth-unfenced bench history --local --against berth-release {{.CLI_ARGS}}

  bench-failover:
    desc: Measure how soon a cluster places jobs again after each kind of loss (Linux, as root)
    cmds:
      - PATH=$(.ci/tools e2e) go test -tags e2e -run '^$' -bench . -benchtime 4x -timeout 30m ./test/chaos

  lint:
    desc: Install the linters, and check the Go, the Python and the JavaScript
    cmds:
      - .ci/lint

  bench:
    desc: Measure berth beside kube-scheduler and Slurm (Linux, as root)
    deps: [build]
    cmds:
      - PATH=$(.ci/tools peers) go run ./bench/peers -berth bin/berth {{.CLI_ARGS}}

  bench-matcher:
    desc: Measure the CPU time of the matcher's core alone; TRACE is the folder with the Alibaba trace's CSV files
    requires:
      vars: [TRACE]
    cmds:
      - go test -run '^$' -bench . -timeout 30m ./internal/core/scheduler -openb "$(realpath "{{.TRACE}}")"

  bench-reservations:
    desc: Measure placing beside 1,000 bookings, and the time to answer one
    cmds:
      - go test -run '^$' -bench 'PlacingBesideBookings|RemovingReservedNodes' -benchtime 1x ./internal/core/booking
      - go test -run '^$' -bench AnswerToABooking ./test

  bench-speed:
    desc: Time what users call through each interface, on a small stack and on a large one (5 minutes)
    cmds:
      - go test -tags speed -run '^$' -bench . -benchtime 5x -timeout 30m ./test/speed

  bench-kubernetes:
    desc: Measure the probe's memory on a real API server with 1,200 nodes and 10,000 pods
    cmds:
      - PATH=$(.ci/tools e2e) go test -tags e2e -bench . -benchtime 1x -timeout 20m ./bench/kubernetes

  bench-policy:
    desc: Measure packing and waits in simulation; TRACES has the folders openb and philly
    requires:
      vars: [TRACES]
    cmds:
      - >-
        go run ./bench/policy -nodes "{{.TRACES}}/openb/openb_node_list_gpu_node.csv"
        -philly "{{.TRACES}}/philly/philly.csv" {{.CLI_ARGS}}
        "{{.TRACES}}/openb/openb_pod_list_default.csv" "{{.TRACES}}/openb/openb_pod_list_gpuspec33.csv"

  fuzz:
    desc: Run every fuzz target for five minutes, or for TIME, one after the other
    cmds:
      - |
        grep -rHo --include='*_test.go' '^func Fuzz[A-Za-z0-9_]*' cmd internal pkg services | while IFS=': ' read -r file _ target; do
          go test -run '^$' -fuzz "^$target\$" -fuzztime {{.TIME | default "5m"}} -fuzzminimizetime 10x {{.CLI_ARGS}} "./${file%/*}" </dev/null || exit 1
        done
