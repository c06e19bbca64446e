# Measures one node every night, as soon as all of its GPUs are free. Earlier nights stay in the run's history/, which
# shows drift. apply.sh makes one such CronJob for each chosen node, and then applies roster.yaml.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly-the-node
  namespace: gpuchar
  labels: {app: nightly}
  annotations: {node: "the-node", gpus: "the-number"}
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 14400 # includes the wait for the node's GPUs
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          shareProcessNamespace: true # so that gpuchar is not process 1, which ignores signals and must reap orphans
          runtimeClassName: nvidia
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          affinity:
            nodeAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                nodeSelectorTerms:
                  - matchFields: [{key: metadata.name, operator: In, values: ["the-node"]}]
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: gpuchar
              image: gpuchar
              workingDir: /data
              command:
                - sh
                - -ec
                - |
                  run=nightly-$GPUCHAR_HOST
                  measure-node.sh "results/$run" preset=quick
                  gpuchar check "results/$run" --format prometheus --figures headline \
                    --run-label "$run" --output "metrics/$run.prom"
              env:
                - {name: EXPECTED_GPUS, value: "the-number"}
                - name: GPUCHAR_HOST
                  valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
              resources:
                # No limit on the processor: throttling would slow the tests that time the host.
                requests: {cpu: 4, memory: 16Gi}
                limits:
                  nvidia.com/gpu: 1
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: results, mountPath: /data}
                - {name: tmp, mountPath: /tmp}
                - {name: shm, mountPath: /dev/shm} # NCCL needs more than a container's 64 MiB
          volumes:
            - {name: results, persistentVolumeClaim: {claimName: results}}
            - {name: tmp, emptyDir: {}}
            - {name: shm, emptyDir: {medium: Memory}}
