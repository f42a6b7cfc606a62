# One raypath job on a Ray cluster of its own, for KubeRay 1.6 or newer. docs/cluster.md is the guide.
# Replace every value that holds REPLACE, and the image with yours. Then: kubectl apply -f deploy/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: raypath
spec:
  # raypath-job is raypath, except that a job which finished with slides to review (status 3) counts as complete.
  entrypoint: >-
    raypath-job run predict s3://REPLACE-bucket/inputs/slides --model s3://REPLACE-bucket/results/model
    --out s3://REPLACE-bucket/results/predictions
  backoffLimit: 2  # each retry resumes the job on a new cluster
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 120  # lets Prometheus take the last values
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {idleTimeoutSeconds: 300}
    headGroupSpec:
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}  # it runs the driver, and no slide or trial
      template:
        spec:
          serviceAccountName: raypath  # holds the rights to the bucket
          securityContext: &pod_security
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: head
              image: &image raypath:0.2.0
              env: &environment
                - {name: MLFLOW_TRACKING_URI, value: "http://REPLACE:5000"}
                - {name: AWS_REGION, value: us-east-1}
                - {name: RAYPATH_NEEDS_GPU, value: "1"}
              securityContext: &container_security
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: raypath
            securityContext: *pod_security
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                env: *environment
                securityContext: *container_security
                resources:
                  requests: {cpu: "14", memory: 48Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "14", memory: 48Gi, nvidia.com/gpu: "1"}
