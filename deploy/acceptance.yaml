# Measures one node, and fails if the node does not pass. apply.sh makes one such Job for each chosen node.
apiVersion: batch/v1
kind: Job
metadata:
  name: acceptance-the-node
  namespace: gpuchar
  labels: {app: acceptance}
  annotations: {node: "the-node", gpus: "the-number"}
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
        - {key: node.kubernetes.io/unschedulable, operator: Exists} # a new node may still be cordoned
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
              measure-node.sh "results/acceptance-$GPUCHAR_HOST" preset=standard
              gpuchar check "results/acceptance-$GPUCHAR_HOST"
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
