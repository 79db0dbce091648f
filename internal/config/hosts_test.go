package config_test

import (
	"strings"
	"testing"

	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/stack"
	"github.com/berth/berth/pkg/events"
)

func TestAMountMustBeUnderAnAllowedPath(t *testing.T) {
	allowed := []events.HostMount{{Path: "/data/", ReadOnly: true}, {Path: "/data/out"}}
	for mount, want := range map[events.Mount]string{
		{Source: "/data", ReadOnly: true}:       "under /data.",
		{Source: "/data//out/./a"}:              "under /data/out.",
		{Source: "/data/out/a", ReadOnly: true}: "under /data/out.",
		{Source: "/data/output"}:                "only for reading",
		{Source: "/database", ReadOnly: true}:   "not under host_mounts",
		{Source: "/", ReadOnly: true}:           "not under host_mounts",
		{Source: "/data/out/../../etc"}:         "has .. in it",
	} {
		under, refusal := config.AllowMount(allowed, mount)
		if got := "under " + under + "." + refusal; !strings.Contains(got, want) || (under == "") == (refusal == "") {
			t.Errorf("%+v: got %q, want %q", mount, got, want)
		}
	}
}

func TestSlipsInTheHostSettingsAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"host_mounts: [{path: data}]":                                   "host_mounts[0].path",
		"host_mounts: [{path: /a/../b}]":                                "has .. in it",
		"host_mounts: [{path: /a}, {path: /a/golden, read_only: true}]": "could write to /a/golden",
		"hosts: {cgroups: maybe}":                                       "auto, always or off",
		"hosts: {accounts: {User A: a}}":                                "hosts.accounts.User A",
		"hosts: {processes: 1}":                                         "hosts.processes",
		"limits: {output: 0GB}":                                         "limits.output",
	} {
		if _, err := stack.Kinds.ReadSettings("config.yaml", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", text, err, want)
		}
	}
}
