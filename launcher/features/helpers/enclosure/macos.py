"""The enclosure as a Seatbelt profile, in which the last rule that matches wins."""

SANDBOX = "/usr/bin/sandbox-exec"
BASE = """(version 1) (deny default)
(allow process-exec process-fork) (allow signal process-info* (target same-sandbox))
(allow sysctl-read) (deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow ipc-posix-sem ipc-posix-shm user-preference-read)
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo" "com.apple.system.opendirectoryd.membership"
  "com.apple.bsd.dirhelper" "com.apple.system.logger" "com.apple.logd" "com.apple.system.notification_center"))
(allow file-read*)
(allow file-write* file-ioctl (literal "/dev/null" "/dev/zero" "/dev/dtracehelper") (subpath "/dev/fd"))
"""
ONLINE = """(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder")) (allow system-socket)
(allow network-bind network-inbound (local ip))
(allow mach-lookup (global-name "com.apple.trustd.agent" "com.apple.SystemConfiguration.configd"))
"""
RULES = {"hide": "deny file-read* file-write*", "show": "allow file-read*", "write": "allow file-read* file-write*"}


def command(layers: list[tuple[str, str]], protected: list[tuple[str, bool]], online: bool) -> list[str]:
    """Paths go in as parameters, so that none is read as the profile's own text."""
    rules = [(RULES[mode], "subpath", path) for path, mode in layers]
    for path, is_writable in sorted(protected):
        rules.append((f"{'allow' if is_writable else 'deny'} file-write*", "subpath", path))
    closed = [path for rule, _, path in rules if rule.startswith("deny")]
    above = {path[:at] for path in closed for at, char in enumerate(path) if at and char == "/"}
    rules += [("deny file-write-unlink", "literal", folder) for folder in sorted(above)]  # or it could be renamed
    lines = [f'({rule} ({how} (param "P{number}")))' for number, (rule, how, _) in enumerate(rules)]
    lines.append("(allow file-read-metadata (vnode-type DIRECTORY SYMLINK))")
    values = [word for number, (*_, path) in enumerate(rules) for word in ("-D", f"P{number}={path}")]
    return [SANDBOX, *values, "-p", BASE + ONLINE * online + "\n".join(lines)]
