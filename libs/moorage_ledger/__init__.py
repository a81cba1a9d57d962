"""The ledger in Redis: the Lua scripts and their typed wrappers. No other code knows its keys.

ledger            the entry point: the format, the list of clusters, and replicas' leases
cluster           one cluster's records. alarms, outbox, pauses, recovery and service_history are
                  its other parts
scripts, wire     run the two scripts that make every commit, and encode their requests
lua/              reserve.lua reserves capacity for tasks; commit.lua makes every other change
task_definitions, account, credentials, revocations
                  what all clusters share
secret_store, encryption, current_key, key_rotation, reencryption
                  secrets, and the keys that encrypt them
quota_inbox       clients' requests to the quota service, and its answers
proxies           the ingress hosts' notes of what their proxies serve
task_subnets      the list of every host's subnet
activity          indexes of the clusters that need attention
claims            the index of who has which port, host and path, and which alias
queries, lookup, planning
                  reads for listings and explanations, for admission, and for a dry run
backup, backup_records
                  take and restore a backup, and read one without restoring it
connection, primary, sentinel_url, url_parts, durability
                  reach Redis, and check its settings
sharded/          what Redis Cluster needs besides
"""

from moorage_ledger.cluster import ClusterLedger, Reservations
from moorage_ledger.ledger import Ledger
from moorage_ledger.scripts import Outcome
from moorage_ledger.stored import Stored

__all__ = ["ClusterLedger", "Ledger", "Outcome", "Reservations", "Stored"]
