"""Mask secrets in what we print."""

import re
from typing import Any

from launcher.base.secrets import is_secret_name

MASK = "********"
_NAME = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|COOKIE|HEADER|PRIVATE|DSN|WEBHOOK|_PWD|_PAT$", re.IGNORECASE)
_VALUE = re.compile(
    r"(?<=://)[^/@\s]+(?=@)|(?<=Bearer )[^\s\"']+|\b(?:sk-|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AKIA|eyJ)[\w.-]{8,}"
    r"|(?i:(?<=token=)|(?<=key=)|(?<=secret=)|(?<=password=))[^\s&\"']+"
)
_JSON_MEMBER = re.compile(r'("([^"]*)"\s*:\s*")(?:[^"\\]|\\.)*')


def is_secret(name: str) -> bool:
    return _NAME.search(name) is not None


def masked(value: Any, name: str = "") -> Any:
    if isinstance(value, dict):
        return {key: masked(item, "TOKEN" if name == "headers" else key) for key, item in value.items()}
    if isinstance(value, list):
        flags = (each if isinstance(each, str) and re.fullmatch(r"--[\w-]+", each) else "" for each in ["", *value])
        return [masked(item, flag) for item, flag in zip(value, flags, strict=False)]
    if not isinstance(value, str):
        return value
    if value and (is_secret(name) or is_secret_name(name)):
        return MASK
    return _VALUE.sub(MASK, _JSON_MEMBER.sub(lambda m: m[1] + MASK if is_secret(m[2]) else m[0], value))
