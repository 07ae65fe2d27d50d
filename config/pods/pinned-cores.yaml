# Four CPUs as whole cores that no other pinned pod shares. See docs/cpu-numa.md.
apiVersion: v1
kind: Pod
metadata:
  name: pinned-cores
  labels:
    koordinator.sh/qosClass: LSR
  annotations:
    scheduling.koordinator.sh/resource-spec: '{"requiredCPUBindPolicy": "FullPCPUs"}'
spec:
  schedulerName: berth
  containers:
  - name: main
    image: busybox:1.37
    command: [sleep, infinity]
    resources:
      limits: {cpu: 4, memory: 1Gi}
