# A slice of a Cambricon card: 5% of its cores and 1Gi.
apiVersion: v1
kind: Pod
metadata:
  name: cambricon-smlu
spec:
  schedulerName: berth
  containers:
  - name: main
    image: busybox:1.37
    command: [sleep, infinity]
    resources:
      limits:
        koordinator.sh/gpu.shared: 1
        koordinator.sh/gpu-core: 5
        koordinator.sh/gpu-memory: 1Gi
        # The same again, which makes the kubelet call Cambricon's plugin. Memory is in units of 256Mi.
        cambricon.com/mlu.smlu.vcore: 5
        cambricon.com/mlu.smlu.vmemory: 4
