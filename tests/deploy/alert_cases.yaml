# For `promtool test rules`. ALERTS shows all that fire, so a case also fails on an alert that it does not expect.
rule_files: [../../deploy/alerts.yaml]
evaluation_interval: 5m
tests:
  - name: a sick GPU, and a drifting one
    interval: 5m
    input_series:
      - {series: 'gpuchar_check_passed{run="n"}', values: 1 0}
      - {series: 'gpuchar_device_sick{run="n",host="a",device="gpu0",UUID="x"}', values: 0 1}
      - {series: 'gpuchar_device_sick{run="n",host="a",device="gpu1",UUID="y"}', values: 0 0}
      - {series: 'gpuchar_device_drifting{run="n",host="a",device="gpu1",UUID="y"}', values: 0 1}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 0m, exp_samples: []}
      - expr: count by (alertname, UUID) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="GpuSick",UUID="x"}', value: 1}
          - {labels: '{alertname="GpuDrifting",UUID="y"}', value: 1}

  - name: a check that fails without a sick GPU, beside another host's sick GPU
    interval: 5m
    input_series:
      - {series: 'gpuchar_check_passed{run="health",instance="a"}', values: "0"}
      - {series: 'gpuchar_check_passed{run="health",instance="b"}', values: "0"}
      - {series: 'gpuchar_device_sick{run="health",instance="b"}', values: "1"}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 0m
        exp_samples:
          - {labels: '{alertname="GpuCheckFailed",instance="a"}', value: 1}
          - {labels: '{alertname="GpuSick",instance="b"}', value: 1}

  - name: checks that stopped, and one that goes on
    interval: 5m
    input_series:
      - {series: 'gpuchar_check_passed{run="health"}', values: 1+0x450}
      - {series: 'gpuchar_run_started_timestamp_seconds{run="health"}', values: 0+0x450}
      - {series: 'gpuchar_run_started_timestamp_seconds{run="stopped"}', values: 0+0x450}
      - {series: 'gpuchar_run_started_timestamp_seconds{run="nightly"}', values: 0+0x288 86400+0x161}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}
      - expr: count by (alertname, run) (ALERTS{alertstate="firing"})
        eval_time: 36h
        exp_samples:
          - {labels: '{alertname="GpuCheckStopped",run="health"}', value: 1}
      - expr: count by (alertname, run) (ALERTS{alertstate="firing"})
        eval_time: 37h
        exp_samples:
          - {labels: '{alertname="GpuCheckStopped",run="health"}', value: 1}
          - {labels: '{alertname="GpuCheckStopped",run="stopped"}', value: 1}

  - name: a host's results vanish, and another's exporter moves
    interval: 5m
    input_series:
      - {series: 'gpuchar_check_passed{run="n"}', values: 1+0x12}
      - {series: 'gpuchar_device_passed{run="n",host="a",instance="1"}', values: 1 stale}
      - {series: 'gpuchar_device_passed{run="n",host="b",instance="1"}', values: 1 stale}
      - {series: 'gpuchar_device_passed{run="n",host="b",instance="2"}', values: _ 1+0x11}
    alert_rule_test:
      - {alertname: GpuCheckMissing, eval_time: 30m, exp_alerts: []}
      - alertname: GpuCheckMissing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, host: a, run: "n"}
            exp_annotations: {summary: Prometheus gets no result of gpuchar for a.}

  - name: nothing is scraped
    interval: 5m
    alert_rule_test:
      - alertname: GpuCheckMissing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Prometheus gets no result of gpuchar for any host.}

  - name: the only node is always busy
    interval: 5m
    input_series:
      - {series: 'gpuchar_check_scheduled_timestamp_seconds{run="nightly-a",host="a"}', values: 0+0x450}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 36h, exp_samples: []}
      - expr: count by (alertname, host) (ALERTS{alertstate="firing"})
        eval_time: 37h
        exp_samples:
          - {labels: '{alertname="GpuCheckNeverRan",host="a"}', value: 1}

  - name: the detector finds a healthy node and a sick one, cannot check a third, and does not start on a fourth
    interval: 5m
    input_series:
      - {series: 'gpuchar_check_passed{run="n"}', values: 1+0x12}
      - {series: 'kube_node_status_condition{node="a",condition="Ready",status="true"}', values: 1+0x12}
      - {series: 'kube_node_status_condition{node="a",condition="GPUProblem",status="true"}', values: 0+0x12}
      - {series: 'kube_node_status_condition{node="a",condition="GPUProblem",status="false"}', values: 1+0x12}
      - {series: 'kube_node_status_condition{node="a",condition="GPUProblem",status="unknown"}', values: 0+0x12}
      - {series: 'kube_node_status_condition{node="b",condition="GPUProblem",status="true"}', values: 1+0x12}
      - {series: 'kube_node_status_condition{node="c",condition="GPUProblem",status="unknown"}', values: 1+0x12}
      - {series: 'kube_daemonset_status_number_unavailable{namespace="gpuchar",daemonset="detector"}', values: 1+0x12}
    promql_expr_test:
      - expr: count by (alertname, node, daemonset) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="GpuProblem",node="b"}', value: 1}
      - expr: count by (alertname, node, daemonset) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="GpuProblem",node="b"}', value: 1}
          - {labels: '{alertname="GpuProblemUnknown",node="c"}', value: 1}
          - {labels: '{alertname="GpuProblemUnknown",daemonset="detector"}', value: 1}
