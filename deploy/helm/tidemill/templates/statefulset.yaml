{{- include "tidemill.checkValues" . }}
{{- include "tidemill.checkPipeline" . }}
{{- $isCluster := eq .Values.mode "cluster" -}}
# Unlike a Deployment, a StatefulSet starts a pod's replacement only once that pod is gone.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "tidemill.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ quote .Release.Name }}
  # Hosts start together, and an upgrade can replace a pod that never became ready.
  podManagementPolicy: Parallel
  updateStrategy:
    type: RollingUpdate
  selector:
    matchLabels:
      {{- include "tidemill.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "tidemill.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- $annotations := deepCopy .Values.podAnnotations }}
      {{- if .Values.restartOnChange }}
      {{- $_ := set $annotations "checksum/files" (include "tidemill.files" . | sha256sum) }}
      {{- end }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      # Otherwise each Service in the namespace adds variables, such as KAFKA_PORT, that a pipeline may also use.
      enableServiceLinks: false
      automountServiceAccountToken: false
      {{- with .Values.serviceAccountName }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: tidemill
          image: {{ printf "%s:%s" .Values.image.repository (default .Chart.AppVersion .Values.image.tag) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          # Commands from `kubectl exec` start here too, and so find pipeline.toml.
          workingDir: /etc/tidemill
          {{- if .Values.paused }}
          # A container's first process ignores SIGTERM unless it has a handler.
          command: [sh, -c, "trap 'exit 0' TERM; while sleep 1; do :; done"]
          {{- else }}
          command: [tidemill]
          args:
            {{- include "tidemill.args" . | nindent 12 }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: {{ div .Values.startupSeconds 5 }}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- end }}
          ports:
            - name: http
              containerPort: {{ .Values.listen.port }}
          env:
            - name: TIDEMILL_DATA_DIR
              value: /var/lib/tidemill/jobs
            - name: XDG_CACHE_HOME
              value: /var/lib/tidemill/cache
            - name: TIDEMILL_TOKEN
              valueFrom:
                secretKeyRef:
                  name: {{ quote .Values.listen.tokenSecret }}
                  key: {{ quote .Values.listen.tokenKey }}
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.envFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- $requests := dict "memory" .Values.memory.limit "cpu" (dig "limits" "cpu" (toString .Values.workers) .Values.resources) }}
          {{- $defaults := dict "requests" $requests "limits" (dict "memory" .Values.memory.limit) }}
          resources:
            {{- mergeOverwrite $defaults .Values.resources | toYaml | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: files
              mountPath: /etc/tidemill
              readOnly: true
            - name: data
              mountPath: /var/lib/tidemill
            - name: tmp
              mountPath: /tmp
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: files
          configMap:
            name: {{ quote .Release.Name }}
        - name: tmp
          emptyDir: {}
        {{- if not .Values.persistence.enabled }}
        - name: data
          emptyDir: {}
        {{- else if not $isCluster }}
        - name: data
          persistentVolumeClaim:
            claimName: {{ default .Release.Name .Values.persistence.existingClaim | quote }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if .Values.affinity }}
      affinity:
        {{- toYaml .Values.affinity | nindent 8 }}
      {{- else if $isCluster }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "tidemill.selector" . | nindent 20 }}
      {{- end }}
  {{- if and $isCluster .Values.persistence.enabled }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        {{- include "tidemill.claimSpec" . | nindent 8 }}
  {{- end }}
