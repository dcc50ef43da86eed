"""The labs' self-checks, and the tools that hand out and grade labs."""

from mltoolkit.course.checks import check, check_exercise, optional

__all__ = ["check", "check_exercise", "optional"]
