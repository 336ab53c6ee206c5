# Two replicas on one PostgreSQL database. Make these first:
#   kubectl create secret generic brownout-database --from-literal url='postgres://...?sslmode=verify-full'
#   kubectl create secret tls brownout-tls --cert platform.pem --key platform.key   # for the name `brownout`
apiVersion: v1
kind: ConfigMap
metadata:
  name: brownout-platform
data:
  platform.toml: |
    listen = "0.0.0.0:7117"
    tls = { cert = "/etc/tls/tls.crt", key = "/etc/tls/tls.key" }
    console_hosts = ["brownout"]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: brownout-platform
spec:
  replicas: 2
  selector:
    matchLabels: { app: brownout-platform }
  template:
    metadata:
      labels: { app: brownout-platform }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: platform
          image: brownout:0.1.0
          args: [platform, --settings, /etc/brownout/platform.toml, --log-format, json]
          env:
            - name: BROWNOUT_DATABASE
              valueFrom:
                secretKeyRef: { name: brownout-database, key: url }
          ports:
            - { name: https, containerPort: 7117 }
          livenessProbe:
            httpGet: { path: /healthz, port: https, scheme: HTTPS }
          readinessProbe:
            httpGet: { path: /readyz, port: https, scheme: HTTPS }
            periodSeconds: 2
          resources:
            requests: { cpu: 250m, memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/brownout }
            - { name: tls, mountPath: /etc/tls }
            - { name: state, mountPath: /var/lib/brownout }
      volumes:
        - name: settings
          configMap: { name: brownout-platform }
        - name: tls
          secret: { secretName: brownout-tls }
        - name: state
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: brownout
spec:
  selector: { app: brownout-platform }
  ports:
    - { name: https, port: 7117, targetPort: https }
