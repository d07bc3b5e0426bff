# Workers for deploy/kubernetes/lakehouse.yaml. It needs the KubeRay operator, and an image with the ray extra.
# Add this to the project file:
#   executor: {type: ray, address: "ray://lakehouse-head-svc:10001", cache: /var/lib/lakehouse}
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: lakehouse
spec:
  headGroupSpec:
    # With no CPU, the head is given no table and no chunk.
    rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
    template:
      spec:
        automountServiceAccountToken: false
        containers:
          - name: ray
            image: lakehouse:0.1.0
            ports:
              - {name: gcs-server, containerPort: 6379}
              - {name: client, containerPort: 10001}
            resources:
              requests: {cpu: "1", memory: 2Gi}
              limits: {memory: 2Gi}
  workerGroupSpecs:
    - groupName: workers
      replicas: 2
      minReplicas: 1
      maxReplicas: 16
      rayStartParams: {num-cpus: "4"}
      template:
        spec:
          automountServiceAccountToken: false
          containers:
            - name: ray
              image: lakehouse:0.1.0
              # For S3's keys, unless the pods have a role. The project file's own secrets come with the work.
              envFrom:
                - secretRef: {name: lakehouse}
              resources:
                requests: {cpu: "4", memory: 6Gi}
                limits: {memory: 6Gi}
              volumeMounts:
                - {name: cache, mountPath: /var/lib/lakehouse}
          volumes:
            - name: cache
              emptyDir: {}
---
# Whoever reaches Ray's ports can run any code on its nodes.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: lakehouse-ray
spec:
  podSelector:
    matchLabels: {ray.io/cluster: lakehouse}
  ingress:
    - from:
        - podSelector:
            matchLabels: {ray.io/cluster: lakehouse}
        - podSelector:
            matchLabels: {app.kubernetes.io/name: lakehouse}
