# Makes metrics/ match the nightly CronJobs. A node with no CronJob loses its file. One that has not been measured yet
# gets a series that says since when it waits, so that an alert can tell if it never is.
apiVersion: batch/v1
kind: Job
metadata:
  name: roster
  namespace: gpuchar
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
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
              mkdir -p metrics
              for file in metrics/nightly-*.prom; do
                node=${file#metrics/nightly-}
                case " $NODES " in
                  *" ${node%.prom} "*) ;;
                  *) rm -fv "$file" ;;
                esac
              done
              gauge=gpuchar_check_scheduled_timestamp_seconds
              for node in $NODES; do
                [ -e "metrics/nightly-$node.prom" ] || printf '%s\n' \
                  "# HELP $gauge When a check that has not run yet was scheduled." \
                  "# TYPE $gauge gauge" \
                  "$gauge{host=\"$node\",run=\"nightly-$node\"} $(date +%s)" >"metrics/nightly-$node.prom"
              done
          env:
            - {name: NODES, value: "the-scheduled"}
          resources:
            requests: {cpu: 50m, memory: 32Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: results, mountPath: /data}
      volumes:
        - {name: results, persistentVolumeClaim: {claimName: results}}
