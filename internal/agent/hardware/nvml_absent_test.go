//go:build !linux || !cgo

package hardware

func nvmlInterfaces() []driverInterface { return nil }
