# Removes what the demo and the examples deploy. Each YAML document is one event.
{action: delete, serviceName: demo-web}
---
{action: delete, serviceName: demo-too-big}
---
{action: delete, serviceName: web}
---
{action: delete, serviceName: clock}
---
{action: delete, serviceName: sleepers}
