"""The `bench` command: times the engines and their peers in one run, and checks every answer."""

from .timing import run

__all__ = ["run"]
