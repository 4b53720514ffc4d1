package sandbox

import "golang.org/x/sys/unix"

// A reservation is address space for all the memory that an instance may ever have. The system backs only the
// pages that are touched, so growing copies nothing, and closing gives everything back at once.
type reservation struct {
	bytes []byte
	size  uint32
}

func reserve(limit uint32) (*reservation, error) {
	bytes, err := unix.Mmap(-1, 0, int(limit), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
	if err == nil {
		preferHugePages(bytes)
	}
	return &reservation{bytes: bytes}, err
}

// Reallocate implements experimental.LinearMemory. wazero never asks for more than the limit.
func (r *reservation) Reallocate(size uint64) []byte {
	r.size = uint32(size)
	return r.bytes[:size:size]
}

// Free implements experimental.LinearMemory.
func (r *reservation) Free() {
	if r.bytes != nil {
		_ = unix.Munmap(r.bytes) // It fails only for a range that was never mapped.
		r.bytes = nil
	}
}
