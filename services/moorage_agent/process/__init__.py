"""The process runtime: containers are plain processes on the host, and share its network."""
