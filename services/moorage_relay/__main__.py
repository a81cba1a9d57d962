from moorage_bus.replica import run_service
from moorage_relay.service import serve

run_service("relay", serve)
