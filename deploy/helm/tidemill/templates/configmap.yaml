apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tidemill.metadata" . | nindent 2 }}
{{ include "tidemill.files" . }}
