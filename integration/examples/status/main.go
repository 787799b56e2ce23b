// Status serves brace's status page while it calls dependencies that are down,
// slow, hanging, overloaded and over their quota. On SIGHUP it reads its YAML file again, and
// applies it without a restart. A bad file changes nothing, and the log says why.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracedebug"
)

func main() {
	address := flag.String("listen", "127.0.0.1:6060", "where to serve the page")
	path := flag.String("config", "integration/examples/status/brace.yaml", "the file of settings")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *address, *path, log.Default())
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, address, path string, logger *log.Logger) error {
	cfg, err := load(path)
	if err != nil {
		return err
	}
	registry, err := brace.NewRegistry(cfg)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	page := bracedebug.NewHandler(registry)
	mux := http.NewServeMux()
	mux.Handle("/{$}", page)
	mux.Handle("/debug/brace", page)
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 5 * time.Second}

	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	logger.Printf("Serving http://%s/ until you press Ctrl-C.", listener.Addr())
	logger.Printf("After you edit %s, run: kill -HUP %d", path, os.Getpid())

	var background sync.WaitGroup
	defer background.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	background.Go(func() { sendTraffic(ctx, registry) })
	background.Go(func() {
		defer server.Close()
		for {
			select {
			case <-hangups:
				if err := reload(registry, path); err != nil {
					logger.Printf("Kept the old settings: %v", err)
				} else {
					logger.Printf("Applied %s.", path)
				}
			case <-ctx.Done():
				return
			}
		}
	})
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func reload(registry *brace.Registry, path string) error {
	cfg, err := load(path)
	if err != nil {
		registry.Reject(err) // The status page lists this reload as refused.
		return err
	}
	return registry.Apply(cfg)
}

func load(path string) (cfg brace.RegistryConfig, _ error) {
	file, err := os.Open(path)
	if err != nil {
		return cfg, err
	}
	defer file.Close()
	decoder := yaml.NewDecoder(file)
	decoder.KnownFields(true) // A misspelt field is an error, and not a silent default.
	switch err := decoder.Decode(&cfg); {
	case errors.Is(err, io.EOF):
		return cfg, fmt.Errorf("%s is empty", path)
	case err != nil:
		return cfg, fmt.Errorf("%s: %w", path, err)
	}
	return cfg, nil
}
