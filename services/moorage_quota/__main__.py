from moorage_bus.replica import run_service
from moorage_quota.service import serve

run_service("quota", serve)
