# Example Prometheus rules. `promtool test rules alerts.test.yml` tests them.
groups:
  - name: banditd
    rules:
      - alert: BanditdVerdictReached
        expr: max by (experiment) (banditd_verdict_stop) == 1 and max by (experiment) (banditd_running) == 1
        for: 24h
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.experiment }} has a verdict and is still running."

      # Raise the count where 2,000 visitors without a conversion are normal.
      - alert: BanditdNoRewards
        expr: >
          sum by (experiment) (increase(banditd_exposures_total[6h])) > 2000
          and sum by (experiment) (increase(banditd_conversions_total[6h])) == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.experiment }} has visitors, and no reward has arrived for 6 hours."

      - alert: BanditdStoreFailing
        expr: banditd_store_up == 0 or banditd_sync_lag_seconds > 10
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot write to its store, so counts are being refused."

      # "banditd" is the job's name in your scrape configuration.
      - alert: BanditdDown
        expr: up{job="banditd"} == 0 or absent(up{job="banditd"})
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: '{{ or $labels.instance "Every node" }} is down, or has not been able to start.'

      - alert: BanditdGuardrailBreached
        expr: max by (experiment, variant, metric) (banditd_guardrail_breached) == 1 and on (experiment) banditd_running == 1
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.experiment }} has stopped {{ $labels.variant }}, which harms {{ $labels.metric }}."
