//go:build linux

package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"

	"golang.org/x/sync/errgroup"
)

const (
	podsPath = "/api/v1/namespaces/default/pods"
	// senders is how many requests are in flight, so that etcd can sync many at once.
	senders = 64
)

// apiServer is a client of Kubernetes' API.
type apiServer struct {
	url, token string
	http       *http.Client
}

func newAPIServer(url string) *apiServer {
	// The certificate does not exist until the server has started, and that is on loopback.
	transport := &http.Transport{
		TLSClientConfig:     &tls.Config{InsecureSkipVerify: true},
		MaxIdleConnsPerHost: senders,
		DisableCompression:  true,
	}
	return &apiServer{url: url, token: rand.Text(), http: &http.Client{Transport: transport}}
}

func (a *apiServer) open(ctx context.Context, method, path string, body []byte) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, a.url+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{
		"Authorization": {"Bearer " + a.token},
		"Content-Type":  {protobufType},
		"Accept":        {protobufType},
	}
	response, err := a.http.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		defer func() { _ = response.Body.Close() }()
		answer, _ := io.ReadAll(response.Body) // the status says enough
		return nil, fmt.Errorf("%s %s: %s: %.500q", method, path, response.Status, answer)
	}
	return response.Body, nil
}

func (a *apiServer) send(ctx context.Context, method, path string, body []byte) error {
	answer, err := a.open(ctx, method, path, body)
	if err != nil {
		return err
	}
	defer func() { _ = answer.Close() }()
	_, err = io.Copy(io.Discard, answer)
	return err
}

func (a *apiServer) createAll(
	ctx context.Context,
	path, prefix string,
	count int,
	objectOf func(name string) []byte,
) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(senders)
	for i := range count {
		group.Go(func() error {
			return a.send(ctx, http.MethodPost, path+"?fieldValidation=Ignore", objectOf(fmt.Sprint(prefix, "-", i)))
		})
	}
	return group.Wait()
}

// watchBindings tells of each pod that gets a node, once, until it fails or ctx ends.
func (a *apiServer) watchBindings(ctx context.Context, bound chan<- struct{}) error {
	seen := map[string]bool{}
	for version := "0"; ; { // the server ends a watch that falls behind
		stream, err := a.open(ctx, http.MethodGet,
			podsPath+"?watch=true&fieldSelector=spec.nodeName!%3D&resourceVersion="+version, nil)
		if err != nil {
			return err
		}
		for frames := bufio.NewReader(stream); ; {
			event, err := readFrame(frames)
			if err != nil {
				break
			}
			kind, name, at := readEvent(event)
			version = at
			if kind == "ERROR" {
				version = "0" // it no longer has the events since then, and will list all pods
			} else if !seen[name] {
				seen[name] = true
				bound <- struct{}{}
			}
		}
		_ = stream.Close()
	}
}

func readFrame(stream io.Reader) ([]byte, error) {
	var length uint32
	if err := binary.Read(stream, binary.BigEndian, &length); err != nil {
		return nil, err
	}
	frame := make([]byte, length)
	_, err := io.ReadFull(stream, frame)
	return frame, err
}
