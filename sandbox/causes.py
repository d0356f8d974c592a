"""What an exception and its causes say about the call that raised it.

Other libraries' classes are known by name, so that none is imported. `entrypoint` imports
this module too, so it uses only the standard library.
"""

import dis
import re
from contextlib import suppress
from traceback import walk_tb
from types import FrameType

from swarmlog.events.errors import message_of

_CLIENTS = re.compile(
    r"socket|ssl|selectors|asyncio|concurrent|contextlib|http|urllib3?|smtplib|ftplib|imaplib"
    r"|requests|http(x|core)\d*|aiohttp|aiohappyeyeballs|anyio|uvloop|websockets|(aio)?botocore"
    r"|psycopg\w*|asyncpg|pg8000|pymysql|aiomysql|mysql|redis|pymongo"
)
"""The packages whose frames tell how far a request had got."""
_CONNECTS = re.compile(
    r"_?(connect(_tcp|_unix_socket)?|(create|open)_(unix_)?connection|new_conn|sock_connect"
    r"|getaddrinfo|do_handshake|start_tls)"
)
"""Their functions that run before a request is sent."""

# These three are matched against `package.Class`, for an exception's class and each of its bases.
_OURS = re.compile(
    r"swarmlog\.(OutcomeUnknown|StoreError|RuntimeClosed|ActorLost|Overloaded"
    r"|SandboxLost|Interrupted|HookFailed|EmbedderFailed)"
)
_NOT_CONNECTED = re.compile(
    r"\w+\.(Connect(Error|Timeout(Error)?)|ConnectionRefusedError|PoolTimeout)"
    r"|socket\.gaierror|ssl\.SSLCertVerificationError|urllib3\.(EmptyPoolError|ProxyError)"
    r"|http(x|core)\d*\.(UnsupportedProtocol|LocalProtocolError|ProxyError)"
    r"|aiohttp\.(ClientConnectorError|ConnectionTimeoutError)|psycopg\.ConnectionTimeout"
    r"|sqlalchemy\.TimeoutError|pymongo\.ServerSelectionTimeoutError"
)
_INTERRUPTED = re.compile(
    r"\w+\.\w*(Timed?[Oo]ut|DeadlineExceeded|Disconnect|IncompleteRead"
    r"|Connection(Error|Closed|Lost|Failure|DoesNotExist))\w*"
    r"|http(x|core)\d*\.(NetworkError|RemoteProtocolError)|urllib3\.ProtocolError|ssl\.SSLError"
    r"|requests\.ChunkedEncodingError|aiohttp\.ClientPayloadError|http\.BadStatusLine"
    r"|anyio\.(EndOfStream|BrokenResourceError)|concurrent\.BrokenExecutor"
    r"|ray\.(RayActorError|WorkerCrashedError)"
)

# Database drivers and gRPC have one class for many faults, and tell them apart only in words.
_DRIVERS = re.compile(r"\w+\.(OperationalError|InterfaceError|DatabaseError|RpcError)")
_SAYS_NOT_CONNECTED = re.compile(
    r"(?i)connection (to server .*)?failed|(could not|can't|failed to|unable to) connect"
    r"|login timeout|connect_?(error|timeout)|connection refused"
)
_SAYS_INTERRUPTED = re.compile(
    r"(?i)timed out|timeout expired|statement timeout|closed the connection|gone away"
    r"|connection (is |was |has been )?(lost|closed|reset)|(lost|terminating) connection"
    r"|consuming input failed|SSL SYSCALL|link failure|network error|socket closed"
    r"|deadline.exceeded|(read|write|gateway).?time-?out|timeout(error|expired)|ETIMEDOUT"
    r"|ECONNRESET|socket hang up|disconnected|connection aborted|empty reply from server"
)
GATEWAY_FAILURES = (502, 504, 524)
"""With these, a proxy says that its own request timed out or was dropped."""


