# Two web servers, each on a port that the agent chooses:
#
#     moorage deploy examples/web.yaml --wait
#     moorage tasks --service web
#
# The process runtime runs the command on the host, so the host needs python3.
serviceName: web
desiredCount: 2
taskDefinition:
  family: web
  networkMode: bridge
  containerDefinitions:
    - name: web
      image: python:3.13-alpine
      cpu: 128
      memory: 64
      command:
        - sh
        - -c
        - echo "$GREETING" > index.html && exec python3 -u -m http.server --bind 127.0.0.1 "$PORT"
      environment:
        - {name: GREETING, value: Hello from Moorage}
      portMappings:
        - {containerPort: 80, hostPort: 0}
