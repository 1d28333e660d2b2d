"""Reading a whole `Reply`, whose answer may be its text or its tool calls, a value or a patch."""

from dataclasses import replace

from shield_core._checks.contracts import contract_for
from shield_core._extract.decode import same
from shield_core._loop.patch import Patch
from shield_core._prompt.feedback import is_object
from shield_core._providers.finish import classify
from shield_core._read.judge import Judge, Reading
from shield_core._read.reader import Reader, unfinished
from shield_core._records.exchange import Reply
from shield_core._records.verdict import FailureKind, Unreadable

_ANY_JSON = Judge(contract_for(None))


def read_reply(reader: Reader, judge: Judge, reply: Reply) -> Reading:
    finish = classify(reply.finish_reason)
    if failed := unfinished(finish):
        return failed
    texts = dict.fromkeys(call.arguments.strip() or "{}" for call in reply.calls) or [reply.text]
    first, *others = (reader.read(text, finish, judge) for text in texts)
    if any(other.json is None or not same(other.data, first.data) for other in others):
        message = "The reply holds several different answers. Give exactly one."
        return Reading.failed(Unreadable(FailureKind.AMBIGUOUS, message))
    # Arguments that hold no JSON are broken ones, not a refusal.
    return (
        replace(first, kind=FailureKind.SYNTAX)
        if reply.calls and first.kind is FailureKind.NO_JSON
        else first
    )


def read_real_call(reply: Reply, *, is_welcome: bool) -> Reading:
    """A call to one of the model's real tools. It is left alone, unless it cannot be run."""
    if failed := unfinished(classify(reply.finish_reason)):
        return failed
    if not is_welcome:
        return Reading.failed(
            Unreadable(FailureKind.SCHEMA, "No tool can be run here. Give the answer itself.")
        )
    if not all(is_object(call.arguments or "{}") for call in reply.calls):  # An agent would end in silence.
        return Reading.failed(Unreadable(FailureKind.SYNTAX, "A tool's arguments are not a JSON object."))
    return Reading()


def read_parts(reader: Reader, reply: Reply, patch: Patch, wrapper: str | None = None) -> Reading:
    """The value with the reply's parts merged in, not yet validated."""
    is_a_field = any(path[0] == wrapper for path in patch.paths)
    answer = read_reply(reader, replace(_ANY_JSON, wrapper=None if is_a_field else wrapper), reply)
    if answer.kind or answer.json is None:
        return answer
    if (merged := patch.merged(answer.json, reader.contract.shape)) is None:
        return Reading.failed(
            Unreadable(FailureKind.SCHEMA, "The reply holds none of the parts that were asked for.")
        )
    return Reading(json=merged, repairs=answer.repairs)
