# Four CPUs on four different cores, away from the cores of other PCPULevel pods while that is possible.
apiVersion: v1
kind: Pod
metadata:
  name: pinned-spread
  labels:
    koordinator.sh/qosClass: LSR
  annotations:
    scheduling.koordinator.sh/resource-spec: >-
      {"requiredCPUBindPolicy": "SpreadByPCPUs", "preferredCPUExclusivePolicy": "PCPULevel"}
spec:
  schedulerName: berth
  containers:
  - name: main
    image: busybox:1.37
    command: [sleep, infinity]
    resources:
      limits: {cpu: 4, memory: 1Gi}
