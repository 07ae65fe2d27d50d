# Three workers with a GPU each, which start together or not at all. See docs/gangs.md.
# The annotations declare the gang, so no PodGroup is needed.
apiVersion: batch/v1
kind: Job
metadata:
  name: training
spec:
  completions: 3
  parallelism: 3
  template:
    metadata:
      annotations:
        gang.scheduling.koordinator.sh/name: training
        gang.scheduling.koordinator.sh/min-available: "3"
    spec:
      schedulerName: berth
      restartPolicy: Never
      containers:
      - name: worker
        image: busybox:1.37
        command: [sleep, "60"]
        resources:
          limits:
            nvidia.com/gpu: 1
