# Applied beside examples/terraform: fields that the provider reads back, and the example lacks.

data "aws_caller_identity" "me" {}

resource "aws_ecs_capacity_provider" "hosts" {
  name = "hosts"

  auto_scaling_group_provider {
    auto_scaling_group_arn = "arn:aws:autoscaling:us-east-1:${data.aws_caller_identity.me.account_id}:autoScalingGroup:1:autoScalingGroupName/hosts"

    managed_scaling {
      status          = "ENABLED"
      target_capacity = 80
    }
  }
}

resource "aws_service_discovery_http_namespace" "connect" {
  name = "connect"
}

resource "aws_ecs_cluster" "more" {
  name = "more"

  setting {
    name  = "containerInsights"
    value = "enabled"
  }

  configuration {
    execute_command_configuration {
      logging = "DEFAULT"
    }
  }

  service_connect_defaults {
    namespace = aws_service_discovery_http_namespace.connect.arn
  }
}

resource "aws_ecs_cluster_capacity_providers" "more" {
  cluster_name       = aws_ecs_cluster.more.name
  capacity_providers = [aws_ecs_capacity_provider.hosts.name]
}

resource "aws_secretsmanager_secret" "token" {
  name                    = "more-token"
  recovery_window_in_days = 0
}

resource "aws_secretsmanager_secret_version" "token" {
  secret_id     = aws_secretsmanager_secret.token.id
  secret_string = "token"
}

resource "aws_ecs_task_definition" "more" {
  family                   = "more"
  network_mode             = "awsvpc"
  requires_compatibilities = ["FARGATE"]
  cpu                      = 256
  memory                   = 512
  execution_role_arn       = "arn:aws:iam::000000000000:role/unused"

  runtime_platform {
    operating_system_family = "LINUX"
    cpu_architecture        = "X86_64"
  }

  volume {
    name = "scratch"
  }

  container_definitions = jsonencode([{
    name         = "app"
    image        = var.image
    portMappings = [{ name = "http", containerPort = 80, appProtocol = "http" }]
    mountPoints  = [{ sourceVolume = "scratch", containerPath = "/scratch" }]
    healthCheck  = { command = ["CMD-SHELL", "true"] }
    environment  = [{ name = "B", value = "" }, { name = "A", value = "1" }]
  }])
}

resource "aws_ecs_service" "fargate" {
  name                              = "fargate"
  cluster                           = aws_ecs_cluster.more.id
  task_definition                   = aws_ecs_task_definition.more.arn
  desired_count                     = 0
  launch_type                       = "FARGATE"
  platform_version                  = "1.4.0"
  propagate_tags                    = "SERVICE"
  enable_ecs_managed_tags           = true
  enable_execute_command            = true
  health_check_grace_period_seconds = 5

  network_configuration {
    subnets          = ["subnet-1"]
    security_groups  = ["sg-1"]
    assign_public_ip = true
  }

  deployment_circuit_breaker {
    enable   = true
    rollback = true
  }

  service_connect_configuration {
    enabled   = true
    namespace = aws_service_discovery_http_namespace.connect.arn

    service {
      port_name = "http"

      client_alias {
        port     = 80
        dns_name = "more"
      }
    }
  }
}

resource "aws_appautoscaling_scheduled_action" "mornings" {
  name               = "mornings"
  service_namespace  = aws_appautoscaling_target.web.service_namespace
  scalable_dimension = aws_appautoscaling_target.web.scalable_dimension
  resource_id        = aws_appautoscaling_target.web.resource_id
  schedule           = "at(2099-01-01T08:00:00)"
  timezone           = "Europe/Berlin"

  scalable_target_action {
    min_capacity = 3
  }
}

resource "aws_ecs_service" "placed" {
  name                               = "placed"
  cluster                            = aws_ecs_cluster.more.id
  task_definition                    = aws_ecs_task_definition.more.arn
  desired_count                      = 0
  deployment_minimum_healthy_percent = 50

  capacity_provider_strategy {
    capacity_provider = aws_ecs_capacity_provider.hosts.name
    base              = 1
    weight            = 2
  }

  deployment_configuration {
    strategy             = "BLUE_GREEN"
    bake_time_in_minutes = 0
  }

  ordered_placement_strategy {
    type  = "binpack"
    field = "memory"
  }

  placement_constraints {
    type = "distinctInstance"
  }

  depends_on = [aws_ecs_cluster_capacity_providers.more]
}
