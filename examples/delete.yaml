# Removes what web.yaml deploys.
action: delete
serviceName: web
