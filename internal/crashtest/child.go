package crashtest

import (
	"context"
	"crypto/rand"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"time"
)

const (
	journalVar = "CRASHTEST_JOURNAL"
	settingVar = "CRASHTEST_SETTING"

	keyHeader = "Idempotency-Key"
	// fatalHeader makes the server SIGKILL itself in the middle of the charge.
	fatalHeader = "Crashtest-Fatal"
)

// Service is what a server process runs.
type Service struct {
	// Middleware is the idempotency middleware under test. Required.
	Middleware func(http.Handler) http.Handler
	// Book writes a charge to the test's own ledger. Default: there is none.
	Book func(ctx context.Context, key, receipt string) error
}

// ServeIfChild returns at once, unless [Run] started this process. Then it
// serves what build makes of Run's setting, until it is killed.
func ServeIfChild(build func(setting string) (Service, error)) {
	journalPath := os.Getenv(journalVar)
	if journalPath == "" {
		return
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		log.Fatal("crashtest: the parent is gone")
	}()
	log.Fatal("crashtest: ", serve(journalPath, build))
}

func serve(journalPath string, build func(string) (Service, error)) error {
	service, err := build(os.Getenv(settingVar))
	if err != nil {
		return err
	}
	journal, err := openJournal(journalPath)
	if err != nil {
		return err
	}
	listener, err := net.FileListener(os.NewFile(3, "listener"))
	if err != nil {
		return err
	}
	return http.Serve(listener, service.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key, receipt := r.Header.Get(keyHeader), rand.Text()
		if service.Book != nil {
			if err := service.Book(r.Context(), key, receipt); err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
				return
			}
		}
		journal.note(eventMade, key, receipt)
		if r.Header.Get(fatalHeader) != "" {
			killSelf()
		}
		time.Sleep(5 * time.Millisecond) // charged but not recorded: the worst time to die
		journal.note(eventReturned, key, receipt)
		_, _ = io.WriteString(w, receipt)
	})))
}

func killSelf() {
	self, _ := os.FindProcess(os.Getpid())
	_ = self.Kill()
	select {}
}
