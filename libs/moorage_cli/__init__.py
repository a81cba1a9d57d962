"""The `moorage` command. Its modules import heavy things late, to keep `--help` quick."""
