# A job that runs at 03:00 in Berlin. `moorage schedules` shows its next firing and its results.
serviceName: nightly
schedule:
  expression: cron(0 3 * * ? *)
  timezone: Europe/Berlin
  timeLimit: 2h
  retries: 2
taskDefinition:
  family: nightly
  containerDefinitions:
    - name: report
      cpu: 128
      memory: 64
      command: [sh, -c, 'echo "The report of $(date)"']
