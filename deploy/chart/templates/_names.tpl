{{/* covtrace collect finds the agents by the first of these. */}}
{{- define "covtrace.labels" -}}
app.kubernetes.io/name: covtrace
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "covtrace.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "covtrace.labels" . | nindent 2 }}
{{- end }}
