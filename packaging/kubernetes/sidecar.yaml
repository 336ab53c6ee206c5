# A service whose calls to its warehouse go through a sidecar. Each pod needs a token of its own:
#   for pod in shop-0 shop-1 shop-2; do brownout agents enrol $pod --as acme/olive > $pod; done
#   kubectl create secret generic shop-agents --from-file shop-0,shop-1,shop-2,ca.pem
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop-brownout
data:
  policy.toml: |
    [agent]
    environment = "staging"
    labels = { service = "shop" }
    workers = 1
    metrics = "0.0.0.0:9117"

    [work]
    faults = true

    [platform]
    url = "https://brownout:7117"
    token_file = "/etc/agent/token"
    ca = "/etc/agent/ca.pem"

    [[proxy]]
    name = "warehouse"
    listen = "127.0.0.1:7001"
    upstream = "http://warehouse:9000"
    rewrite_host = true
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: shop
spec:
  replicas: 3
  serviceName: shop
  selector:
    matchLabels: { app: shop }
  template:
    metadata:
      labels: { app: shop }
    spec:
      # With restartPolicy Always, it starts before the service and stops after it.
      initContainers:
        - name: brownout
          image: brownout:0.1.0
          restartPolicy: Always
          args: [agent, --policy, /etc/brownout/policy.toml, --log-format, json]
          env:
            - name: POD
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
          ports:
            - { name: brownout, containerPort: 9117 }
          startupProbe:
            httpGet: { path: /readyz, port: brownout }
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: { path: /healthz, port: brownout }
          resources:
            requests: { cpu: 100m, memory: 64Mi }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: policy, mountPath: /etc/brownout }
            - { name: agents, mountPath: /etc/agent/token, subPathExpr: $(POD) }
            - { name: agents, mountPath: /etc/agent/ca.pem, subPath: ca.pem }
      containers:
        - name: shop
          image: shop:1.0.0
          env:
            - { name: WAREHOUSE_URL, value: "http://127.0.0.1:7001" }
      volumes:
        - name: policy
          configMap: { name: shop-brownout }
        - name: agents
          secret: { secretName: shop-agents }
