# Prometheus's alert rules for the series of `gpuchar check` and `gpuchar health`.
groups:
  - name: gpuchar
    rules:
      - alert: GpuSick
        expr: gpuchar_device_sick == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.host }} {{ $labels.device }} is sick. The series gpuchar_findings says why."

      - alert: GpuDrifting
        expr: gpuchar_device_drifting == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} {{ $labels.device }} is getting worse. `gpuchar compare RUN` shows its history."

      # As when the driver lists no GPU, or gpuchar could not check.
      - alert: GpuCheckFailed
        expr: gpuchar_check_passed == 0 unless on (job, instance, run) gpuchar_device_sick == 1
        labels: {severity: warning}
        annotations:
          summary: "The check {{ $labels.run }} fails, and names no GPU. The series gpuchar_findings says why."

      # For a health check every few minutes, and a run every night.
      - alert: GpuCheckStopped
        expr: |
          time() - gpuchar_run_started_timestamp_seconds{run="health"} > 30 * 60
          or time() - gpuchar_run_started_timestamp_seconds{run!="health"} > 36 * 3600
        labels: {severity: warning}
        annotations:
          summary: "The check {{ $labels.run }} last began {{ $value | humanizeDuration }} ago."

      # roster.yaml writes this series, and the node's first result replaces it.
      - alert: GpuCheckNeverRan
        expr: time() - gpuchar_check_scheduled_timestamp_seconds > 36 * 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} has never been measured. Its GPUs may always be busy, or its pod cannot start."

      # A check's file or its exporter has gone. An exporter that only moved has another `instance`, and is not missed.
      - alert: GpuCheckMissing
        expr: |
          group by (host, run) (last_over_time(gpuchar_device_passed[1d])) unless on (host, run) gpuchar_device_passed
          or absent(gpuchar_check_passed or gpuchar_check_scheduled_timestamp_seconds)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: 'Prometheus gets no result of gpuchar for {{ or $labels.host "any host" }}.'

  # For detector.yaml. These series come from kube-state-metrics.
  - name: gpuchar-detector
    rules:
      - alert: GpuProblem
        expr: kube_node_status_condition{condition="GPUProblem", status="true"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} has a sick GPU. `kubectl describe node {{ $labels.node }}` says why."

      - alert: GpuProblemUnknown
        expr: |
          kube_node_status_condition{condition="GPUProblem", status="unknown"} == 1
          or kube_daemonset_status_number_unavailable{namespace="gpuchar", daemonset="detector"} > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: 'The detector cannot check the GPUs of {{ or $labels.node "a node, where its pod is not running" }}.'
