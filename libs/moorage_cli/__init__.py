"""The `moorage` command.

- `commands/` has the code of each command, in a file of its name.
- `options/` declares each command's arguments and help. It imports a command's code only when that
  command is run, which keeps `--help` and shell completion quick.
- `main` lists the commands, and turns errors into messages.
- The commands share `event_files` to read, and `traffic` and `terminal` to print.
"""
