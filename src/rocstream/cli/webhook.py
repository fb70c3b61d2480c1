"""Posts alerts to a webhook. Its URL is a secret, so no message repeats it."""

import html
import json
from collections.abc import Sequence
from http.client import HTTPException
from typing import TYPE_CHECKING, Any
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, Request, build_opener

from rocstream.errors import InputError, RocstreamError, printable

if TYPE_CHECKING:
    from rocstream.monitor import Alert

_TIMEOUT, _MOST_LINES = 15, 20


class UndeliveredError(RocstreamError):
    pass


class _NoRedirect(HTTPRedirectHandler):
    """One would turn the post into a GET, which succeeds and tells nobody."""

    def redirect_request(self, *_: Any) -> None:
        return None


def check_url(url: str) -> None:
    if not url.lower().startswith(("http://", "https://")):
        raise InputError("--webhook must be a URL that starts with https:// or http://.")


def post(url: str, model: str, alerts: Sequence["Alert"]) -> None:
    shown = sorted(alerts, key=lambda alert: alert.state != "open")[:_MOST_LINES]
    lines = [printable(f"{model}: {alert}") for alert in shown]
    lines += [f"and {len(alerts) - len(shown):,} more"] if len(alerts) > len(shown) else []
    # Slack takes <...> for a link or a mention.
    text = html.escape("\n".join(lines), quote=False)
    body = {"text": text, "mrkdwn": False, "model": model, "alerts": [a.to_dict() for a in alerts]}
    try:
        request = Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
        build_opener(_NoRedirect).open(request, timeout=_TIMEOUT).close()
    except HTTPError as error:
        error.close()
        reason = f"it answered with status {error.code}"
    except (OSError, HTTPException, ValueError) as error:
        cause = getattr(error, "reason", error)
        timed_out = isinstance(cause, TimeoutError)
        reason = f"it did not answer in {_TIMEOUT} s" if timed_out else "it cannot be reached"
    else:
        return
    raise UndeliveredError(
        f"The webhook has not taken the alerts, since {reason}. Check its URL. They will be posted "
        "again in the next round."
    )
