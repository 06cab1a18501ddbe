# A Deployment with covtrace as its sidecar. Copy the marked parts into yours, and make the token:
#   kubectl create secret generic covtrace --from-literal=token=$(openssl rand -hex 32)
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels:
        app: shop
        covtrace/sidecar: shop # copy: covtrace collect finds the pod by it
    spec:
      shareProcessNamespace: true # copy
      securityContext:
        runAsUser: 1000 # any user, as long as the sidecar's is the program's
      automountServiceAccountToken: false
      containers:
        - name: app
          image: localhost/shop:1
      initContainers:
        - name: covtrace # copy
          restartPolicy: Always # it starts before the other containers, and ends after them
          image: localhost/covtrace:0.1.0
          args:
            - agent
            - --workload=shop
            - --container=app
            - --namespace=$(NAMESPACE)
            - --token-file=/etc/covtrace/token
            - --memory-limit=384Mi
            - --disk-limit=200Mi
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - {name: covtrace, containerPort: 9464}
          startupProbe:
            httpGet: {path: /readyz, port: 9464}
            periodSeconds: 1
            failureThreshold: 60
          resources:
            requests: {cpu: 50m, memory: 48Mi}
            limits: {cpu: "2", memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, SYS_PTRACE]
          volumeMounts:
            - {name: covtrace-data, mountPath: /var/lib/covtrace}
            - {name: covtrace-token, mountPath: /etc/covtrace, readOnly: true}
      volumes:
        - name: covtrace-data # copy; it goes with the pod, so collect before then
          emptyDir: {sizeLimit: 512Mi}
        - name: covtrace-token # copy
          secret: {secretName: covtrace}
