package pgtest

import (
	"os"
	"syscall"
)

// unprivileged returns the attributes of a process that dies with this one.
// PostgreSQL refuses to run as root, so root gives it, and paths, to nobody.
func unprivileged(paths ...string) (*syscall.SysProcAttr, error) {
	attr := &syscall.SysProcAttr{Pdeathsig: syscall.SIGQUIT}
	if os.Geteuid() != 0 {
		return attr, nil
	}
	const nobody = 65534
	attr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	for _, path := range paths {
		if err := os.Chown(path, nobody, nobody); err != nil {
			return nil, err
		}
	}
	return attr, nil
}
