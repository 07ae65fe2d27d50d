# Pinned CPUs, memory and a GPU, all from one NUMA node.
apiVersion: v1
kind: Pod
metadata:
  name: single-numa-node
  labels:
    koordinator.sh/qosClass: LSR
  annotations:
    scheduling.koordinator.sh/numa-topology-spec: '{"numaTopologyPolicy": "SingleNUMANode"}'
spec:
  schedulerName: berth
  containers:
  - name: main
    image: busybox:1.37
    command: [sleep, infinity]
    resources:
      limits: {cpu: 4, memory: 8Gi, nvidia.com/gpu: 1}
