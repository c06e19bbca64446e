# Merges the acceptance runs into results/fleet, writes its report, and fails unless the fleet and every
# acceptance Job have passed. A node that has left the cluster is taken out.
apiVersion: batch/v1
kind: Job
metadata:
  name: merge
  namespace: gpuchar
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      shareProcessNamespace: true # so that gpuchar is not process 1, which ignores signals and must reap orphans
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
              set --
              for node in $NODES; do
                [ ! -d "results/acceptance-$node" ] || set -- "$@" "results/acceptance-$node"
              done
              for run in results/fleet/nodes/*; do
                case " $NODES " in
                  *" ${run##*/} "*) ;;
                  *) [ ! -d "$run" ] || set -- "$@" --remove "${run##*/}" ;;
                esac
              done
              # A cluster has no two nodes of one name, so other GPUs under a name are a repair or a loss.
              gpuchar merge "$@" --to results/fleet --repair
              gpuchar check results/fleet || status=$?
              if [ "$UNPASSED_JOBS" ]; then # a pod that never started has left no run, or only an earlier one
                echo "FAIL: these Jobs had failed or not ended when this merge was applied: $UNPASSED_JOBS"
                exit 1
              fi
              exit "${status-0}"
          env:
            - {name: NODES, value: "the-cluster"}
            - {name: UNPASSED_JOBS, value: "the-unpassed"}
          resources:
            requests: {cpu: 1, memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: results, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: results, persistentVolumeClaim: {claimName: results}}
        - {name: tmp, emptyDir: {}}
