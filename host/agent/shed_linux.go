package agent

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// shedStartUpPages gives back the program's own unmodified pages; those still in use are read again.
// The scheduler's and the manager's packages are initialised in this process too, which touches most of the
// file. Without this it would stay resident on every node.
func shedStartUpPages() {
	program, _ := os.Executable()
	// The pages of a file that has just been unpacked cannot go until they are on disk.
	if file, err := os.Open(program); err == nil {
		_, _ = file.Sync(), file.Close()
	}
	mappings, _ := os.ReadFile("/proc/self/smaps")
	var from, to uintptr
	var readOnly bool
	for line := range strings.Lines(string(mappings)) {
		switch fields := strings.Fields(line); {
		case !strings.HasSuffix(fields[0], ":"):
			_, err := fmt.Sscanf(fields[0], "%x-%x", &from, &to)
			readOnly = err == nil && fields[1][1] != 'w' && strings.HasSuffix(line, " "+program+"\n")
		// Relocations and breakpoints make private copies even of read-only pages, which the file could not restore.
		case readOnly && fields[0] == "Anonymous:" && fields[1] == "0":
			// Paging out breaks up large folios, which would come back whole. It passes over what others have mapped.
			for _, advice := range []uintptr{unix.MADV_NOHUGEPAGE, unix.MADV_PAGEOUT, unix.MADV_DONTNEED} {
				_, _, _ = unix.Syscall(unix.SYS_MADVISE, from, to-from, advice)
			}
		}
	}
}
