module github.com/brace-go/brace/contrib/braceredis

go 1.25

require (
	github.com/alicebob/miniredis/v2 v2.40.0
	github.com/brace-go/brace v0.0.0-20261231013032-bd4138d8c625
	github.com/redis/go-redis/v9 v9.22.0
	github.com/stretchr/testify v1.12.1
	go.uber.org/goleak v1.3.0
)

require (
	github.com/cenkalti/backoff/v4 v4.3.0 // indirect
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/yuin/gopher-lua v1.1.1 // indirect
	go.uber.org/atomic v1.11.0 // indirect
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/sys v0.30.0 // indirect
)

replace github.com/brace-go/brace => ../..
