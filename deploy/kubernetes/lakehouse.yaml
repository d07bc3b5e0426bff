# Needs your image, your project file, and the Secret that docs/guides/deploy.md describes.
apiVersion: v1
kind: ConfigMap
metadata:
  name: lakehouse
  labels: {app.kubernetes.io/name: lakehouse}
data:
  lakehouse.yaml: |
    lake:
      location: s3://example-bucket/lake
      catalog:
        type: sql
        uri: postgresql+psycopg://lakehouse:${CATALOG_PASSWORD}@catalog.example.com/catalog
      cache: /var/lib/lakehouse/cache
    connections:
      shop_db: postgresql://lakehouse:${SHOP_PASSWORD}@db.example.com/shop
    onboardings:
      shop:
        source: shop_db
        include: ["public.%"]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: lakehouse-cache
  labels: {app.kubernetes.io/name: lakehouse}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lakehouse
  labels: {app.kubernetes.io/name: lakehouse}
spec:
  # Each task has one writer, so the old pod must be gone before the new one starts.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: lakehouse}
  template:
    metadata:
      labels: {app.kubernetes.io/name: lakehouse}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: lakehouse
          image: lakehouse:0.1.0
          args: [run]
          envFrom:
            - secretRef: {name: lakehouse}
          ports:
            - {name: http, containerPort: 8470}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          # Patient, since a restart in the middle of a load begins that load again.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # With subPath, edits to the ConfigMap would never arrive.
            - {name: project, mountPath: /etc/lakehouse, readOnly: true}
            - {name: cache, mountPath: /var/lib/lakehouse}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: project
          configMap: {name: lakehouse}
        - name: cache
          persistentVolumeClaim: {claimName: lakehouse-cache}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: lakehouse
  labels: {app.kubernetes.io/name: lakehouse}
spec:
  selector: {app.kubernetes.io/name: lakehouse}
  # The dashboard and the metrics matter most while it is not ready.
  publishNotReadyAddresses: true
  ports:
    - {name: http, port: 8470, targetPort: http}
