package sandbox

import "golang.org/x/sys/unix"

// preferHugePages saves most of the page faults and TLB misses of a guest that collects garbage.
func preferHugePages(bytes []byte) {
	_ = unix.Madvise(bytes, unix.MADV_HUGEPAGE) // It is only advice.
}
