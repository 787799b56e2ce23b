# Prometheus alert rules for braceotel's metrics. Tune the thresholds to your service.
groups:
  - name: brace
    rules:
      - alert: BraceBreakerOpen
        # A breaker with a cool-down needs a call to close, so an idle one proves nothing.
        expr: |
          sum by (job, brace_dependency) (brace_breaker_state{brace_state!="closed"}) > 0
          and sum by (job, brace_dependency) (rate(brace_calls_total[5m])) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The breaker for {{ $labels.brace_dependency }} is not closed on {{ $value }} instance(s)."

      - alert: BraceBreakerFlapping
        # A group's members open all the time, and a group has no state.
        expr: |
          increase(brace_breaker_transitions_total{brace_from="closed", brace_to="open"}[30m]) >= 5
          and on (job, instance, brace_dependency) brace_breaker_state
        labels:
          severity: warning
        annotations:
          summary: "The breaker for {{ $labels.brace_dependency }} keeps closing and opening again."

      - alert: BraceBreakerForced
        expr: sum by (job, brace_dependency) (brace_breaker_forced) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "A breaker for {{ $labels.brace_dependency }} has been forced for an hour on {{ $value }} instance(s). Reset it if it was forgotten."

      - alert: BraceCallsFailing
        expr: |
          sum by (job, brace_dependency) (rate(brace_calls_total{brace_outcome="failure"}[5m]))
          / sum by (job, brace_dependency) (rate(brace_calls_total[5m])) > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.brace_dependency }} fail, retries included."

      - alert: BraceCallsAbandoned
        # A hang is no failure while callers cancel before the timeout. Some always leave early, so the share is high.
        expr: |
          sum by (job, brace_dependency) (rate(brace_calls_total{brace_outcome="neutral", brace_reason="canceled"}[5m]))
          / sum by (job, brace_dependency) (rate(brace_calls_total[5m])) > 0.5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Callers give up on {{ $value | humanizePercentage }} of calls to {{ $labels.brace_dependency }}, which may be hanging."

      - alert: BraceResultsFailing
        # These calls count as successes, because they failed only after they returned.
        expr: |
          sum by (job, brace_dependency) (rate(brace_late_failures_total[5m]))
          / sum by (job, brace_dependency) (rate(brace_calls_total[5m])) > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of bodies or streams from {{ $labels.brace_dependency }} fail after they began."

      - alert: BraceCallsRefused
        expr: |
          sum by (job, brace_dependency) (
            rate(brace_calls_total{brace_outcome="neutral", brace_reason=~"bulkhead_full|overloaded|rate_limited"}[5m]))
          / sum by (job, brace_dependency) (rate(brace_calls_total[5m])) > 0.05
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A limit refuses {{ $value | humanizePercentage }} of calls to {{ $labels.brace_dependency }}."

      - alert: BraceCriticalCallsRefused
        # The window is shorter than the wait, so that one burst does not fire it.
        expr: |
          sum by (job, brace_dependency) (
            rate(brace_refusals_total{brace_priority="critical", brace_reason=~"bulkhead_full|overloaded|rate_limited"}[2m])) > 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "A limit refuses even critical calls to {{ $labels.brace_dependency }}."

      - alert: BraceThrottled
        # A learned pace is tested now and then, so a few throttled attempts are normal.
        expr: |
          sum by (job, brace_dependency) (rate(brace_attempt_throttled_total[5m]))
          / sum by (job, brace_dependency) (rate(brace_attempt_duration_seconds_count[5m])) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.brace_dependency }} throttles {{ $value | humanizePercentage }} of attempts."

      - alert: BraceRetryBudgetExhausted
        expr: sum by (job, brace_dependency) (rate(brace_retries_withheld_total{brace_reason="budget_exhausted"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.brace_dependency }} fails more often than its retry budget covers."

      - alert: BraceBulkheadNearlyFull
        expr: avg_over_time(brace_bulkhead_in_use[5m]) / brace_bulkhead_limit > 0.8
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The bulkhead for {{ $labels.brace_dependency }} is {{ $value | humanizePercentage }} full."

      - alert: BraceEndpointEjected
        # Only a call can bring an endpoint back, so an idle dependency proves nothing.
        expr: |
          max by (job, brace_dependency) (brace_endpoints{brace_state="ejected"}) > 0
          and sum by (job, brace_dependency) (rate(brace_calls_total[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} endpoint(s) of {{ $labels.brace_dependency }} are out of service."

      - alert: BraceOnStandby
        expr: |
          count by (job, brace_dependency) (brace_endpoints{brace_state="active"} == 0)
          and sum by (job, brace_dependency) (rate(brace_calls_total[5m])) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} instance(s) have only the standby of {{ $labels.brace_dependency }}, which takes no writes."

      - alert: BraceFleetLost
        expr: sum by (job, brace_dependency) (brace_breaker_fleet_lost) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} instance(s) cannot reach the shared breaker for {{ $labels.brace_dependency }}, and decide alone."

      - alert: BraceIdempotencyStoreFailing
        expr: sum by (job, brace_handler) (rate(brace_dedup_requests_total{brace_outcome="store_failure"}[2m])) > 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.brace_handler }} refuses keyed requests, because its store is down or full."

      - alert: BraceIdempotencyOutcomeUnknown
        expr: sum by (job, brace_handler) (increase(brace_dedup_requests_total{brace_outcome=~"unknown|unrecorded"}[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "A request to {{ $labels.brace_handler }} has no recorded result. Check whether it took effect."
