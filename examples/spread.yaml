# 100 tasks over two zones. Join simulated instances, deploy, then change the targets to 49/51:
#
#     moorage agent --simulate m5.xlarge --count 10 --zones a,b --trunking --cluster zones &
#     moorage deploy examples/spread.yaml --wait
#     sed 's/a: 50, b: 50/a: 49, b: 51/' examples/spread.yaml | moorage plan -
cluster: zones
serviceName: shop
desiredCount: 100
spread:
  - attribute: ecs.availability-zone
    targets: {a: 50, b: 50}
placementConstraints:
  - {type: memberOf, expression: "attribute:ecs.instance-type =~ m5.*"}
deploymentConfiguration:
  minimumHealthyPercent: 50
  deploymentCircuitBreaker: {enable: true, rollback: true}
taskDefinition:
  family: shop
  networkMode: awsvpc
  containerDefinitions:
    - {name: app, image: "nginx:1.27", cpu: 128, memory: 256}
