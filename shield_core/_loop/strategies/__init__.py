"""The ways to recover from a bad answer. Each says what to ask next, and how to take the answer."""

from shield_core._loop.question import Strategy
from shield_core._loop.strategies import fields, instructed, raised_limit, split, whole_reply

IN_ORDER: tuple[Strategy, ...] = (split, raised_limit, instructed, fields, whole_reply)