def leaves_outcome_unknown(error: BaseException) -> bool:
    """Whether its chain holds a time-out, a lost connection or a failure of swarmlog's own.

    A failure to connect does not count, and neither do the exceptions that are a part of it.
    """
    if _was_cancelled(error):
        return True
    seen: set[int] = set()
    stack = [(error, False)]
    while stack:
        each, connecting = stack.pop()
        if id(each) in seen:
            continue
        seen.add(id(each))
        if _is_a(each, _OURS):
            return True
        if "swarmlog.SandboxError" in _class_names(each):
            continue  # The run has stopped, and what the sandbox met on the way is no part of it.
        # An exception that the user's code has caught belongs to an earlier request.
        connecting = _is_unconnected(each) or (connecting and all(map(_in_client, _frames(each))))
        if not connecting and _is_interrupted(each) and not _wraps_unconnected(each):
            return True
        inner = [each.__context__, *_wrapped(each)]
        inner += each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        stack += [(cause, connecting) for cause in inner if cause is not None]
    return False


def reports_interruption(text: str) -> bool:
    """Whether another program's error message speaks of a time-out or a lost connection."""
    return bool(_SAYS_INTERRUPTED.search(text)) and not _SAYS_NOT_CONNECTED.search(text)


def _was_cancelled(error: BaseException) -> bool:
    """Whether it came from awaiting work that was cancelled, and not from a `raise`."""
    if "asyncio.CancelledError" not in _class_names(error) or not (last := error.__traceback__):
        return False
    while last.tb_next:
        last = last.tb_next
    is_raised = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return not is_raised or _in_client(last.tb_frame)


def _is_interrupted(error: BaseException) -> bool:
    if _is_a(error, _INTERRUPTED) or _driver_says(error, _SAYS_INTERRUPTED):
        return True
    if "subprocess.CalledProcessError" in _class_names(error):
        return isinstance(code := _attribute(error, "returncode"), int) and code < 0
    holders = error, _attribute(error, "response")
    statuses = (_attribute(each, name) for each in holders for name in ("status_code", "status"))
    return any(isinstance(each, int) and each in GATEWAY_FAILURES for each in statuses)


def _is_unconnected(error: BaseException) -> bool:
    if _is_a(error, _NOT_CONNECTED) or _driver_says(error, _SAYS_NOT_CONNECTED):
        return True
    frames = _frames(error)
    if not isinstance(error, Exception) and not all(map(_in_client, frames)):
        return False  # A cancel of the user's code may have cut off other requests too.
    return any(_in_client(each) and _CONNECTS.fullmatch(each.f_code.co_name) for each in frames)


def _wraps_unconnected(error: BaseException, depth: int = 8) -> bool:
    return depth > 0 and any(
        _is_unconnected(each) or _wraps_unconnected(each, depth - 1) for each in _wrapped(error)
    )


def _wrapped(error: BaseException) -> list[BaseException]:
    """The exceptions that this one reports in other words."""
    inner = [error.__cause__, *error.args[:4], _attribute(error, "reason")]
    # What a socket raises in a handler is a new failure, though it too has the handler's frame.
    is_new = type(error) is TimeoutError or _attribute(error, "errno") is not None
    if (handled := error.__context__) is not None and not is_new:
        raised_in = _frames(error)[-1:]
        inner.append(handled if raised_in and raised_in == _frames(handled)[:1] else None)
    return list({id(each): each for each in inner if isinstance(each, BaseException)}.values())


def _driver_says(error: BaseException, words: re.Pattern[str]) -> bool:
    if not _is_a(error, _DRIVERS):
        return False
    return bool(words.search(message_of(error)[:1000].partition("[SQL:")[0]))


def _is_a(error: BaseException, classes: re.Pattern[str]) -> bool:
    return any(map(classes.fullmatch, _class_names(error)))


def _class_names(error: BaseException) -> list[str]:
    return [f"{each.__module__.partition('.')[0]}.{each.__name__}" for each in type(error).__mro__]


def _frames(error: BaseException) -> list[FrameType]:
    """The frames that it passed, from the one that caught it to the one that raised it."""
    return [frame for frame, _ in walk_tb(error.__traceback__)]


def _in_client(frame: FrameType) -> bool:
    return bool(_CLIENTS.fullmatch(str(frame.f_globals.get("__name__")).partition(".")[0]))


def _attribute(holder: object, name: str) -> object:
    with suppress(BaseException):
        return getattr(holder, name)
    return None
