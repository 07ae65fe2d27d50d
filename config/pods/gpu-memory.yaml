# 6Gi of one card, whatever its size, and 30% of its cores.
apiVersion: v1
kind: Pod
metadata:
  name: gpu-memory
spec:
  schedulerName: berth
  containers:
  - name: main
    image: busybox:1.37
    command: [sleep, infinity]
    resources:
      limits:
        koordinator.sh/gpu-core: 30
        koordinator.sh/gpu-memory: 6Gi
