package bracedebug_test

import (
	"log"
	"net/http"
	"time"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracedebug"
)

func ExampleNewHandler() {
	registry, err := brace.NewRegistry(brace.RegistryConfig{Dependencies: map[string]brace.Config{
		"payments":  {Timeout: 2 * time.Second},
		"inventory": {Timeout: 300 * time.Millisecond},
	}})
	if err != nil {
		log.Fatal(err)
	}

	mux := http.NewServeMux()
	mux.Handle("/debug/brace", bracedebug.NewHandler(registry))
	server := &http.Server{Addr: "127.0.0.1:6060", Handler: mux, ReadHeaderTimeout: 5 * time.Second}
	log.Fatal(server.ListenAndServe())
}
