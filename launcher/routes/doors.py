"""What a launch's doors add to its settings and arguments. `run.doors` adds what is known only at the start."""

from launcher.base import shapes
from launcher.base.files import Table
from launcher.claude.settings import Layer
from launcher.model import doors
from launcher.model.launch import Launch

APPEND = "--append-system-prompt"
APPENDS_TEXT_AND_FILE = (2, 1, 314)
# It names no grant, since a resumed conversation keeps the prompt that it began with.
BRIEFING = (
    "Your shell commands are contained in a sandbox by sbx-claude. It blocks unlisted hosts, localhost ports, "
    "credentials and writes outside the project. Do not work around a block. Ask the user to run, in another terminal, "
    "`sbx-claude sbx allow` with one of: domain HOST, registries, github, signing, reach PORT (a service on "
    "localhost), serve PORT (your server), read PATH, write PATH, env NAME. "
    "A grant applies once they restart with `sbx-claude --continue`."
)
# With tokens, commands get Claude Code's own list of authorities in place of these.
AUTHORITY_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO")
AUTHORITIES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")


def _for_tokens(launch: Launch) -> Table:
    tokens, host = doors.tokens(launch), launch.host
    masks = [
        {"name": name, "mode": "mask", "injectHosts": [each.partition(":")[0] for each in token.hosts]}
        for token in tokens
        for name in token.variables
    ]
    trusted = dict.fromkeys(filter(None, (*map(host.env.get, AUTHORITY_VARIABLES), *AUTHORITIES)))
    tls: Table = {"extraCaCertPaths": [path for path in trusted if host.disk.exists(path)]}
    if (host.claude.version or ()) >= doors.SELECTIVE_TLS_SINCE:
        tls["onlyWhereNeeded"] = True
    network = {"allowedDomains": [each for token in tokens for each in token.hosts], "tlsTerminate": tls}
    return {"sandbox": {"network": network, "credentials": {"envVars": masks}}}


def _with_macos_ports(launch: Launch) -> Launch:
    if reach := doors.ports(launch, "reach"):
        launch = launch.adding(shapes.nest(doors.LOCAL_PORTS, reach))
    if not doors.ports(launch, "serve"):
        return launch
    # No key lets commands listen at one port only. This one leaves a gap, which counts as declared by the profile.
    source = launch.config.profile.source_of("ports.serve")
    binding = Layer("profile", source.file, shapes.nest(doors.LOCAL_BINDING, True), by_root=source.by_root)
    return launch._replace(settings=launch.settings.plus(binding))


def _briefed(launch: Launch) -> Launch:
    """Under -p the prompt is a script's own business, and nobody is there to ask."""
    args, host = launch.args, launch.host
    clashes = args.has(f"{APPEND}-file") and (host.claude.version or ()) < APPENDS_TEXT_AND_FILE
    if launch.kind != "session" or clashes or host.sandbox.state != "ok":
        return launch
    if (own := args.last(APPEND)) is not None:
        both = own if BRIEFING in own else f"{own}\n\n{BRIEFING}"  # a launcher may start another
        return launch._replace(args=args.replacing([APPEND], [APPEND, both]))
    settings = ["--settings", *args.values("--settings")[-1:]]
    return launch._replace(args=args.replacing(settings[:1], [*settings, APPEND, BRIEFING]))


def opened(launch: Launch) -> Launch:
    if launch.config.profile.tokens:
        launch = launch.adding(_for_tokens(launch))
    if launch.host.platform == "macos":
        launch = _with_macos_ports(launch)
    if doors.needs_script(launch) and not launch.host.is_guest:
        launch = launch.adding(shapes.nest("sandbox.filesystem.allowRead", [doors.script(launch)]))
    return _briefed(launch)
