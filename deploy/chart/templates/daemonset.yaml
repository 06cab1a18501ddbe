apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "covtrace.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "covtrace.labels" . | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        {{- include "covtrace.labels" . | nindent 8 }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ .Values.port | quote }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      hostPID: true
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      nodeSelector:
        {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations:
        {{- toYaml .Values.tolerations | nindent 8 }}
      containers:
        - name: agent
          image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - agent
            - --node=$(NODE_NAME)
            - --token-file=/etc/covtrace/token/token
            - --port={{ int .Values.port }}
            - --disk-limit={{ .Values.limits.disk }}
            - --memory-limit={{ .Values.limits.memory }}
            - --probe-limit={{ int .Values.limits.probes }}
            - --recording-limit={{ int .Values.limits.recordings }}
            - --plan-timeout={{ .Values.limits.planTimeout }}
            - --profile-interval={{ .Values.profiles.interval }}
            {{- with .Values.limits.retention }}
            - --retention={{ . }}
            {{- end }}
            {{- with .Values.profiles.pushUrl }}
            - {{ printf "--push-url=%s" . | quote }}
            {{- end }}
            {{- if .Values.profiles.headersSecret }}
            - --push-headers=/etc/covtrace/push/headers
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: covtrace
              containerPort: {{ int .Values.port }}
          readinessProbe:
            httpGet: {path: /readyz, port: covtrace}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: covtrace}
            periodSeconds: 30
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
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
            {{- if .Values.profiles.headersSecret }}
            - {name: push, mountPath: /etc/covtrace/push, readOnly: true}
            {{- end }}
      volumes:
        - name: data
          hostPath: {path: {{ .Values.dataPath | quote }}, type: DirectoryOrCreate}
        # Keeps the agent and a covtrace that is run on the node off each other's targets.
        - name: locks
          hostPath: {path: /run/covtrace, type: DirectoryOrCreate}
        - name: covtrace-token
          secret: {secretName: {{ .Values.existingSecret | default .Release.Name | quote }}}
        {{- with .Values.profiles.headersSecret }}
        - name: push
          secret: {secretName: {{ . | quote }}}
        {{- end }}
