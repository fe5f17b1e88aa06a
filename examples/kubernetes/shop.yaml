# One pod runs the pipeline, and the other stands by. Neither has a disk that lasts.
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop
data:
  shop.yaml: |
    name: shop
    source: {type: postgres, url: {env: SHOP_URL}, tables: [public.orders]}
    state: {url: {env: STATE_URL}}
    sink: {type: table, url: {env: MIRROR_URL}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 2
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      automountServiceAccountToken: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: shop}
      containers:
        - name: rowtailor
          image: rowtailor  # Name the image that you have built and pushed.
          imagePullPolicy: IfNotPresent
          args:
            - run
            - /etc/rowtailor/shop.yaml
            - --standby
            - --metrics-host=0.0.0.0
            - --metrics-port=9100
            - --log-format=json
          envFrom:
            - secretRef: {name: shop}  # It has SHOP_URL, STATE_URL and MIRROR_URL.
          ports:
            - {name: metrics, containerPort: 9100}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 30  # Five minutes, since a restart would begin a slow step again.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: spec, mountPath: /etc/rowtailor, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: spec, configMap: {name: shop}}
        - {name: scratch, emptyDir: {}}
