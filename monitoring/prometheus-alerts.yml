# Alert rules for herdgate. docs/monitoring.md says what each one means, and what to do.
groups:
  - name: herdgate-cache
    rules:
      - alert: HerdgateRedisDown
        expr: herdgate_cache_redis_up{part="commands"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Cache {{ $labels.namespace }} on {{ $labels.instance }} cannot reach Redis, and loads for itself."

      - alert: HerdgateSubscriberDown
        expr: |
          herdgate_cache_redis_up{part="subscriber"} == 0
          unless ignoring (part) herdgate_cache_redis_up{part="commands"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Cache {{ $labels.namespace }} on {{ $labels.instance }} hears no invalidations."

      - alert: HerdgateStoreErrors
        expr: sum by (job, namespace) (rate(herdgate_cache_store_errors_total[5m])) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Calls of cache {{ $labels.namespace }} keep going on without Redis."

      - alert: HerdgateWritesUnconfirmed
        expr: herdgate_cache_unconfirmed_writes > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Cache {{ $labels.namespace }} on {{ $labels.instance }} has writes that other processes cannot see."

      - alert: HerdgateBreakerOpen
        expr: max by (job, namespace, name) (max_over_time(herdgate_cache_breaker_state[1m])) == 2
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "The circuit breaker of {{ $labels.namespace }}/{{ $labels.name }} keeps refusing loads."

      - alert: HerdgateLoadsFailing
        expr: |
          sum by (job, namespace, name) (rate(herdgate_cache_loads_total{outcome=~"failure|timeout"}[5m]))
            / sum by (job, namespace, name) (rate(herdgate_cache_loads_total[5m])) > 0.1
          and sum by (job, namespace, name) (rate(herdgate_cache_loads_total{outcome=~"failure|timeout"}[5m])) > 0.01
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Over 10% of the loads of {{ $labels.namespace }}/{{ $labels.name }} fail or time out."

      - alert: HerdgateLoadsShed
        expr: sum by (job, namespace) (rate(herdgate_cache_shed_total[2m])) > 0.1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Cache {{ $labels.namespace }} sheds loads, since its source cannot keep up."

      - alert: HerdgateSlowWaits
        expr: histogram_quantile(0.99, sum by (job, namespace, name, le) (rate(herdgate_cache_wait_seconds_bucket[5m]))) > 5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Callers of {{ $labels.namespace }}/{{ $labels.name }} wait over 5 s for another caller's load."

      - alert: HerdgateCacheIneffective
        expr: |
          sum by (job, namespace, name) (rate(herdgate_cache_calls_total{source=~"loaded|bypass"}[5m]))
            / sum by (job, namespace, name) (rate(herdgate_cache_calls_total[5m])) > 0.5
          and sum by (job, namespace, name) (rate(herdgate_cache_calls_total{source=~"loaded|bypass"}[5m])) > 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Over half of the calls of {{ $labels.namespace }}/{{ $labels.name }} run their loader."

      - alert: HerdgateCommitsRefused
        expr: |
          sum by (job, namespace, name) (rate(herdgate_cache_refused_commits_total[5m]))
            / sum by (job, namespace, name) (rate(herdgate_cache_loads_total[5m])) > 0.25
          and sum by (job, namespace, name) (rate(herdgate_cache_refused_commits_total[5m])) > 0.1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Over 25% of the values loaded for {{ $labels.namespace }}/{{ $labels.name }} are not stored."

  - name: herdgate-locks
    rules:
      - alert: HerdgateLockLost
        expr: sum by (job, namespace, name) (increase(herdgate_lock_lost_leases_total[10m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "A holder of {{ $labels.namespace }}/{{ $labels.name }} lost its lease while it was working."

      - alert: HerdgateLockAcquisitionsFailing
        expr: |
          sum by (job, namespace, name) (rate(herdgate_lock_failed_acquisitions_total{outcome=~"timeout|error"}[5m]))
            / sum by (job, namespace, name) (rate(herdgate_lock_wait_seconds_count[5m])) > 0.05
          and sum by (job, namespace, name) (rate(herdgate_lock_failed_acquisitions_total{outcome=~"timeout|error"}[5m])) > 0.01
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Over 5% of the attempts to lock {{ $labels.namespace }}/{{ $labels.name }} time out or fail."

      - alert: HerdgateLockRenewalsFailing
        expr: sum by (job, namespace, name) (rate(herdgate_lock_renewals_total{outcome="failed"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The store keeps missing lease renewals of {{ $labels.namespace }}/{{ $labels.name }}."

      - alert: HerdgateLockReleasesFailing
        expr: sum by (job, namespace, name) (rate(herdgate_lock_failed_releases_total[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The store keeps failing to confirm releases of {{ $labels.namespace }}/{{ $labels.name }}."
