# Edit this while the example runs, and send the process SIGHUP.
# For a start, give search a timeout of 1s.
dependencies:
  payments:
    timeout: 2s
    send_keys: true
  search:
    timeout: 150ms
    idempotent: true
  reports:
    timeout: 5s
    bulkhead: {max_concurrent: 10, max_queue: 5}
  catalog:
    timeout: 300ms
    endpoints: ["catalog-1:8080", "catalog-2:8080", "catalog-3:8080"]
  maps:
    timeout: 1s
  ratings:
    timeout: 5s
  accounts:
    timeout: 500ms
    retry_budget: {ratio: 0.1}
groups:
  webhooks:
    member:
      timeout: 1250ms
