# Jaeger 2, which takes OTLP over TLS and keeps spans on disk for two days.
service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [batch]
      exporters: [jaeger_storage_exporter]

receivers:
  otlp:
    protocols:
      http:
        endpoint: 0.0.0.0:4318
        tls:
          cert_file: /etc/moorage/secrets/jaeger/tls.crt
          key_file: /etc/moorage/secrets/jaeger/tls.key

processors:
  batch:

exporters:
  jaeger_storage_exporter:
    trace_storage: disk

extensions:
  jaeger_storage:
    backends:
      disk:
        badger:
          ephemeral: false
          directories: {keys: /tmp/keys, values: /tmp/values}
          ttl: {spans: 48h}
  jaeger_query:
    storage: {traces: disk}
    http: {endpoint: "0.0.0.0:16686"}
