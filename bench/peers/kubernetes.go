//go:build linux

package main

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"runtime"
	"time"

	"github.com/berth/berth/internal/support/loopback"
)

const kubernetesDoes = `kube-scheduler gets each pod as a request of its own to the API server, in protobuf over TLS, with a
token. That validates the pod and syncs it to etcd. The scheduler filters nodes until it has 100 that
fit, or 1% if that is more, and scores those. The API server syncs its binding, and a watch then sees
the pod placed. The scheduler also stores an Event for each, which nothing waits for. Admission,
authorization, rate limits, leader election and every plugin but NodeResourcesFit are off, GOGC is
400, etcd syncs as it does by default, and no kubelet or controller runs. Up to 64 requests are in flight.`

const schedulerSettings = `apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: kubeconfig, contentType: ` + protobufType + `, qps: 100000, burst: 100000}
leaderElection: {leaderElect: false}
percentageOfNodesToScore: 1
parallelism: %d
profiles:
  - plugins:
      multiPoint:
        disabled: [{name: "*"}]
        enabled: [{name: PrioritySort}, {name: NodeResourcesFit}, {name: DefaultBinder}]
`

const kubeconfig = `apiVersion: v1
kind: Config
current-context: peers
contexts: [{name: peers, context: {cluster: peers, user: peers}}]
clusters: [{name: peers, cluster: {server: %q, certificate-authority: certs/apiserver.crt}}]
users: [{name: peers, user: {token: %q}}]
`

func measureKubernetes(ctx context.Context, nodes, pods, singles int) (figures, error) {
	progress("kube-scheduler: %d pods on %d nodes", pods, nodes)
	return withDaemons(ctx, func(ctx context.Context, d *daemons) (found figures, err error) {
		d.env = append(d.env, "GOGC=400")
		api, err := startAPIServer(ctx, d)
		if err != nil {
			return found, err
		}
		if err := api.createAll(ctx, "/api/v1/nodes", "node", nodes, nodeObject); err != nil {
			return found, err
		}
		// It lists all the nodes before it places anything.
		if err := d.start(ctx, "kube-scheduler", "--config=scheduler.yaml", "--secure-port=0"); err != nil {
			return found, err
		}
		bound := make(chan struct{}, pods)
		go func() { d.fail(api.watchBindings(ctx, bound)) }()
		place := func(prefix string, count int) (time.Duration, error) {
			began := time.Now()
			err := api.createAll(ctx, podsPath, prefix, count, podObject)
			for ; count > 0 && err == nil; count-- {
				select {
				case <-bound:
				case <-ctx.Done():
					err = ctx.Err()
				}
			}
			return time.Since(began), err
		}
		if _, err := place("first", 1); err != nil {
			return found, err
		}
		found.Median, err = medianOf(singles,
			func(i int) (time.Duration, error) { return place(fmt.Sprint("single-", i), 1) })
		if err != nil {
			return found, err
		}
		took, err := place("burst", pods)
		found.PerSecond = float64(pods) / took.Seconds()
		return found, err
	})
}

func startAPIServer(ctx context.Context, d *daemons) (*apiServer, error) {
	ports, err := loopback.FreePorts(3)
	if err != nil {
		return nil, err
	}
	key, err := newSigningKey()
	if err != nil {
		return nil, err
	}
	etcd, peer, api := "http://127.0.0.1:"+ports[0], "http://127.0.0.1:"+ports[1], newAPIServer(
		"https://127.0.0.1:"+ports[2])
	err = d.write(map[string]string{
		"key":            key,
		"tokens":         api.token + ",peers,1,system:masters\n",
		"kubeconfig":     fmt.Sprintf(kubeconfig, api.url, api.token),
		"scheduler.yaml": fmt.Sprintf(schedulerSettings, runtime.NumCPU()),
	})
	if err != nil {
		return nil, err
	}
	err = d.start(ctx, "etcd", "--data-dir=etcd", "--listen-client-urls", etcd, "--advertise-client-urls", etcd,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer)
	if err != nil {
		return nil, err
	}
	err = d.start(ctx, "kube-apiserver", "--etcd-servers", etcd, "--bind-address=127.0.0.1",
		"--advertise-address=127.0.0.1", "--secure-port", ports[2], "--endpoint-reconciler-type=none",
		"--service-cluster-ip-range=10.0.0.0/24", "--cert-dir=certs", "--token-auth-file=tokens",
		"--service-account-issuer=peers", "--service-account-key-file=key", "--service-account-signing-key-file=key",
		"--admission-control=AlwaysAdmit", "--authorization-mode=AlwaysAllow", "--profiling=false",
		"--enable-priority-and-fairness=false", "--max-requests-inflight=0", "--max-mutating-requests-inflight=0")
	if err != nil {
		return nil, err
	}
	return api, await(ctx, 100*time.Millisecond, func() error { return api.send(ctx, http.MethodGet, "/readyz", nil) })
}

func newSigningKey() (string, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return "", err
	}
	encoded, err := x509.MarshalECPrivateKey(key)
	return string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: encoded})), err
}
