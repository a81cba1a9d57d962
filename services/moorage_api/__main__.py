from moorage_api.service import serve
from moorage_bus.replica import run_service

run_service("api", serve)
