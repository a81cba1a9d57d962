from moorage_bus.replica import run_service
from moorage_placement.service import serve

run_service("placement", serve)
