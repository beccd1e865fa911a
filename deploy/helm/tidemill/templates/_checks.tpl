{{/* Refuses values with which a pod could not start, or would lose data. values.schema.json checks their types. */}}
{{- define "tidemill.checkValues" -}}
{{- $values := .Values }}
{{- if not (regexMatch "^[a-z][a-z0-9-]{0,51}$" .Release.Name) }}
  {{- fail "The release's name is also its Service's and its pods'. Start it with a letter, and use at most 52 letters, digits and hyphens." }}
{{- end }}
{{- if not $values.image.repository }}
  {{- fail "Set image.repository to an image that you have built from deploy/Dockerfile." }}
{{- end }}
{{- if not $values.listen.tokenSecret }}
  {{- fail "Set listen.tokenSecret to the name of a Secret that holds the dashboard's token." }}
{{- end }}
{{- if eq $values.mode "job" }}
  {{- if gt (int $values.replicas) 1 }}
    {{- fail "A job runs in one pod, since two copies would keep taking it from each other. For more replicas, set mode to cluster." }}
  {{- end }}
  {{- if $values.standby }}
    {{- fail "Only a cluster has standbys. Set mode to cluster, or standby to false." }}
  {{- end }}
{{- end }}
{{- if and $values.persistence.existingClaim (or (eq $values.mode "cluster") (not $values.persistence.enabled)) }}
  {{- fail "persistence.existingClaim is for a job with persistence.enabled. Each pod of a cluster gets a claim of its own." }}
{{- end }}
{{- if lt (include "tidemill.budget" . | int) 16 }}
  {{- fail "memory.limit is too low. It must cover memory.reserve, 300Mi for the program, and at least 16Mi for --memory." }}
{{- end }}
{{- if or (dig "limits" "memory" "" $values.resources) (dig "requests" "memory" "" $values.resources) }}
  {{- fail "Set memory.limit in place of the memory under resources, so that --memory follows it." }}
{{- end }}
{{- if and $values.prometheusRule.enabled (not $values.serviceMonitor.enabled) }}
  {{- fail "prometheusRule needs serviceMonitor.enabled, since its rules select the labels that the ServiceMonitor gives." }}
{{- end }}

{{- $valueOf := dict "--cluster" "mode" "--standby" "standby" "--workers" "workers" "--memory" "memory.limit" "--listen" "listen" "--log-format" "logFormat" "--data-dir" "persistence" }}
{{- range $values.extraArgs }}
  {{- $flag := splitList "=" . | first }}
  {{- if hasKey $valueOf $flag }}
    {{- fail (printf "The chart sets %s itself. Take it out of extraArgs, and use the value %s." $flag (get $valueOf $flag)) }}
  {{- end }}
  {{- if has $flag (list "--fresh" "--until-idle") }}
    {{- fail (printf "%s in extraArgs would apply at every restart of a pod. Set paused to true, and run it once with kubectl exec." $flag) }}
  {{- end }}
{{- end }}
{{- range $values.env }}
  {{- if has .name (list "TIDEMILL_DATA_DIR" "TIDEMILL_TOKEN" "XDG_CACHE_HOME" "POD_NAME") }}
    {{- fail (printf "The chart sets %s itself. Take it out of env." .name) }}
  {{- end }}
{{- end }}

{{- $names := concat (list "pipeline.toml") (keys $values.files) (keys $values.binaryFiles) }}
{{- if ne (len $names) (len (uniq $names)) }}
  {{- fail "Each name under files and binaryFiles must be different, and none may be pipeline.toml." }}
{{- end }}
{{- $bytes := len $values.pipeline }}
{{- range $values.files }}
  {{- $bytes = add $bytes (len .) }}
{{- end }}
{{- range $values.binaryFiles }}
  {{- $bytes = add $bytes (regexReplaceAll "\\s" . "" | b64dec | len) }}
{{- end }}
{{- if gt (int $bytes) 1048576 }}
  {{- fail "The files exceed the 1 MiB that a ConfigMap holds. Put the modules in an object store, and name each by its URL and sha256." }}
{{- end }}
{{- end }}

{{/* Refuses a pipeline file that does not suit the pod, before it replaces one that works. A path with a variable passes. */}}
{{- define "tidemill.checkPipeline" -}}
{{- $values := .Values }}
{{- if not $values.pipeline }}
  {{- fail "Give the pipeline file with --set-file pipeline=pipeline.toml." }}
{{- end }}
{{- $pipeline := fromToml $values.pipeline }}
{{- if $pipeline.Error }}
  {{- fail (printf "The value pipeline must be the text of a TOML file, as from --set-file: %s" $pipeline.Error) }}
{{- end }}
{{- $remote := "://|^\\$\\{" }}
{{- $notRelative := "://|^\\$\\{|^/|^-$" }}
{{- $checkpoints := dig "checkpoints" "url" "" $pipeline }}

{{- if and (eq $values.mode "cluster") (not (regexMatch $remote $checkpoints)) }}
  {{- fail "A cluster keeps its checkpoints in an object store. Set url under [checkpoints] in the pipeline file." }}
{{- end }}
{{- if and (eq $values.mode "job") (not $values.persistence.enabled) }}
  {{- if not (regexMatch $remote $checkpoints) }}
    {{- fail "Without persistence, each new pod would start the job over. Set url under [checkpoints] to an object store." }}
  {{- end }}
  {{- if not (omit (default dict $pipeline.errors) "policy" "format") }}
    {{- if ne (dig "errors" "policy" "" $pipeline) "stop" }}
      {{- fail "Without persistence, the dead letters would be lost with the pod. Send [errors] to an object store or a topic." }}
    {{- end }}
  {{- end }}
{{- end }}

{{- $written := list $checkpoints (dig "errors" "path" "" $pipeline) }}
{{- range $pipeline.sinks }}
  {{- $written = append $written .path }}
{{- end }}
{{- range compact $written }}
  {{- if not (regexMatch $notRelative .) }}
    {{- fail (printf "The pipeline writes to %s, in its own folder, which is read-only. Use an object store, or a path under /var/lib/tidemill." .) }}
  {{- end }}
{{- end }}

{{- range $name, $operator := $pipeline.operators }}
  {{- range compact (list $operator.module $operator.sql_file) }}
    {{- $file := clean . }}
    {{- if not (or (regexMatch $notRelative .) (contains "${" .) (hasPrefix "builtin:" .) (hasKey $values.files $file) (hasKey $values.binaryFiles $file)) }}
      {{- fail (printf "Operator %s needs %s. Add it to files or binaryFiles, under a name with no folder." $name .) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
