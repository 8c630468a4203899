rule_files:
  - alerts.yml

tests:
  - name: a verdict alerts only while its experiment runs
    interval: 1m
    input_series:
      - { series: 'banditd_verdict_stop{experiment="forgotten"}', values: 1x1500 }
      - { series: 'banditd_running{experiment="forgotten"}', values: 1x1500 }
      - { series: 'banditd_verdict_stop{experiment="concluded"}', values: 1x1500 }
      - { series: 'banditd_running{experiment="concluded"}', values: 0x1500 }
    alert_rule_test:
      - { alertname: BanditdVerdictReached, eval_time: 23h }
      - alertname: BanditdVerdictReached
        eval_time: 25h
        exp_alerts:
          - exp_labels: { severity: info, experiment: forgotten }
            exp_annotations: { summary: forgotten has a verdict and is still running. }

  - name: silence alerts only with visitors, and only if no node hears a reward
    interval: 1m
    input_series:
      - { series: 'banditd_exposures_total{experiment="broken"}', values: 0+10x420 }
      - { series: 'banditd_conversions_total{experiment="broken"}', values: 7x420 }
      - { series: 'banditd_exposures_total{experiment="quiet"}', values: 0+1x420 }
      - { series: 'banditd_conversions_total{experiment="quiet"}', values: 0x420 }
      - { series: 'banditd_exposures_total{experiment="fine",instance="1"}', values: 0+10x420 }
      - { series: 'banditd_conversions_total{experiment="fine",instance="1"}', values: 0x420 }
      - { series: 'banditd_conversions_total{experiment="fine",instance="2"}', values: 0+1x420 }
    alert_rule_test:
      - alertname: BanditdNoRewards
        eval_time: 7h
        exp_alerts:
          - exp_labels: { severity: warning, experiment: broken }
            exp_annotations: { summary: "broken has visitors, and no reward has arrived for 6 hours." }

  - name: a failing store alerts for its node
    interval: 1m
    input_series:
      - { series: 'banditd_store_up{instance="1"}', values: 1 1 0 0 0 }
      - { series: 'banditd_store_up{instance="2"}', values: 1 1 0 1 1 }
    alert_rule_test:
      - alertname: BanditdStoreFailing
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, instance: "1" }
            exp_annotations: { summary: "1 cannot write to its store, so counts are being refused." }

  - name: a node that is down alerts, and so does having none
    interval: 1m
    input_series:
      - { series: 'up{job="banditd",instance="1"}', values: 1 1 0 0 0 stale }
      - { series: 'up{job="banditd",instance="2"}', values: 1 1 0 1 1 stale }
    alert_rule_test:
      - alertname: BanditdDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, job: banditd, instance: "1" }
            exp_annotations: { summary: "1 is down, or has not been able to start." }
      - alertname: BanditdDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, job: banditd }
            exp_annotations: { summary: "Every node is down, or has not been able to start." }
