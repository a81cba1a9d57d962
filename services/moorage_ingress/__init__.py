"""The ingress service, which keeps its host's proxy and name server current.

- `controller`: follows one cluster's commits. `confirmations` is what it commits in turn.
- `contents`: the routes and names of all clusters, and their writing to the directory.
- `publisher`: has the proxy program serve them, and tells the other replicas how far it is.
- `request_rates`: each service's requests a second, which the publisher stores.
- `certificates`: reads the HTTPS listeners' secrets.
- `directory`, `proxy_client`: the files and the socket that lead to the proxy program.
- `proxy`: that program. It is a process apart, so that restarting this service stops no traffic.
"""
