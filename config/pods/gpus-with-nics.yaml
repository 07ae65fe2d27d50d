# Four whole cards on one NUMA node, and a virtual function of a NIC on each of their PCIe switches.
apiVersion: v1
kind: Pod
metadata:
  name: gpus-with-nics
  annotations:
    scheduling.koordinator.sh/device-allocate-hint: |
      {"gpu": {"requiredTopologyScope": "NUMANode"}, "rdma": {"vfSelector": {}}}
    scheduling.koordinator.sh/device-joint-allocate: |
      {"deviceTypes": ["gpu", "rdma"], "requiredScope": "SamePCIe"}
spec:
  schedulerName: berth
  containers:
  - name: main
    image: busybox:1.37
    command: [sleep, infinity]
    resources:
      limits:
        nvidia.com/gpu: 4
        koordinator.sh/rdma: 1
