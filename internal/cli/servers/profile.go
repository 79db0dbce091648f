package servers

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
)

// profiled runs a body until ctx ends, and if a folder is named writes cpu.pprof and heap.pprof there.
func profiled(ctx context.Context, folder string, body func(context.Context) error) error {
	if folder == "" {
		return body(ctx)
	}
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	cpu, cpuErr := os.Create(filepath.Join(folder, "cpu.pprof"))
	heap, heapErr := os.Create(filepath.Join(folder, "heap.pprof"))
	err := errors.Join(cpuErr, heapErr)
	if err == nil {
		err = pprof.StartCPUProfile(cpu)
	}
	if err == nil {
		// The body is stopped only once the heap has been seen with all that it holds.
		running, stop := context.WithCancel(context.WithoutCancel(ctx))
		ended := make(chan error, 1)
		go func() {
			ended <- body(running)
			stop()
		}()
		select {
		case <-ctx.Done():
		case <-running.Done():
		}
		pprof.StopCPUProfile()
		runtime.GC()
		err = pprof.WriteHeapProfile(heap)
		stop()
		err = errors.Join(<-ended, err)
	}
	return errors.Join(err, cpu.Close(), heap.Close())
}
