# For promtool test rules. Each case has a series that must fire and a near miss that must not.
rule_files: [../monitoring/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      # Probing does not restart the wait.
      - {series: 'brace_breaker_state{brace_dependency="down", brace_state="open"}', values: 0 1 0 1}
      - {series: 'brace_breaker_state{brace_dependency="down", brace_state="half-open"}', values: 0 0 1 0}
      - {series: 'brace_breaker_state{brace_dependency="blip", brace_state="open"}', values: 0 1 0 1}
      - {series: 'brace_breaker_state{brace_dependency="blip", brace_state="closed"}', values: 1 0 1 0}
      - {series: 'brace_breaker_state{brace_dependency="idle", brace_state="half-open"}', values: 1 1 1 1}
      - {series: 'brace_calls_total{brace_dependency="down"}', values: 0+9x3}
      - {series: 'brace_calls_total{brace_dependency="blip"}', values: 0+9x3}
      - {series: 'brace_calls_total{brace_dependency="idle"}', values: 9+0x3}
    alert_rule_test:
      - {alertname: BraceBreakerOpen, eval_time: 2m}
      - alertname: BraceBreakerOpen
        eval_time: 3m
        exp_alerts:
          - exp_labels: {brace_dependency: down, severity: critical}
            exp_annotations: {summary: The breaker for down is not closed on 1 instance(s).}

  - interval: 1m
    input_series:
      - {series: 'brace_breaker_transitions_total{brace_dependency="flaky", brace_from="closed", brace_to="open"}', values: 0+1x10}
      - {series: 'brace_breaker_state{brace_dependency="flaky", brace_state="closed"}', values: 1+0x10}
      - {series: 'brace_breaker_transitions_total{brace_dependency="down", brace_from="half-open", brace_to="open"}', values: 0+1x10}
      - {series: 'brace_breaker_state{brace_dependency="down", brace_state="closed"}', values: 0+0x10}
      - {series: 'brace_breaker_transitions_total{brace_dependency="group", brace_from="closed", brace_to="open"}', values: 0+9x10}
    alert_rule_test:
      - {alertname: BraceBreakerFlapping, eval_time: 3m}
      - alertname: BraceBreakerFlapping
        eval_time: 10m
        exp_alerts:
          - exp_labels: {brace_dependency: flaky, brace_from: closed, brace_to: open, severity: warning}
            exp_annotations: {summary: The breaker for flaky keeps closing and opening again.}

  - interval: 1m
    input_series:
      - {series: 'brace_calls_total{brace_dependency="bad", brace_outcome="success", brace_reason="none"}', values: 0+70x10}
      - {series: 'brace_calls_total{brace_dependency="bad", brace_outcome="failure", brace_reason="timeout"}', values: 0+10x10}
      - {series: 'brace_calls_total{brace_dependency="bad", brace_outcome="neutral", brace_reason="overloaded"}', values: 0+20x10}
      - {series: 'brace_calls_total{brace_dependency="fine", brace_outcome="success", brace_reason="error"}', values: 0+70x10}
      - {series: 'brace_calls_total{brace_dependency="fine", brace_outcome="failure", brace_reason="timeout"}', values: 0+4x10}
      - {series: 'brace_calls_total{brace_dependency="fine", brace_outcome="neutral", brace_reason="canceled"}', values: 0+26x10}
      - {series: 'brace_calls_total{brace_dependency="hung", brace_outcome="neutral", brace_reason="canceled"}', values: 0+50x10}
    alert_rule_test:
      - alertname: BraceCallsFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {brace_dependency: bad, severity: critical}
            exp_annotations: {summary: "10% of calls to bad fail, retries included."}
      - alertname: BraceCallsRefused
        eval_time: 10m
        exp_alerts:
          - exp_labels: {brace_dependency: bad, severity: warning}
            exp_annotations: {summary: A limit refuses 20% of calls to bad.}
      - alertname: BraceCallsAbandoned
        eval_time: 10m
        exp_alerts:
          - exp_labels: {brace_dependency: hung, severity: warning}
            exp_annotations: {summary: "Callers give up on 100% of calls to hung, which may be hanging."}

  - interval: 1m
    input_series:
      - {series: 'brace_retries_withheld_total{brace_dependency="bad", brace_reason="budget_exhausted"}', values: 0+5x15}
      - {series: 'brace_retries_withheld_total{brace_dependency="blip", brace_reason="budget_exhausted"}', values: 0+0x5 50+0x9}
      - {series: 'brace_retries_withheld_total{brace_dependency="blip", brace_reason="not_retryable"}', values: 0+5x15}
      - {series: 'brace_bulkhead_in_use{brace_dependency="bad"}', values: 9+0x15}
      - {series: 'brace_bulkhead_limit{brace_dependency="bad"}', values: 10+0x15}
      - {series: 'brace_bulkhead_in_use{brace_dependency="blip"}', values: 7+0x14 10}
      - {series: 'brace_bulkhead_limit{brace_dependency="blip"}', values: 10+0x15}
      - {series: 'brace_breaker_fleet_lost{brace_dependency="bad", instance="a"}', values: 1+0x15}
      - {series: 'brace_breaker_fleet_lost{brace_dependency="bad", instance="b"}', values: 1+0x15}
      - {series: 'brace_breaker_fleet_lost{brace_dependency="blip", instance="a"}', values: 0+0x13 1 1}
    alert_rule_test:
      - alertname: BraceRetryBudgetExhausted
        eval_time: 15m
        exp_alerts:
          - exp_labels: {brace_dependency: bad, severity: warning}
            exp_annotations: {summary: bad fails more often than its retry budget covers.}
      - alertname: BraceBulkheadNearlyFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: {brace_dependency: bad, severity: warning}
            exp_annotations: {summary: The bulkhead for bad is 90% full.}
      - alertname: BraceFleetLost
        eval_time: 15m
        exp_alerts:
          - exp_labels: {brace_dependency: bad, severity: warning}
            exp_annotations: {summary: "2 instance(s) cannot reach the shared breaker for bad, and decide alone."}

  - interval: 1m
    input_series:
      - {series: 'brace_dedup_requests_total{brace_handler="charge", brace_outcome="store_failure"}', values: 0+3x5}
      - {series: 'brace_dedup_requests_total{brace_handler="charge", brace_outcome="unknown"}', values: 0+0x5}
      - {series: 'brace_dedup_requests_total{brace_handler="refund", brace_outcome="store_failure"}', values: 0 0 1 1 1 1}
      - {series: 'brace_dedup_requests_total{brace_handler="refund", brace_outcome="unknown"}', values: 0 0 1 1 1 1}
    alert_rule_test:
      - alertname: BraceIdempotencyStoreFailing
        eval_time: 5m
        exp_alerts:
          - exp_labels: {brace_handler: charge, severity: critical}
            exp_annotations: {summary: "charge refuses keyed requests, because its store is down or full."}
      - alertname: BraceIdempotencyOutcomeUnknown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {brace_handler: refund, severity: warning}
            exp_annotations: {summary: A request to refund has no recorded result. Check whether it took effect.}

  - interval: 1m
    input_series:
      - {series: 'brace_breaker_forced{brace_dependency="forgotten"}', values: 1+0x60}
      - {series: 'brace_breaker_forced{brace_dependency="recent"}', values: 0+0x9 1+0x50}
      - {series: 'brace_calls_total{brace_dependency="bad"}', values: 0+100x10}
      - {series: 'brace_late_failures_total{brace_dependency="bad"}', values: 0+10x10}
      - {series: 'brace_calls_total{brace_dependency="fine"}', values: 0+100x10}
      - {series: 'brace_late_failures_total{brace_dependency="fine"}', values: 0+4x10}
      - {series: 'brace_refusals_total{brace_dependency="bad", brace_priority="critical", brace_reason="overloaded"}', values: 0+1x10}
      - {series: 'brace_refusals_total{brace_dependency="blip", brace_priority="critical", brace_reason="overloaded"}', values: 0+0x7 50+0x2}
      - {series: 'brace_refusals_total{brace_dependency="fine", brace_priority="low", brace_reason="overloaded"}', values: 0+9x10}
    alert_rule_test:
      - alertname: BraceBreakerForced
        eval_time: 60m
        exp_alerts:
          - exp_labels: {brace_dependency: forgotten, severity: warning}
            exp_annotations: {summary: A breaker for forgotten has been forced for an hour on 1 instance(s). Reset it if it was forgotten.}
      - alertname: BraceResultsFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {brace_dependency: bad, severity: critical}
            exp_annotations: {summary: 10% of bodies or streams from bad fail after they began.}
      - alertname: BraceCriticalCallsRefused
        eval_time: 10m
        exp_alerts:
          - exp_labels: {brace_dependency: bad, severity: critical}
            exp_annotations: {summary: A limit refuses even critical calls to bad.}

  - interval: 1m
    input_series:
      - {series: 'brace_endpoints{brace_dependency="bad", brace_state="ejected"}', values: 2+0x15}
      - {series: 'brace_endpoints{brace_dependency="bad", brace_state="active"}', values: 0+0x15}
      - {series: 'brace_calls_total{brace_dependency="bad"}', values: 0+9x15}
      - {series: 'brace_endpoints{brace_dependency="blip", brace_state="ejected"}', values: 0+0x9 1+0x5}
      - {series: 'brace_endpoints{brace_dependency="blip", brace_state="active"}', values: 2+0x9 1+0x5}
      - {series: 'brace_calls_total{brace_dependency="blip"}', values: 0+9x15}
      - {series: 'brace_endpoints{brace_dependency="idle", brace_state="ejected"}', values: 2+0x15}
      - {series: 'brace_endpoints{brace_dependency="idle", brace_state="active"}', values: 0+0x15}
      - {series: 'brace_calls_total{brace_dependency="idle"}', values: 9+0x15}
    alert_rule_test:
      - alertname: BraceEndpointEjected
        eval_time: 15m
        exp_alerts:
          - exp_labels: {brace_dependency: bad, severity: warning}
            exp_annotations: {summary: 2 endpoint(s) of bad are out of service.}
      - alertname: BraceOnStandby
        eval_time: 15m
        exp_alerts:
          - exp_labels: {brace_dependency: bad, severity: critical}
            exp_annotations: {summary: "1 instance(s) have only the standby of bad, which takes no writes."}

  - interval: 1m
    input_series:
      - {series: 'brace_attempt_throttled_total{brace_dependency="bad"}', values: 0+25x15}
      - {series: 'brace_attempt_duration_seconds_count{brace_dependency="bad"}', values: 0+100x15}
      - {series: 'brace_attempt_throttled_total{brace_dependency="paced"}', values: 0+5x15}
      - {series: 'brace_attempt_duration_seconds_count{brace_dependency="paced"}', values: 0+100x15}
    alert_rule_test:
      - alertname: BraceThrottled
        eval_time: 15m
        exp_alerts:
          - exp_labels: {brace_dependency: bad, severity: warning}
            exp_annotations: {summary: bad throttles 25% of attempts.}
