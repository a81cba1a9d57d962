# A web service with its load balancer, name, secret, autoscaling and nightly job. See README.md.

terraform {
  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = "~> 6.46"
    }
  }
}

# `moorage env` gives it the address, the key and the region.
provider "aws" {
  # On a real AWS account, which has another id, nothing is applied.
  allowed_account_ids = ["000000000000"]

  default_tags {
    tags = { project = "shop" }
  }
}

variable "image" {
  description = "Any image that has /bin/busybox"
  default     = "busybox:1.36"
}

variable "port" {
  description = "Where the proxy listens"
  default     = 8080
}

output "url" {
  value = "http://${aws_lb.front.dns_name}:${aws_lb_listener.http.port}"
}

# The cluster

resource "aws_ecs_cluster" "shop" {
  name = "shop"
}

# These are stored, but not acted on: tasks run on the hosts whose agents join the cluster.
resource "aws_ecs_cluster_capacity_providers" "shop" {
  cluster_name       = aws_ecs_cluster.shop.name
  capacity_providers = ["FARGATE", "FARGATE_SPOT"]

  default_capacity_provider_strategy {
    capacity_provider = "FARGATE"
    weight            = 1
  }
}

# The service

resource "aws_ssm_parameter" "greeting" {
  name  = "/shop/greeting"
  type  = "SecureString"
  value = "Hello from Terraform"
}

resource "aws_ecs_task_definition" "web" {
  family       = "shop-web"
  network_mode = "awsvpc"
  cpu          = 256
  memory       = 64

  container_definitions = jsonencode([{
    name       = "web"
    image      = var.image
    essential  = true
    entryPoint = ["/bin/busybox", "sh", "-c"]
    command = [<<-END
      /bin/busybox mkdir -p /www && echo "$GREETING" > /www/index.html
      trap 'exit 0' TERM
      /bin/busybox httpd -f -p 8080 -h /www & wait
    END
    ]
    portMappings = [{ containerPort = 8080 }]
    secrets      = [{ name = "GREETING", valueFrom = aws_ssm_parameter.greeting.arn }]
  }])
}

resource "aws_ecs_service" "web" {
  name                  = "web"
  cluster               = aws_ecs_cluster.shop.id
  task_definition       = aws_ecs_task_definition.web.arn
  desired_count         = 2
  wait_for_steady_state = true

  capacity_provider_strategy {
    capacity_provider = "FARGATE"
    weight            = 1
  }

  load_balancer {
    target_group_arn = aws_lb_target_group.web.arn
    container_name   = "web"
    container_port   = 8080
  }

  service_registries {
    registry_arn = aws_service_discovery_service.web.arn
  }

  lifecycle {
    ignore_changes = [desired_count] # Autoscaling changes it.
  }

  depends_on = [aws_lb_listener.http, aws_ecs_cluster_capacity_providers.shop]
}

# Its address. The provider asks for subnets and a VPC, and any text will do.

resource "aws_lb" "front" {
  name    = "shop-front"
  subnets = ["subnet-1", "subnet-2"]
}

resource "aws_lb_target_group" "web" {
  name                 = "shop-web"
  protocol             = "HTTP"
  port                 = 8080
  target_type          = "ip"
  vpc_id               = "vpc-1"
  deregistration_delay = 5

  health_check {
    path     = "/"
    interval = 5
    timeout  = 2
  }
}

resource "aws_lb_listener" "http" {
  load_balancer_arn = aws_lb.front.arn
  protocol          = "HTTP"
  port              = var.port

  default_action {
    type             = "forward"
    target_group_arn = aws_lb_target_group.web.arn
  }
}

# Its name: web.shop.local

resource "aws_service_discovery_private_dns_namespace" "shop" {
  name = "shop.local"
  vpc  = "vpc-1"
}

resource "aws_service_discovery_service" "web" {
  name = "web"

  dns_config {
    namespace_id = aws_service_discovery_private_dns_namespace.shop.id

    dns_records {
      type = "A"
      ttl  = 10
    }
  }
}

# Autoscaling

resource "aws_appautoscaling_target" "web" {
  service_namespace  = "ecs"
  scalable_dimension = "ecs:service:DesiredCount"
  resource_id        = "service/${aws_ecs_cluster.shop.name}/${aws_ecs_service.web.name}"
  min_capacity       = 2
  max_capacity       = 6
}

resource "aws_appautoscaling_policy" "cpu" {
  name               = "cpu"
  policy_type        = "TargetTrackingScaling"
  service_namespace  = aws_appautoscaling_target.web.service_namespace
  scalable_dimension = aws_appautoscaling_target.web.scalable_dimension
  resource_id        = aws_appautoscaling_target.web.resource_id

  target_tracking_scaling_policy_configuration {
    target_value = 60

    predefined_metric_specification {
      predefined_metric_type = "ECSServiceAverageCPUUtilization"
    }
  }
}

# A nightly job

resource "aws_ecs_task_definition" "report" {
  family       = "shop-report"
  network_mode = "awsvpc"
  cpu          = 128
  memory       = 32

  container_definitions = jsonencode([{
    name      = "report"
    image     = var.image
    essential = true
    command   = ["/bin/busybox", "wget", "-qO-", "http://web.shop.local:8080"]
  }])
}

resource "aws_scheduler_schedule" "report" {
  name                         = "shop-report"
  schedule_expression          = "cron(30 3 * * ? *)"
  schedule_expression_timezone = "Europe/Berlin"

  flexible_time_window {
    mode = "OFF"
  }

  target {
    arn      = aws_ecs_cluster.shop.arn
    role_arn = "arn:aws:iam::000000000000:role/unused" # The provider asks for one.

    ecs_parameters {
      task_definition_arn = aws_ecs_task_definition.report.arn
    }
  }
}
