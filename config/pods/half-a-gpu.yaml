# Half of one card's cores and memory.
apiVersion: v1
kind: Pod
metadata:
  name: half-a-gpu
spec:
  schedulerName: berth
  containers:
  - name: main
    image: busybox:1.37
    command: [sleep, infinity]
    resources:
      limits:
        koordinator.sh/gpu: 50
