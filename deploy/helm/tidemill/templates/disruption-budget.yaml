{{- if eq .Values.mode "cluster" }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "tidemill.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "tidemill.selector" . | nindent 6 }}
{{- end }}
