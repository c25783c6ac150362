"""Recognise passwords and tokens, so that they stay out of images, command lines and messages."""

import re

_SSH_USER = r"(?<=ssh://)[\w.-]+@"  # part of the address: a key does the login
# A password may hold a slash, which a port is told from by its digits.
_PASSWORD = r"[^\s/:]*:(?![0-9]{1,5}/)[^\s@]{0,500}"
_LOGIN = rf"(?<=://)(?!{_SSH_USER})(?:{_PASSWORD})?[^/\s]{{0,500}}@"
_QUERY = r"\?[^\s'\")=]{0,200}=[^\s'\")]*"
_CONDA_TOKEN = r"(?<=[\w.])/t/[\w-]{6,}(?=/)"
# Hugging Face, GitHub, GitLab, OpenAI and Anthropic, AWS and Slack mark their tokens.
_MARKED = (
    r"\b(?:hf_[A-Za-z0-9]{30,}|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}"
    r"|sk-[\w-]{32,}|AKIA[A-Z0-9]{16}|xox[abps]-[\w-]{20,})"
)
_SECRET_NAME = r"(?i)(TOKEN|SECRETS?|PASS(W(OR)?D|PHRASE)|(API|ACCESS)KEY|CREDENTIALS?)(_|[0-9]*$)"
_SECRET_WORD = r"(?i)(^|_)(PAT|PASS|KEY|AUTH)[0-9]*$|_PWD$|(^|_)(API|ACCESS|PRIVATE)_KEY"
_NOT_SECRET_NAME = r"(?i)_(FILE|PATH|DIR|URL|NAME|LIMIT|LENGTH|COUNT|SIZE)$|(^|_)(SORT|CACHE)_KEY$"
_NOT_SECRET_VALUE = r"(?i)|[0-9]{1,5}|true|false|yes|no|on|off|<.*>|\[\w+\]"


def redact(text: object) -> str:
    """Return text without its URLs' logins, queries and conda tokens, or any well-known token."""
    return re.sub(_MARKED, "***", re.sub(f"{_LOGIN}|{_QUERY}|{_CONDA_TOKEN}", "", str(text)))


def holds_credential(text: str) -> bool:
    """Tell whether a command holds a password or a token. An ordinary query is not one."""
    logins = (login for login in re.findall(_LOGIN, text) if login != "git@")
    signed = r"[?&][\w-]{0,50}(?i:token|key|sig|signature|secret|password)="
    assignments = re.findall(r"\b([A-Z][A-Z0-9_]{0,99})=['\"]?([^\s'\"$`]+)", text)
    return bool(
        any("$" not in login for login in logins)
        or re.search(f"{_MARKED}|{_CONDA_TOKEN}|{signed}[^$]", text)
        or any(_by_name(name, value) for name, value in assignments)
    )


def is_secret(name: str, value: str) -> bool:
    """Tell whether a variable is one, by its name (`DB_PASS`, not `MAX_TOKENS`) or its value."""
    return _by_name(name, value) or holds_credential(value)


def _by_name(name: str, value: str) -> bool:
    if re.search(_NOT_SECRET_NAME, name) or re.fullmatch(_NOT_SECRET_VALUE, value):
        return False
    return bool(re.search(_SECRET_NAME, name) or re.search(_SECRET_WORD, name))
