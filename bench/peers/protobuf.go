//go:build linux

package main

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strconv"
)

// This is as much of Kubernetes' protobuf as the load needs. JSON would cost the API server more.

const (
	protobufType  = "application/vnd.kubernetes.protobuf"
	protobufMagic = "k8s\x00"

	varintField, bytesField = 0, 2
)

// field encodes a string or a message.
func field(number uint64, parts ...[]byte) []byte {
	content := slices.Concat(parts...)
	return append(
		binary.AppendUvarint(binary.AppendUvarint(nil, number<<3|bytesField), uint64(len(content))),
		content...)
}

func text(number uint64, value string) []byte { return field(number, []byte(value)) }

func quantities(number uint64, amounts map[string]string) (encoded []byte) {
	for name, amount := range amounts {
		encoded = append(encoded, field(number, text(1, name), field(2, text(1, amount)))...)
	}
	return encoded
}

func object(kind, name string, rest []byte) []byte {
	return slices.Concat([]byte(protobufMagic), field(1, text(1, "v1"), text(2, kind)),
		field(2, field(1, text(1, name)), rest))
}

// The shapes are those of berth bench place.

func nodeObject(name string) []byte {
	const status, capacity, allocatable = 3, 1, 2
	size := map[string]string{
		"cpu":            "96",
		"memory":         "768Gi",
		"pods":           "110",
		"nvidia.com/gpu": strconv.Itoa(gpusPerNode),
	}
	return object("Node", name, field(status, quantities(capacity, size), quantities(allocatable, size)))
}

func podObject(name string) []byte {
	const spec, containers, containerName, image, resources, limits = 2, 2, 1, 2, 8, 1
	needs := quantities(limits, map[string]string{"cpu": "4", "memory": "16Gi", "nvidia.com/gpu": "1"})
	return object("Pod", name,
		field(spec, field(containers, text(containerName, "job"), text(image, "none"), field(resources, needs))))
}

// readEvent returns a watch event's type, and its object's name and version.
func readEvent(event []byte) (kind, name, version string) {
	metadata := find(bytes.TrimPrefix(find(event, 2, 1), []byte(protobufMagic)), 2, 1)
	return string(find(event, 1)), string(find(metadata, 1)), string(find(metadata, 6))
}

// find follows a path of field numbers, and returns nil if that leads nowhere.
func find(message []byte, path ...uint64) []byte {
	for len(path) > 0 {
		key, keyBytes := binary.Uvarint(message)
		value, valueBytes := binary.Uvarint(message[max(keyBytes, 0):])
		if keyBytes <= 0 || valueBytes <= 0 {
			return nil
		}
		message = message[keyBytes+valueBytes:]
		switch {
		case key&7 == varintField:
		case key&7 != bytesField || value > uint64(len(message)):
			return nil
		case key>>3 == path[0]:
			message, path = message[:value], path[1:]
		default:
			message = message[value:]
		}
	}
	return message
}
