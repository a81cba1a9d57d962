from moorage_api.lost_ledger import refusing_requests
from moorage_api.service import serve
from moorage_controller.replica import run_service

run_service("api", serve, while_lost=refusing_requests)
