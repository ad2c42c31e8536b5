# A Shoal server that starts its workers as pods in its own namespace. Replace both `shoal:latest` with your image, and run:
#
#   kubectl apply --namespace NAMESPACE --filename kubernetes.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: shoal
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shoal
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, list, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shoal
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: shoal
subjects:
  - kind: ServiceAccount
    name: shoal
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: shoal
data:
  shoal.toml: |
    [providers.pool]
    type = "kubernetes"
    image = "shoal:latest"
    url = "http://shoal:7420"
    cpus = 1
    memory = "1GiB"
    slots = 16

    # The workers meet the `restricted` Pod Security Standard, as the server does.
    [providers.pool.template.spec]
    securityContext = {runAsNonRoot = true, seccompProfile = {type = "RuntimeDefault"}}
    containers = [{securityContext = {allowPrivilegeEscalation = false, capabilities = {drop = ["ALL"]}}}]
---
apiVersion: v1
kind: Service
metadata:
  name: shoal
spec:
  # A restarted server starts its workers before its first probe.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: shoal
  ports:
    - name: http
      port: 7420
      targetPort: http
---
# A StatefulSet keeps the pod's host name, so after a restart the server knows its workers' pods as its own.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: shoal
spec:
  serviceName: shoal
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: shoal
  template:
    metadata:
      labels:
        app.kubernetes.io/name: shoal
    spec:
      serviceAccountName: shoal
      enableServiceLinks: false
      # The server takes up to 25 s to checkpoint its runs.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: shoal
          image: shoal:latest
          args:
            - serve
            - --listen=0.0.0.0:7420
            - --state-dir=/var/lib/shoal/state
            - --config=/etc/shoal/shoal.toml
          env:
            # Without this secret, the server makes a token, and prints it to its log.
            - name: SHOAL_TOKEN
              valueFrom:
                secretKeyRef:
                  name: shoal
                  key: token
                  optional: true
          ports:
            - name: http
              containerPort: 7420
          # The port answers once the stored runs have been resumed, which reads their data.
          startupProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 2
            failureThreshold: 900
          readinessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 5
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests:
              cpu: "1"
              memory: 2Gi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: state
              mountPath: /var/lib/shoal
            - name: config
              mountPath: /etc/shoal
              readOnly: true
      volumes:
        - name: config
          configMap:
            name: shoal
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 50Gi
