# The chart with its default values, as `make manifests` writes it. First make the token:
#   kubectl create namespace covtrace
#   kubectl -n covtrace create secret generic covtrace --from-literal=token=$(openssl rand -hex 32)
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "covtrace"
  namespace: "covtrace"
  labels:
    app.kubernetes.io/name: covtrace
    app.kubernetes.io/instance: "covtrace"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "covtrace"
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "covtrace"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "covtrace"
subjects:
  - kind: ServiceAccount
    name: "covtrace"
    namespace: "covtrace"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "covtrace"
  namespace: "covtrace"
  labels:
    app.kubernetes.io/name: covtrace
    app.kubernetes.io/instance: "covtrace"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: covtrace
      app.kubernetes.io/instance: "covtrace"
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: covtrace
        app.kubernetes.io/instance: "covtrace"
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      serviceAccountName: "covtrace"
      hostPID: true
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      nodeSelector:
        kubernetes.io/arch: amd64
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: "localhost/covtrace:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - agent
            - --node=$(NODE_NAME)
            - --token-file=/etc/covtrace/token/token
            - --port=9464
            - --disk-limit=1Gi
            - --memory-limit=768Mi
            - --probe-limit=500000
            - --recording-limit=16
            - --plan-timeout=15s
            - --profile-interval=60s
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: covtrace
              containerPort: 9464
          readinessProbe:
            httpGet: {path: /readyz, port: covtrace}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: covtrace}
            periodSeconds: 30
            timeoutSeconds: 5
          resources:
            limits:
              cpu: "2"
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 128Mi
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # DAC_OVERRIDE opens the memory of processes that run as other users.
              add: [BPF, PERFMON, SYS_PTRACE, DAC_OVERRIDE]
            # The default profiles keep a container from tracing those outside it.
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
            seccompProfile: {type: Unconfined}
          volumeMounts:
            - {name: data, mountPath: /var/lib/covtrace}
            - {name: locks, mountPath: /run/covtrace}
            - {name: covtrace-token, mountPath: /etc/covtrace/token, readOnly: true}
      volumes:
        - name: data
          hostPath: {path: "/var/lib/covtrace", type: DirectoryOrCreate}
        # Keeps the agent and a covtrace that is run on the node off each other's targets.
        - name: locks
          hostPath: {path: /run/covtrace, type: DirectoryOrCreate}
        - name: covtrace-token
          secret: {secretName: "covtrace"}
