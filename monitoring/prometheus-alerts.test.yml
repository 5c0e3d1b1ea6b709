# promtool test rules prometheus-alerts.test.yml
# Each series has one sample a minute. Every alert has a case in which it fires, and one in which it stays quiet.
rule_files: [prometheus-alerts.yml]
tests:
  - name: HerdgateRedisDown fires
    interval: 1m
    input_series:
      - series: herdgate_cache_redis_up{job="app",instance="a",namespace="shop",part="commands"}
        values: 1x9 0x20
    alert_rule_test:
      - alertname: HerdgateRedisDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, job: app, namespace: shop, instance: a, part: commands }
            exp_annotations:
              summary: Cache shop on a cannot reach Redis, and loads for itself.

  - name: HerdgateRedisDown stays quiet on a blip
    interval: 1m
    input_series:
      - series: herdgate_cache_redis_up{job="app",instance="a",namespace="shop",part="commands"}
        values: 1x19 0 1x10
    alert_rule_test:
      - alertname: HerdgateRedisDown
        eval_time: 20m
        exp_alerts: []

  - name: HerdgateSubscriberDown fires
    interval: 1m
    input_series:
      - series: herdgate_cache_redis_up{job="app",instance="a",namespace="shop",part="subscriber"}
        values: 0x30
      - series: herdgate_cache_redis_up{job="app",instance="a",namespace="shop",part="commands"}
        values: 1x30
    alert_rule_test:
      - alertname: HerdgateSubscriberDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: app, namespace: shop, instance: a, part: subscriber }
            exp_annotations:
              summary: Cache shop on a hears no invalidations.

  - name: HerdgateSubscriberDown stays quiet on a healthy link
    interval: 1m
    input_series:
      - series: herdgate_cache_redis_up{job="app",instance="a",namespace="shop",part="subscriber"}
        values: 1x30
      - series: herdgate_cache_redis_up{job="app",instance="a",namespace="shop",part="commands"}
        values: 1x30
    alert_rule_test:
      - alertname: HerdgateSubscriberDown
        eval_time: 20m
        exp_alerts: []

  - name: HerdgateSubscriberDown stays quiet on a full outage, which has its own alert
    interval: 1m
    input_series:
      - series: herdgate_cache_redis_up{job="app",instance="a",namespace="shop",part="subscriber"}
        values: 0x30
      - series: herdgate_cache_redis_up{job="app",instance="a",namespace="shop",part="commands"}
        values: 0x30
    alert_rule_test:
      - alertname: HerdgateSubscriberDown
        eval_time: 20m
        exp_alerts: []

  - name: HerdgateStoreErrors fires
    interval: 1m
    input_series:
      - series: herdgate_cache_store_errors_total{job="app",instance="a",namespace="shop"}
        values: 0+60x30
    alert_rule_test:
      - alertname: HerdgateStoreErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: app, namespace: shop }
            exp_annotations:
              summary: Calls of cache shop keep going on without Redis.

  - name: HerdgateStoreErrors stays quiet on one short burst
    interval: 1m
    input_series:
      - series: herdgate_cache_store_errors_total{job="app",instance="a",namespace="shop"}
        values: 0x17 500x12
    alert_rule_test:
      - alertname: HerdgateStoreErrors
        eval_time: 20m
        exp_alerts: []

  - name: HerdgateWritesUnconfirmed fires
    interval: 1m
    input_series:
      - series: herdgate_cache_unconfirmed_writes{job="app",instance="a",namespace="shop"}
        values: 3x30
    alert_rule_test:
      - alertname: HerdgateWritesUnconfirmed
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: app, namespace: shop, instance: a }
            exp_annotations:
              summary: Cache shop on a has writes that other processes cannot see.

  - name: HerdgateWritesUnconfirmed stays quiet on writes that were replayed
    interval: 1m
    input_series:
      - series: herdgate_cache_unconfirmed_writes{job="app",instance="a",namespace="shop"}
        values: 0x15 3x2 0x12
    alert_rule_test:
      - alertname: HerdgateWritesUnconfirmed
        eval_time: 20m
        exp_alerts: []

  - name: HerdgateBreakerOpen fires
    interval: 1m
    input_series:
      - series: herdgate_cache_breaker_state{job="app",instance="a",namespace="shop",name="product"}
        values: 0x9 2x8 1 2x10
    alert_rule_test:
      - alertname: HerdgateBreakerOpen
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, job: app, namespace: shop, name: product }
            exp_annotations:
              summary: The circuit breaker of shop/product keeps refusing loads.

  - name: HerdgateBreakerOpen stays quiet on a half-open breaker with no traffic
    interval: 1m
    input_series:
      - series: herdgate_cache_breaker_state{job="app",instance="a",namespace="shop",name="product"}
        values: 0x9 2 1x20
    alert_rule_test:
      - alertname: HerdgateBreakerOpen
        eval_time: 20m
        exp_alerts: []

  - name: HerdgateLoadsFailing fires
    interval: 1m
    input_series:
      - series: herdgate_cache_loads_total{job="app",instance="a",namespace="shop",name="product",outcome="success"}
        values: 0+60x30
      - series: herdgate_cache_loads_total{job="app",instance="a",namespace="shop",name="product",outcome="timeout"}
        values: 0+20x30
    alert_rule_test:
      - alertname: HerdgateLoadsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: app, namespace: shop, name: product }
            exp_annotations:
              summary: Over 10% of the loads of shop/product fail or time out.

  - name: HerdgateLoadsFailing stays quiet on many "not found" answers and few failures
    interval: 1m
    input_series:
      - series: herdgate_cache_loads_total{job="app",instance="a",namespace="shop",name="product",outcome="answer"}
        values: 0+60x30
      - series: herdgate_cache_loads_total{job="app",instance="a",namespace="shop",name="product",outcome="failure"}
        values: 0+2x30
    alert_rule_test:
      - alertname: HerdgateLoadsFailing
        eval_time: 20m
        exp_alerts: []

  - name: HerdgateLoadsShed fires
    interval: 1m
    input_series:
      - series: herdgate_cache_shed_total{job="app",instance="a",namespace="shop",name="product"}
        values: 0+60x30
    alert_rule_test:
      - alertname: HerdgateLoadsShed
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, job: app, namespace: shop }
            exp_annotations:
              summary: Cache shop sheds loads, since its source cannot keep up.

  - name: HerdgateLoadsShed stays quiet after one cold start
    interval: 1m
    input_series:
      - series: herdgate_cache_shed_total{job="app",instance="a",namespace="shop",name="product"}
        values: 0x18 5000x11
    alert_rule_test:
      - alertname: HerdgateLoadsShed
        eval_time: 20m
        exp_alerts: []

  - name: HerdgateSlowWaits fires
    interval: 1m
    input_series:
      - series: herdgate_cache_wait_seconds_bucket{job="app",instance="a",namespace="shop",name="product",le="1"}
        values: 0+900x30
      - series: herdgate_cache_wait_seconds_bucket{job="app",instance="a",namespace="shop",name="product",le="5"}
        values: 0+900x30
      - series: herdgate_cache_wait_seconds_bucket{job="app",instance="a",namespace="shop",name="product",le="10"}
        values: 0+1000x30
      - series: herdgate_cache_wait_seconds_bucket{job="app",instance="a",namespace="shop",name="product",le="+Inf"}
        values: 0+1000x30
    alert_rule_test:
      - alertname: HerdgateSlowWaits
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: app, namespace: shop, name: product }
            exp_annotations:
              summary: Callers of shop/product wait over 5 s for another caller's load.

  - name: HerdgateSlowWaits stays quiet on short waits
    interval: 1m
    input_series:
      - series: herdgate_cache_wait_seconds_bucket{job="app",instance="a",namespace="shop",name="product",le="1"}
        values: 0+999x30
      - series: herdgate_cache_wait_seconds_bucket{job="app",instance="a",namespace="shop",name="product",le="5"}
        values: 0+999x30
      - series: herdgate_cache_wait_seconds_bucket{job="app",instance="a",namespace="shop",name="product",le="10"}
        values: 0+1000x30
      - series: herdgate_cache_wait_seconds_bucket{job="app",instance="a",namespace="shop",name="product",le="+Inf"}
        values: 0+1000x30
    alert_rule_test:
      - alertname: HerdgateSlowWaits
        eval_time: 20m
        exp_alerts: []

  - name: HerdgateCacheIneffective fires
    interval: 1m
    input_series:
      - series: herdgate_cache_calls_total{job="app",instance="a",namespace="shop",name="product",source="loaded"}
        values: 0+600x30
      - series: herdgate_cache_calls_total{job="app",instance="a",namespace="shop",name="product",source="memory"}
        values: 0+60x30
    alert_rule_test:
      - alertname: HerdgateCacheIneffective
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: app, namespace: shop, name: product }
            exp_annotations:
              summary: Over half of the calls of shop/product run their loader.

  - name: HerdgateCacheIneffective stays quiet on mostly hits
    interval: 1m
    input_series:
      - series: herdgate_cache_calls_total{job="app",instance="a",namespace="shop",name="product",source="loaded"}
        values: 0+600x30
      - series: herdgate_cache_calls_total{job="app",instance="a",namespace="shop",name="product",source="memory"}
        values: 0+6000x30
    alert_rule_test:
      - alertname: HerdgateCacheIneffective
        eval_time: 20m
        exp_alerts: []

  - name: HerdgateCacheIneffective stays quiet on misses of a name that is hardly used
    interval: 1m
    input_series:
      - series: herdgate_cache_calls_total{job="app",instance="a",namespace="shop",name="product",source="loaded"}
        values: 0+6x30
    alert_rule_test:
      - alertname: HerdgateCacheIneffective
        eval_time: 20m
        exp_alerts: []

  - name: HerdgateCommitsRefused fires
    interval: 1m
    input_series:
      - series: herdgate_cache_refused_commits_total{job="app",instance="a",namespace="shop",name="product"}
        values: 0+30x30
      - series: herdgate_cache_loads_total{job="app",instance="a",namespace="shop",name="product",outcome="success"}
        values: 0+60x30
    alert_rule_test:
      - alertname: HerdgateCommitsRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: app, namespace: shop, name: product }
            exp_annotations:
              summary: Over 25% of the values loaded for shop/product are not stored.

  - name: HerdgateCommitsRefused stays quiet on an occasional race with a write
    interval: 1m
    input_series:
      - series: herdgate_cache_refused_commits_total{job="app",instance="a",namespace="shop",name="product"}
        values: 0+30x30
      - series: herdgate_cache_loads_total{job="app",instance="a",namespace="shop",name="product",outcome="success"}
        values: 0+600x30
    alert_rule_test:
      - alertname: HerdgateCommitsRefused
        eval_time: 20m
        exp_alerts: []

  - name: HerdgateLockLost fires
    interval: 1m
    input_series:
      - series: herdgate_lock_lost_leases_total{job="app",instance="a",namespace="shop",name="product"}
        values: 0x17 1x12
    alert_rule_test:
      - alertname: HerdgateLockLost
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, job: app, namespace: shop, name: product }
            exp_annotations:
              summary: A holder of shop/product lost its lease while it was working.

  - name: HerdgateLockLost stays quiet on a loss long ago
    interval: 1m
    input_series:
      - series: herdgate_lock_lost_leases_total{job="app",instance="a",namespace="shop",name="product"}
        values: 0 1x29
    alert_rule_test:
      - alertname: HerdgateLockLost
        eval_time: 20m
        exp_alerts: []

  - name: HerdgateLockAcquisitionsFailing fires
    interval: 1m
    input_series:
      - series: herdgate_lock_failed_acquisitions_total{job="app",instance="a",namespace="shop",name="product",outcome="timeout"}
        values: 0+10x30
      - series: herdgate_lock_wait_seconds_count{job="app",instance="a",namespace="shop",name="product"}
        values: 0+60x30
    alert_rule_test:
      - alertname: HerdgateLockAcquisitionsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: app, namespace: shop, name: product }
            exp_annotations:
              summary: Over 5% of the attempts to lock shop/product time out or fail.

  - name: HerdgateLockAcquisitionsFailing stays quiet on tryAcquire finding the lock busy
    interval: 1m
    input_series:
      - series: herdgate_lock_failed_acquisitions_total{job="app",instance="a",namespace="shop",name="product",outcome="busy"}
        values: 0+50x30
      - series: herdgate_lock_failed_acquisitions_total{job="app",instance="a",namespace="shop",name="product",outcome="timeout"}
        values: 0+1x30
      - series: herdgate_lock_wait_seconds_count{job="app",instance="a",namespace="shop",name="product"}
        values: 0+60x30
    alert_rule_test:
      - alertname: HerdgateLockAcquisitionsFailing
        eval_time: 20m
        exp_alerts: []

  - name: HerdgateLockRenewalsFailing fires
    interval: 1m
    input_series:
      - series: herdgate_lock_renewals_total{job="app",instance="a",namespace="shop",name="product",outcome="failed"}
        values: 0+1x30
    alert_rule_test:
      - alertname: HerdgateLockRenewalsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: app, namespace: shop, name: product }
            exp_annotations:
              summary: The store keeps missing lease renewals of shop/product.

  - name: HerdgateLockRenewalsFailing stays quiet on one missed renewal
    interval: 1m
    input_series:
      - series: herdgate_lock_renewals_total{job="app",instance="a",namespace="shop",name="product",outcome="failed"}
        values: 0x17 1x12
      - series: herdgate_lock_renewals_total{job="app",instance="a",namespace="shop",name="product",outcome="renewed"}
        values: 0+60x30
    alert_rule_test:
      - alertname: HerdgateLockRenewalsFailing
        eval_time: 20m
        exp_alerts: []

  - name: HerdgateLockReleasesFailing fires
    interval: 1m
    input_series:
      - series: herdgate_lock_failed_releases_total{job="app",instance="a",namespace="shop",name="product"}
        values: 0+1x30
    alert_rule_test:
      - alertname: HerdgateLockReleasesFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: app, namespace: shop, name: product }
            exp_annotations:
              summary: The store keeps failing to confirm releases of shop/product.

  - name: HerdgateLockReleasesFailing stays quiet on one failed release
    interval: 1m
    input_series:
      - series: herdgate_lock_failed_releases_total{job="app",instance="a",namespace="shop",name="product"}
        values: 0x17 1x12
    alert_rule_test:
      - alertname: HerdgateLockReleasesFailing
        eval_time: 20m
        exp_alerts: []
